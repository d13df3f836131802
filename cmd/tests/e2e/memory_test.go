package e2e

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/pipeline/wire"
)

// littleMemory leaves 8 MB for messages, of which prepared statements may have half.
var littleMemory = routing(`memory_limit = "64MB"`)

// lengthOf returns a query of about that size, which answers with the size.
func lengthOf(size int) string { return "SELECT length('" + strings.Repeat("x", size) + "')" }

func (p *proxy) pgconn() *pgconn.PgConn {
	p.t.Helper()
	conn, err := pgconn.Connect(p.t.Context(), p.dsn("app"))
	testkit.Must(p.t, err)
	p.t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func TestLargeStatementsShareTheMemory(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	p := start(t, littleMemory)
	var clients errgroup.Group
	for range 20 {
		conn := p.pgconn()
		clients.Go(func() error {
			results, err := conn.Exec(t.Context(), lengthOf(size)).ReadAll()
			if err != nil {
				return err
			}
			return testkit.Equal("the length", string(results[0].Rows[0][0]), strconv.Itoa(size))
		})
	}
	testkit.MustEqual(t, "a bystander's answer", p.connect().value("SELECT 1"), "1")
	testkit.Must(t, clients.Wait())

	c := p.connect()
	c.query(lengthOf(9*size)).expect(t, "ERROR 53200", "Ready I")
	c.queue(extended(lengthOf(5*size))...).do(syncMsg).expect(t, "ERROR 53200", "Ready I")
	c.value("BEGIN")
	testkit.MustEqual(t, "the length", c.queue(extended(lengthOf(size))...).do(syncMsg).value(t), strconv.Itoa(size))
	c.query(lengthOf(9*size)).expect(t, "ERROR 53200", "Ready E")
	c.value("ROLLBACK")
	p.awaitMetric(0, "pgtandem_memory_used_bytes")
}

func TestPreparedStatementsAreBounded(t *testing.T) {
	t.Parallel()
	p := start(t, littleMemory)
	c, prepared := p.pgconn(), 0
	text := func(i int) string { return lengthOf(100_000 + i) }
	for ; prepared < 300; prepared++ {
		if _, err := c.Prepare(t.Context(), fmt.Sprint("s", prepared), text(prepared), nil); err != nil {
			testkit.MustEqual(t, "the error", testkit.SQLState(err), "53200")
			break
		}
	}
	testkit.MustEqual(t, "statements, which take half of the share", prepared, 21)

	const metric, use = "pgtandem_memory_used_bytes", `use="statements"`
	before, bystander := p.metric(metric, use), p.pgconn()
	_, err := bystander.Prepare(t.Context(), "same", text(0), nil)
	testkit.Must(t, err)
	if grown := p.metric(metric, use) - before; grown > 1000 {
		t.Errorf("a text that was there already took %d bytes", grown)
	}
	testkit.Must(t, c.Exec(t.Context(), "DEALLOCATE ALL").Close())
	_, err = c.Prepare(t.Context(), "again", text(1), nil)
	testkit.Must(t, err)
	testkit.Must(t, c.Close(t.Context()))
	testkit.Must(t, bystander.Close(t.Context()))
	p.awaitMetric(0, metric)
}

func TestAHugeErrorIsCutShort(t *testing.T) {
	t.Parallel()
	c := start(t).pgconn()
	err := c.Exec(t.Context(), "SELECT repeat('€', 1000000)::int").Close()
	testkit.MustEqual(t, "the code", testkit.SQLState(err), "22P02")
	if text := err.Error(); len(text) > wire.MaxReport+100 || !utf8.ValidString(text) || !strings.Contains(text, "€...") {
		t.Errorf("the error has %d bytes, and ends in %q", len(text), text[len(text)-40:])
	}
	testkit.Must(t, c.Exec(t.Context(), "SELECT 1").Close())
}

func TestAClientThatDoesNotReadLosesItsServer(t *testing.T) {
	t.Parallel()
	for cause, override := range map[string]string{
		"statement_timeout":          database(`statement_timeout = "1s"`),
		"idle_transaction_timeout":   database(`idle_transaction_timeout = "100ms"`),
		"client_idle_timeout":        database(`client_idle_timeout = "100ms"`),
		"stall_timeout":              front(`stall_timeout = "100ms"`),
		"server connection was lost": "",
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			p := start(t, poolOfOne)
			stalled, other := p.connect(), p.connect()
			stalled.send(query("SELECT repeat('x', 100000) FROM generate_series(1, 10000)"))
			p.awaitBackends(1, "wait_event = 'ClientWrite'")
			other.send(query("SELECT 1"))
			p.awaitMetric(1, "pgtandem_queued_requests")
			if override == "" {
				p.inspect("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'SELECT repeat%'")
			} else {
				p.reconfigure(poolOfOne, override)
			}
			testkit.MustEqual(t, "the other's answer", other.until("Ready").value(t), "1")
			if !strings.Contains(p.log.String(), cause) {
				t.Error("the log does not name the cause")
			}
		})
	}
}

func TestCodeThatListensIsHeldBackByItsClient(t *testing.T) {
	t.Parallel()
	const count = 4000
	p := start(t)
	c := p.connect()
	c.value("DO $$ BEGIN LISTEN a; END $$")
	p.direct().value(fmt.Sprintf("SELECT count(pg_notify('a', rpad(i::text, 7900))) FROM generate_series(1, %d) i", count))
	p.awaitBackends(1, "wait_event = 'ClientWrite'")
	if held := p.metric("pgtandem_memory_used_bytes"); held > 1<<20 {
		t.Errorf("%d bytes are held", held)
	}
	testkit.MustEqual(t, "notifications", len(c.query("SELECT 1").with("Notif")), count)
}

func TestListenersShareOneBacklog(t *testing.T) {
	t.Parallel()
	const listeners, count, size = 10, 900, 7900
	p := start(t)
	var clients []*client
	for range listeners {
		c := p.connect()
		c.value("LISTEN a; LISTEN b")
		c.value("BEGIN")
		clients = append(clients, c)
	}
	p.direct().value(fmt.Sprintf("SELECT count(pg_notify(chr(97 + i %% 2), rpad(i::text, %d))) FROM generate_series(1, %d) i", size, count))
	held := func() int { return p.metric("pgtandem_memory_used_bytes") }
	testkit.Until(t, "the notifications are held", func() bool { return held() >= count*size })
	for _, c := range clients {
		c.send(query("COMMIT"))
	}
	p.awaitMetric(0, "pgtandem_server_connections", `state="active"`) // though nobody reads yet
	if held() > 2*count*size {
		t.Errorf("%d bytes are held", held())
	}
	for _, c := range clients {
		got := c.until("Ready").with("Notif")
		testkit.MustEqual(t, "notifications before ReadyForQuery", len(got), count)
		testkit.MustEqual(t, "the next answer", c.value("SELECT 1"), "1")
	}
	p.awaitMetric(0, "pgtandem_memory_used_bytes")
}
