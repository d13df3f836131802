package relay

import (
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// A roundTrip is a request and the server's answer to it.
type roundTrip struct{ request, answer []byte }

func simpleTrip(sql, tag string, status byte) roundTrip {
	return roundTrip{encode(&pgproto3.Query{String: sql}), encode(complete(tag), ready(status))}
}

// benchmarkTurn measures the relay alone. The benchmark's goroutine does the work
// of both readers and of the worker, and no system call is made.
func benchmarkTurn(b *testing.B, trips ...roundTrip) {
	r := newRig(b, withReplica, func() {})
	defer r.close()
	c := r.connect()
	send := func(trip roundTrip) {
		if c.client.Receive(trip.request).NeedsWorker {
			c.client.Route()
		}
	}
	send(trips[0])
	testkit.Until(b, "a server", func() bool { return len(r.allServers()) > 0 && r.allServers()[0].conn.receive.Load() != nil })
	s := r.allServers()[0]

	b.ReportAllocs()
	for b.Loop() {
		for i, trip := range trips {
			s.conn.take()
			s.write(trip.answer)
			if answer, _ := c.conn.take(); len(answer) != len(trip.answer) {
				b.Fatalf("the client was sent %q", describeReplies(answer))
			}
			send(trips[(i+1)%len(trips)])
		}
	}
}

func BenchmarkRead(b *testing.B) {
	const sql = "SELECT abalance FROM accounts WHERE aid = 12345"
	b.Run("simple", func(b *testing.B) {
		benchmarkTurn(b, roundTrip{encode(&pgproto3.Query{String: sql}), encode(answerOf(1)...)})
	})
	b.Run("extended", func(b *testing.B) {
		benchmarkTurn(b, roundTrip{encode(extended(sql)...), append(encode(&pgproto3.ParseComplete{}, &pgproto3.BindComplete{}), encode(answerOf(1)...)...)})
	})
}

func BenchmarkTransaction(b *testing.B) {
	benchmarkTurn(b,
		simpleTrip("BEGIN", "BEGIN", 'T'),
		simpleTrip("SELECT abalance FROM accounts WHERE aid = 12345", "SELECT 0", 'T'),
		simpleTrip("SELECT bbalance FROM branches WHERE bid = 1", "SELECT 0", 'T'),
		simpleTrip("UPDATE accounts SET abalance = abalance + 5 WHERE aid = 12345", "UPDATE 1", 'T'),
		simpleTrip("COMMIT", "COMMIT", 'I'))
}
