package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// begin gives a new client a transaction on the n-th connection.
func (r *rig) begin(n int) (*scriptedClient, *scriptedServer) {
	r.t.Helper()
	c := r.connect()
	c.query("BEGIN")
	s := r.server(n, "a")
	s.answer(c, "BEGIN", "BEGIN", 'T')
	return c, s
}

var longScript = strings.Repeat("INSERT INTO t VALUES (1);", 40_000)

func TestALongParseInATransactionDelaysNobodyElse(t *testing.T) {
	scripted(t, setup{rules: "pool_size = 3\nidle_transaction_timeout = \"2s\"", blocks: `front { queue_timeout = "1s" }`}, func(r *rig) {
		loader, s := r.begin(1)
		idler, _ := r.begin(2)
		release := r.holdParser()
		loader.query(longScript)
		s.expect()

		// Each of these would never return if the loader were locked.
		var pool PoolReport
		r.group.AddTo(&pool)
		testkit.MustEqual(r.t, "clients in the report", pool.Clients, 2)
		testkit.MustEqual(r.t, "servers in the report", len(r.group.Cluster.Servers()), 2)
		other := r.connect()
		other.query("SELECT new_shape FROM t")
		r.server(3, "a").answer(other, "SELECT new_shape FROM t", "SELECT 0", 'I')
		r.pass(2 * time.Second)
		idler.expect("FATAL 25P03")

		release()
		loader.expect() // it was neither idle nor queued
		s.expect("Query " + longScript)
	})
}

func TestOnlyANewShapeInATransactionNeedsAWorker(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.begin(1)
		r.parser.parsed.Store(0)
		s.run(c, "DELETE FROM t WHERE a = 1", "DELETE 1", 'T')
		flow := c.client.Receive(encode(extended("DELETE FROM t WHERE a = 2")...))
		testkit.MustEqual(r.t, "needs a worker", flow.NeedsWorker, false)
		s.expect("Parse DELETE FROM t WHERE a = 2", "Bind", "Execute", "Sync")
		testkit.MustEqual(r.t, "parses", r.parser.parsed.Load(), 1)
	})
}

func TestACancelDuringTheParseIsAnsweredAtOnce(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c := r.connect()
		release := r.holdParser()
		c.query("DELETE FROM first")
		c.cancel()
		c.expect("ERROR 57014", "Ready I")

		c.query("SELECT a FROM second") // in the place in the inbox that the worker is reading
		release()
		r.server(1, "a").answer(c, "SELECT a FROM second", "SELECT 0", 'I')
		testkit.MustEqual(r.t, "writes counted", r.monitor.writes.Load(), 0)
	})
}

func TestACancelDuringTheParseFailsTheTransaction(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.begin(1)
		release := r.holdParser()
		c.query("DELETE FROM t")
		c.cancel()
		s.expect("Describe", "Sync")
		s.reply(failure("26000"), ready('E'))
		c.expect("ERROR 57014", "Ready E")
		release()
		s.expect()
	})
}

func TestAClientMayLeaveDuringTheParse(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.begin(1)
		release := r.holdParser()
		c.query("DELETE FROM t")
		c.client.Gone()
		s.expect("Query ROLLBACK")
		s.reply(complete("ROLLBACK"), ready('I'))
		release()
		s.run(r.connect(), "SELECT 1", "SELECT 1", 'I')
	})
}

func TestAPanicCostsOneClientAndItsServer(t *testing.T) {
	for name, provoke := range map[string]func(*rig, *scriptedClient){
		"in the parser":  func(r *rig, _ *scriptedClient) { r.parser.gate.Store(new(func() { panic("a bug") })) },
		"under the lock": func(_ *rig, c *scriptedClient) { c.client.ex.tally = nil },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, poolOfOne, func(r *rig) {
				victim, s := r.begin(1)
				provoke(r, victim)
				victim.send(&pgproto3.Parse{Name: "a", Query: "SELECT 1"}, &pgproto3.Sync{})
				victim.expect("FATAL XX000")
				testkit.MustEqual(r.t, "its server is closed", s.conn.HungUp(), true)
				testkit.MustEqual(r.t, "panics", r.env.Stats.panics.Get(), 1)
				r.env.Stats.panics.Set(0)

				other := r.connect()
				other.query("SELECT 1")
				r.server(2, "a").answer(other, "SELECT 1", "SELECT 1", 'I')
			})
		})
	}
}
