package e2e

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

const (
	queued   = "pgtandem_queued_requests"
	sleep    = "SELECT pg_sleep(600)"
	sleeping = "wait_event = 'PgSleep'"
)

func TestCancelReachesOnlyItsOwner(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	a, b, idle := p.connect(), p.connect(), p.connect()
	if int32(a.login.PID) <= 0 {
		t.Errorf("process id %d", int32(a.login.PID))
	}
	server := idle.value("SELECT " + realPID)
	a.send(query(sleep))
	p.awaitBackends(1, sleeping)

	idle.cancel() // the last one to use this server
	for _, request := range []messages{{query("INSERT INTO t VALUES (1)")}, append(extended("INSERT INTO t VALUES (2)"), syncMsg)} {
		b.send(request...)
		p.awaitMetric(1, queued)
		b.cancel()
		b.collect(1).expect(t, "ERROR 57014", "Ready I")
		p.awaitMetric(0, queued)
	}
	a.login.SecretKey[0]++
	a.cancel()
	a.login.SecretKey[0]--
	p.awaitBackends(1, sleeping)

	b.send(query("SELECT count(*), " + realPID + " FROM t"))
	p.awaitMetric(1, queued)
	a.cancel()
	a.collect(1).fails(t, "57014", "user request")
	testkit.MustEqual(t, "rows and server", b.collect(1).value(t), "0|"+server)
	idle.value("SELECT 1")

	a.value("BEGIN")
	a.send(query(sleep))
	p.awaitBackends(1, sleeping)
	a.cancel()
	a.collect(1).expect(t, "Columns", "ERROR 57014", "Ready E")
}

// delayCancels relays connections to a server, and holds each cancel request
// until the test has sent on the channel twice: to see it arrive, and to let it go.
func delayCancels(t *testing.T, server string) (address string, release chan<- struct{}) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	gate := make(chan struct{})
	var relays sync.WaitGroup
	relay := func(in net.Conn) {
		defer in.Close()
		head := make([]byte, 8)
		if _, err := io.ReadFull(in, head); err != nil {
			return
		}
		if binary.BigEndian.Uint32(head[4:]) == 80877102 {
			for range 2 {
				select {
				case <-gate:
				case <-t.Context().Done():
				}
			}
		}
		out, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		relays.Go(func() {
			defer out.Close()
			_, _ = io.Copy(out, io.MultiReader(strings.NewReader(string(head)), in))
		})
		_, _ = io.Copy(in, out)
	}
	relays.Go(func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { relay(in) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	return listener.Addr().String(), gate
}

func TestASlowCancelMissesTheNextClient(t *testing.T) {
	t.Parallel()
	address, release := delayCancels(t, shared.Nodes[0].Address())
	p := start(t, poolOfOne, node("a", fmt.Sprintf("address = %q", address)))
	p.setup("CREATE TABLE first (); CREATE TABLE second ()")
	a, b, first, second := p.connect(), p.connect(), p.direct(), p.direct()
	first.value("BEGIN; LOCK first")
	second.value("BEGIN; LOCK second")
	a.send(query("SELECT FROM first"))
	p.awaitBackends(1, "wait_event_type = 'Lock'")
	b.send(query("SELECT FROM second"))
	p.awaitMetric(1, queued)

	canceller, err := net.Dial("tcp", p.Addrs()[0].String())
	testkit.Must(t, err)
	defer canceller.Close()
	testkit.Must(t, sendOn(canceller, &pgproto3.CancelRequest{ProcessID: a.login.PID, SecretKey: a.login.SecretKey}))
	release <- struct{}{}
	first.value("COMMIT")
	p.awaitBackends(0, "state = 'active' AND query LIKE '%FROM first'")
	testkit.MustEqual(t, "queued while the cancel is on its way", p.metric(queued), 1)
	release <- struct{}{}
	a.collect(1).value(t)
	p.awaitBackends(1, "wait_event_type = 'Lock'")
	second.value("COMMIT")
	b.collect(1).value(t)
}

func sendOn(conn net.Conn, m message) error {
	packet, err := m.Encode(nil)
	if err == nil {
		_, err = conn.Write(packet)
	}
	return err
}

func TestAVanishedClientFreesItsServer(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	b := p.connect()
	for name, begin := range map[string]func(a *client){
		"asleep": func(a *client) {
			a.send(query(sleep))
			p.awaitBackends(1, sleeping)
		},
		"asleep in a transaction": func(a *client) {
			a.value("BEGIN; INSERT INTO t VALUES (1)")
			a.send(query(sleep))
			p.awaitBackends(1, sleeping)
		},
		"idle in a transaction": func(a *client) { a.value("BEGIN; INSERT INTO t VALUES (1)") },
		"before its sync":       func(a *client) { a.queue(extended("INSERT INTO t VALUES (1)")...).send(flushMsg).until("Complete") },
		"in a copy":             func(a *client) { a.send(query("COPY t FROM STDIN"), copyData("1\n")).until("CopyIn") },
		"in a huge row": func(a *client) {
			a.send(query("SELECT repeat(repeat('x', 1000), 64000)"))
			_, err := io.CopyN(io.Discard, a.conn, 1<<20)
			testkit.Must(t, err)
		},
	} {
		t.Log(name)
		a := p.connect()
		begin(a)
		b.send(query("SELECT count(*), (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND " + sleeping + ") FROM t"))
		p.awaitMetric(1, queued)
		a.drop()
		testkit.MustEqual(t, "rows and sleepers", b.collect(1).value(t), "0|0")
	}
}

func TestAVanishedClientsQueuedRequestNeverRuns(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	a, b := p.connect(), p.connect()
	a.value("BEGIN; SELECT 1")
	b.send(query("INSERT INTO t VALUES (1)"))
	p.awaitMetric(1, queued)
	b.drop()
	p.awaitMetric(0, queued)
	a.value("COMMIT")
	testkit.MustEqual(t, "rows", a.value("SELECT count(*) FROM t"), "0")
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne,
		front(block("tls", fmt.Sprintf("cert_file = %q\nkey_file = %q", shared.CertFile, shared.KeyFile))),
		block(`cluster "main"`, block("tls", `mode = "verify-full"`, fmt.Sprintf("ca_file = %q", shared.CAFile))))
	secure := p.dial(strings.Replace(p.dsn("app"), "disable", "verify-full&channel_binding=require&sslrootcert="+shared.CAFile, 1))
	if _, ok := secure.conn.(*tls.Conn); !ok {
		t.Fatal("no TLS to the client")
	}
	testkit.MustEqual(t, "TLS to the server", secure.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), "t")
	large := strings.Repeat("0123456789", 300_000)
	testkit.MustEqual(t, "echo", secure.queue(extended("SELECT $1::text", large)...).do(syncMsg).value(t), brief([]byte(large)))

	// A cancel need not arrive the way its connection did.
	secure.send(query(sleep))
	p.awaitBackends(1, sleeping)
	secure.cancel()
	secure.collect(1).fails(t, "57014", "")

	plain := p.connect().send(query(sleep))
	p.awaitBackends(1, sleeping)
	conn, err := net.Dial("tcp", p.Addrs()[0].String())
	testkit.Must(t, err)
	defer conn.Close()
	testkit.Must(t, sendOn(conn, &pgproto3.SSLRequest{}))
	_, err = conn.Read(make([]byte, 1))
	testkit.Must(t, err)
	plain.cancelOn(tls.Client(conn, secure.login.TLSConfig))
	plain.collect(1).fails(t, "57014", "")
}
