package relay

import (
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

func TestAServerIsSentNothingWhileACancelIsOnItsWay(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		a, b := r.connect(), r.connect()
		a.query("DELETE FROM t")
		s := r.server(1, "a")
		s.expect("Query DELETE FROM t")
		b.query("DELETE FROM u")

		s.reply(complete("DELETE 1"))
		a.cancel() // between two replies
		s.reply(ready('I'))
		s.expect()
		s.receiveCancel(nil)
		a.expect("DELETE 1", "Ready I")
		s.answer(b, "DELETE FROM u", "DELETE 1", 'I')
	})
}

func TestAServerIsClosedIfItsCancelMayStillArrive(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		a, b := r.connect(), r.connect()
		a.query("DELETE FROM t")
		s := r.server(1, "a")
		s.expect("Query DELETE FROM t")
		b.query("DELETE FROM u")
		a.cancel()
		s.reply(complete("DELETE 1"), ready('I'))
		s.receiveCancel(errors.New("timed out"))
		a.expect("DELETE 1", "Ready I")
		s.expect()
		r.server(2, "a").answer(b, "DELETE FROM u", "DELETE 1", 'I')
	})
}

func TestAQueuedRequestIsCancelledWithoutAServer(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		holder, s := r.begin(1)
		waiter := r.connect()
		waiter.query("DELETE FROM t")
		waiter.cancel()
		waiter.expect("ERROR 57014", "Ready I")
		s.run(holder, "COMMIT", "COMMIT", 'I')
		s.expect()
		testkit.MustEqual(r.t, "cancels sent", s.cancels.Load(), 0)
	})
}

func TestACancelBehindAReplicasRefusalStopsTheRetry(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		c.query("SELECT a FROM t")
		s := r.server(1, "b")
		s.reply(failure("40001"))
		c.cancel()
		s.reply(ready('I'))
		s.receiveCancel(nil)
		c.expect("ERROR 57014", "Ready I")
		r.server(1, "b") // and none to the primary
	})
}

func TestTheStatementTimeoutCountsForEachStatement(t *testing.T) {
	scripted(t, setup{rules: `statement_timeout = "3s"`}, func(r *rig) {
		c := r.connect()
		c.query("DELETE FROM t; DELETE FROM u")
		s := r.server(1, "a")
		r.pass(2 * time.Second)
		s.reply(complete("DELETE 1"))
		r.pass(3*time.Second - 1)
		testkit.MustEqual(r.t, "cancels before the limit", s.cancels.Load(), 0)
		r.pass(1)
		s.receiveCancel(nil)
		s.reply(failure("57014"), ready('I'))
		c.expect("DELETE 1", "ERROR 57014", "Ready I")
	})
}

func TestTheTransactionTimeoutSparesACommitAndStartsAgainAfterIt(t *testing.T) {
	scripted(t, setup{rules: `transaction_timeout = "3s"`}, func(r *rig) {
		c, s := r.begin(1)
		r.pass(2 * time.Second)
		c.query("COMMIT AND CHAIN")
		s.expect("Query COMMIT AND CHAIN")
		r.pass(5 * time.Second)
		s.reply(complete("COMMIT"), ready('T'))
		c.expect("COMMIT", "Ready T")
		r.pass(3*time.Second - 1)
		c.expect()
		r.pass(1)
		c.expect("FATAL 25P04")
	})
}

// A server ignores a cancel that comes before it has read the statement.
func TestTheStatementTimeoutCancelsAgainIfTheStatementGoesOn(t *testing.T) {
	scripted(t, setup{rules: `statement_timeout = "1s"`}, func(r *rig) {
		c := r.connect()
		c.query("DELETE FROM t")
		s := r.server(1, "a")
		r.pass(time.Second)
		s.receiveCancel(nil)
		r.pass(WatchInterval)
		testkit.MustEqual(r.t, "cancels", s.cancels.Load(), 2)
	})
}

func TestADepartedClientsReadIsCancelledAndItsServerReused(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.begin(1)
		c.query("SELECT pg_sleep(100)")
		s.expect("Query SELECT pg_sleep(100)")
		c.client.Gone()
		s.receiveCancel(nil)
		s.reply(failure("57014"), ready('E'))
		s.expect("Query ROLLBACK")
		s.reply(complete("ROLLBACK"), ready('I'))
		s.run(r.connect(), "SELECT 1", "SELECT 1", 'I')
	})
}

func TestAServerThatOwesASyncIsNotReused(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c := r.connect()
		c.send(&pgproto3.Parse{Query: "DELETE FROM t"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Flush{})
		s := r.server(1, "a")
		s.expect("Parse DELETE FROM t", "Bind", "Execute", "Flush")
		c.client.Gone()
		s.expect() // a Sync would commit
		testkit.MustEqual(r.t, "the server is closed", s.conn.HungUp(), true)
	})
}

func TestAClientThatHasShrunkKeepsItsIdleTimeout(t *testing.T) {
	scripted(t, setup{rules: `client_idle_timeout = "10s"`}, func(r *rig) {
		c := r.connect()
		c.query("DELETE FROM t")
		r.server(1, "a").answer(c, "DELETE FROM t", "DELETE 1", 'I')
		r.pass(9 * time.Second)
		c.client.Shrink()
		c.expect()
		r.pass(time.Second)
		c.expect("FATAL 57P05")
	})
}
