package wire_test

import (
	"context"
	"flag"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"pgregory.net/rapid"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline/wire"
)

// A talk is a server connection and its ledger, whose notes number the messages.
type talk struct {
	t      *rapid.T
	conn   net.Conn
	ledger wire.Ledger[int]
	sent   []byte // the kind of each message
	paid   int    // the note of the last debt paid
}

func (k *talk) send(msgs ...pgproto3.FrontendMessage) {
	for _, m := range msgs {
		packet := wire.Append(nil, m)
		k.sent = append(k.sent, packet[0])
		k.ledger.Sent(packet[0], len(k.sent))
		if _, err := k.conn.Write(packet); err != nil {
			k.t.Fatal(err)
		}
	}
}

// read returns the next message that is not a notice or a parameter's status.
func (k *talk) read() (kind byte, body []byte) {
	header := make([]byte, wire.HeaderSize)
	_, err := io.ReadFull(k.conn, header)
	if err == nil {
		body = make([]byte, wire.Size(header)-wire.HeaderSize)
		_, err = io.ReadFull(k.conn, body)
	}
	if err != nil {
		k.t.Fatalf("after %s the ledger counts %d debts, but: %v", k.sent, k.ledger.Owed(), err)
	}
	if header[0] == wire.NoticeResponse || header[0] == wire.ParameterStatus {
		return k.read()
	}
	return header[0], body
}

// drain reads what the ledger says is owed. It times out if that is too much.
func (k *talk) drain() {
	k.send(&pgproto3.Flush{})
	for k.ledger.Owed() > 0 && !k.ledger.CopyIn() {
		debt, paid, err := k.ledger.Received(k.read())
		if err != nil {
			k.t.Fatalf("after %s: %v", k.sent, err)
		}
		if debt.Note <= k.paid || k.sent[debt.Note-1] != debt.Kind {
			k.t.Fatalf("after %s, with %d paid, a reply went to %+v", k.sent, k.paid, debt)
		}
		if paid {
			k.paid = debt.Note
		}
	}
}

// audit checks, behind the ledger's back, that the server has no more to say
// and is in the state that the ledger believes.
func (k *talk) audit() {
	k.drain()
	// An empty query is answered unless the server is skipping. The last
	// request's answer is one that nothing else gets.
	probe := wire.Append(wire.Append(wire.Append(nil, &pgproto3.Query{}), &pgproto3.Sync{}), &pgproto3.Query{String: "end_of_audit"})
	if _, err := k.conn.Write(probe); err != nil {
		k.t.Fatal(err)
	}
	var got string
	for {
		kind, body := k.read()
		if strings.Contains(string(body), "end_of_audit") {
			break
		}
		if strings.Contains(string(body), "unexpected state") {
			k.t.Skip("PostgreSQL 18 loses track after a Query between an Execute and its Sync")
		}
		if got += string(kind); kind == wire.ReadyForQuery && !k.ledger.Unsynced() && body[0] != k.ledger.Status() {
			k.t.Fatalf("after %s the status is %s, not %c", k.sent, body, k.ledger.Status())
		}
		if kind == wire.ReadyForQuery && k.ledger.Reusable() && body[0] != wire.Idle {
			k.t.Fatalf("after %s a server in a transaction counts as reusable", k.sent)
		}
	}
	k.read()
	want := "IZZ"
	if k.ledger.Skipping() {
		want = "Z"
	} else if k.ledger.Unsynced() && got == "EZZ" {
		return // the empty query committed, and a deferred constraint failed
	}
	if got != want {
		k.t.Fatalf("after %s the server went on with %s, want %s", k.sent, got, want)
	}
}

func pick[T any](t *rapid.T, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(t, label)
}

func (k *talk) copyIn(t *rapid.T) {
	sql := pick(t, "copy", "COPY t FROM STDIN", "COPY t FROM STDIN", "COPY nowhere FROM STDIN")
	if pick(t, "extended", false, true) {
		k.send(&pgproto3.Close{ObjectType: 'S', Name: "copy"}, &pgproto3.Close{ObjectType: 'P', Name: "copy"}, &pgproto3.Parse{Name: "copy", Query: sql},
			&pgproto3.Bind{PreparedStatement: "copy", DestinationPortal: "copy"}, &pgproto3.Execute{Portal: "copy"})
	} else {
		k.send(&pgproto3.Query{String: sql})
	}
	k.drain()
	if pick(t, "sync", false, true) {
		k.send(&pgproto3.Sync{})
	}
	k.send(&pgproto3.CopyData{Data: []byte(pick(t, "data", "1\n", "bad\n", ""))})
	k.send(pick[pgproto3.FrontendMessage](t, "end", &pgproto3.CopyDone{}, &pgproto3.CopyFail{Message: "enough"}))
}

func (k *talk) actions() map[string]func(*rapid.T) {
	name := func(t *rapid.T) string { return pick(t, "name", "", "", "a") }
	object := func(t *rapid.T) byte { return pick[byte](t, "object", 'S', 'P') }
	sql := func(t *rapid.T) string {
		return pick(t, "sql", "SELECT generate_series(1, 3)", "", "BEGIN", "COMMIT", "ROLLBACK", "INSERT INTO t VALUES (1)",
			"SELECT 1/(2-i) FROM generate_series(1, 3) i", "SELEC", "SELECT 1; SELECT 2", "COPY (SELECT 1) TO STDOUT",
			"INSERT INTO deferred VALUES (1), (1)", "SET application_name = 'x'")
	}
	execute := func(t *rapid.T, portal string) *pgproto3.Execute {
		return &pgproto3.Execute{Portal: portal, MaxRows: pick[uint32](t, "rows", 0, 1)}
	}
	return map[string]func(*rapid.T){
		"query":    func(t *rapid.T) { k.send(&pgproto3.Query{String: sql(t)}) },
		"parse":    func(t *rapid.T) { k.send(&pgproto3.Parse{Name: name(t), Query: sql(t)}) },
		"bind":     func(t *rapid.T) { k.send(&pgproto3.Bind{PreparedStatement: name(t), DestinationPortal: name(t)}) },
		"describe": func(t *rapid.T) { k.send(&pgproto3.Describe{ObjectType: object(t), Name: name(t)}) },
		"execute":  func(t *rapid.T) { k.send(execute(t, name(t))) },
		"close":    func(t *rapid.T) { k.send(&pgproto3.Close{ObjectType: object(t), Name: name(t)}) },
		"statement": func(t *rapid.T) {
			k.send(&pgproto3.Parse{Query: sql(t)}, &pgproto3.Bind{}, &pgproto3.Describe{ObjectType: object(t)}, execute(t, ""))
		},
		"syncs": func(t *rapid.T) {
			for range pick(t, "count", 1, 1, 2, 12) {
				k.send(&pgproto3.Sync{})
			}
		},
		"call": func(t *rapid.T) {
			const int4div = 154
			k.send(&pgproto3.FunctionCall{Function: int4div, Arguments: [][]byte{{'1'}, {pick[byte](t, "divisor", '0', '1')}}})
		},
		"flush": func(*rapid.T) { k.send(&pgproto3.Flush{}) },
		"drain": func(*rapid.T) { k.drain() },
		"copy":  k.copyIn,
	}
}

func TestLedgerAgreesWithARealServer(t *testing.T) {
	// Some sequences crash PostgreSQL itself, so new ones are tried only on request.
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		testkit.Must(t, seed.Set("1"))
	}
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{})
	testkit.Must(t, err)
	defer cluster.Close()
	node := cluster.Nodes[0]
	err = node.Exec(t.Context(), sandbox.Database, "CREATE TABLE t (id int); CREATE TABLE deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	testkit.Must(t, err)
	rapid.Check(t, func(t *rapid.T) {
		conn, err := pgconn.Connect(context.Background(), node.DSN(sandbox.Superuser, sandbox.Database))
		if err != nil {
			t.Fatal(err)
		}
		raw, err := conn.Hijack()
		if err != nil {
			t.Fatal(err)
		}
		defer raw.Conn.Close()
		if err := raw.Conn.SetDeadline(time.Now().Add(testkit.Patience)); err != nil {
			t.Fatal(err)
		}
		k := &talk{t: t, conn: raw.Conn}
		t.Repeat(k.actions())
		k.audit()
	})
}

func TestLedgerRefusesWhatItCannotCount(t *testing.T) {
	for _, test := range []struct {
		name, sent string
		reply      byte
	}{
		{"nothing owed", "H", wire.ReadyForQuery},
		{"ready too early", "PS", wire.ReadyForQuery},
		{"another message's answer", "PBS", wire.BindComplete},
		{"a Sync behind a copy", "ES", wire.CopyInResponse},
	} {
		var ledger wire.Ledger[int]
		for i, kind := range []byte(test.sent) {
			ledger.Sent(kind, i)
		}
		if _, _, err := ledger.Received(test.reply, []byte{wire.Idle}); err == nil {
			t.Errorf("%s: accepted", test.name)
		}
		if ledger.Reset(nil); !ledger.Reusable() || ledger.Oldest() != nil {
			t.Errorf("%s: debts outlive Reset", test.name)
		}
	}
}
