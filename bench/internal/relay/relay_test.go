package relay

import (
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// through returns both ends of a connection through a new relay.
func through(t *testing.T, options Options) (r *Relay, client, server net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer listener.Close()
	r, err = Start(options, listener.Addr().String())
	testkit.Must(t, err)
	t.Cleanup(r.Close)
	client, err = net.Dial("tcp", fmt.Sprint("127.0.0.1:", r.Ports[0]))
	testkit.Must(t, err)
	server, err = listener.Accept()
	testkit.Must(t, err)
	for _, conn := range []net.Conn{client, server} {
		t.Cleanup(func() { conn.Close() })
		testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	}
	return r, client, server
}

func TestBytesArriveWholeAndNoEarlier(t *testing.T) {
	const delay = 20 * time.Millisecond
	r, client, server := through(t, Options{Delay: delay})
	start := time.Now()
	for _, text := range []string{"one ", "two"} {
		_, err := io.WriteString(client, text)
		testkit.Must(t, err)
	}
	client.Close()
	got, err := io.ReadAll(server)
	if elapsed := time.Since(start); err != nil || string(got) != "one two" || elapsed < delay || r.Held() < delay {
		t.Errorf("got %q, %v after %v, held for %v", got, err, elapsed, r.Held())
	}
}

func TestDelaysOverlap(t *testing.T) {
	r, _, _ := through(t, Options{Delay: time.Hour})
	from, sender := net.Pipe() // whose writes return only once they are read
	defer sender.Close()
	r.group.Go(func() { _ = r.passLater(t.Context(), io.Discard, from) })
	testkit.Must(t, sender.SetDeadline(time.Now().Add(testkit.Patience)))
	for range 1000 {
		_, err := sender.Write([]byte{0})
		testkit.Must(t, err)
	}
}

func TestStatementsAreCountedHoweverTheyAreCut(t *testing.T) {
	var stream []byte
	for _, m := range []pgproto3.BackendMessage{
		&pgproto3.ParseComplete{}, &pgproto3.DataRow{Values: [][]byte{[]byte("C\x00\x00\x00\x04")}},
		&pgproto3.CommandComplete{CommandTag: []byte("SELECT 1")}, &pgproto3.EmptyQueryResponse{},
		&pgproto3.ErrorResponse{Code: "22012"}, &pgproto3.ReadyForQuery{TxStatus: 'I'},
	} {
		var err error
		stream, err = m.Encode(stream)
		testkit.Must(t, err)
	}
	for size := 1; size <= len(stream); size++ {
		s := statementCounter{count: new(atomic.Int64)}
		for at := 0; at < len(stream); at += size {
			_, err := s.Write(stream[at:min(at+size, len(stream))])
			testkit.Must(t, err)
		}
		testkit.WantEqual(t, fmt.Sprint("statements in pieces of ", size), s.count.Load(), 3)
	}
}

func TestLoginsAreCountedApart(t *testing.T) {
	for user, want := range map[string][2]Counts{"app": {{1, 1}, {}}, "monitor": {{}, {1, 1}}} {
		r, client, server := through(t, Options{Pooled: func(p map[string]string) bool { return p["user"] == "app" }})
		frontend, backend := pgproto3.NewFrontend(client, client), pgproto3.NewBackend(server, server)
		frontend.Send(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": user}})
		testkit.Must(t, frontend.Flush())
		_, err := backend.ReceiveStartupMessage()
		testkit.Must(t, err)
		frontend.Send(&pgproto3.Query{})
		testkit.Must(t, frontend.Flush())
		_, err = backend.Receive()
		testkit.Must(t, err)
		backend.Send(&pgproto3.EmptyQueryResponse{})
		testkit.Must(t, backend.Flush())
		_, err = frontend.Receive()
		testkit.Must(t, err)
		pooled, other := r.Counts()
		testkit.WantEqual(t, user+"'s counts", [2]Counts{pooled, other}, want)
	}
}
