package relay

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

var (
	poolOfOne   = setup{rules: "pool_size = 1"}
	withReplica = setup{replica: true}
)

func TestAReadGoesToTheReplicaAndIsAnsweredInOneWrite(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		c.query("SELECT a FROM t")
		s := r.server(1, "b")
		s.expect("Query SELECT a FROM t")
		s.reply(row("1"))
		c.expect() // held back, in case the read has to run again
		s.reply(complete("SELECT 1"), ready('I'))
		testkit.MustEqual(r.t, "writes", c.conn.writes, 1)
		c.expect("Row 1", "SELECT 1", "Ready I")
	})
}

func TestAReadAfterAWriteWaitsForTheReplicaAndThenTakesThePrimary(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		writer, reader := r.connect(), r.connect()
		writer.query("DELETE FROM t")
		primary := r.server(1, "a")
		primary.expect("Query DELETE FROM t")
		primary.reply(complete("DELETE 1")) // the writer can act on this, before ReadyForQuery
		writer.expect("DELETE 1")

		reader.query("SELECT a FROM t")
		primary.reply(ready('I'))
		r.pass(scriptedPatience - 1)
		primary.expect()
		r.pass(1)
		primary.answer(reader, "SELECT a FROM t", "SELECT 0", 'I')

		r.monitor.replayed.Store(r.monitor.writes.Load())
		reader.query("SELECT a FROM t")
		r.server(2, "b").answer(reader, "SELECT a FROM t", "SELECT 0", 'I')
	})
}

func TestAReadThatTheReplicaRefusesRunsOnThePrimary(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		c.send(extended("SELECT a FROM t")...)
		replica := r.server(1, "b")
		replica.expect("Parse SELECT a FROM t", "Bind", "Execute", "Sync")
		replica.reply(&pgproto3.ParseComplete{}, &pgproto3.BindComplete{}, row("old"), failure("40001"), ready('I'))

		primary := r.server(2, "a")
		primary.expect("Parse SELECT a FROM t", "Bind", "Execute", "Sync")
		primary.reply(&pgproto3.ParseComplete{}, &pgproto3.BindComplete{}, row("new"), complete("SELECT 1"), ready('I'))
		c.expect("Parsed", "Bound", "Row new", "SELECT 1", "Ready I")
	})
}

func TestANoticeIsHeldBackOnlyBriefly(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		c.query("SELECT a FROM t")
		s := r.server(1, "b")
		s.reply(&pgproto3.NoticeResponse{Code: "00000"})
		r.pass(noticePatience - 1)
		c.expect()
		r.pass(1)
		c.expect("Notice")
		s.reply(failure("40001"), ready('I')) // too late to hide
		c.expect("ERROR 40001", "Ready I")
	})
}

func TestATransactionMovesToThePrimaryAtItsFirstWrite(t *testing.T) {
	scripted(t, setup{replica: true, rules: `replica_transactions = "until_write"`}, func(r *rig) {
		c := r.connect()
		c.query("BEGIN")
		c.expect("BEGIN", "Ready T") // which no server has seen
		c.query("SELECT a FROM t")
		replica := r.server(1, "b")
		replica.expect("Parse BEGIN", "Bind", "Execute", "Close", "Query SELECT a FROM t")
		replica.reply(journalReplies("BEGIN")...)
		replica.reply(complete("SELECT 0"), ready('T'))
		c.expect("SELECT 0", "Ready T")

		c.query("DELETE FROM t")
		replica.expect("Query ROLLBACK")
		replica.reply(complete("ROLLBACK"), ready('I'))
		primary := r.server(2, "a")
		primary.expect("Parse BEGIN", "Bind", "Execute", "Close", "Query DELETE FROM t")
		primary.reply(journalReplies("BEGIN")...)
		primary.reply(complete("DELETE 1"), ready('T'))
		c.expect("DELETE 1", "Ready T")
		primary.run(c, "COMMIT", "COMMIT", 'I')
	})
}

// journalReplies answers a journal whose statements have these tags.
func journalReplies(tags ...string) (replies []pgproto3.Message) {
	for _, tag := range tags {
		replies = append(replies, &pgproto3.ParseComplete{}, &pgproto3.BindComplete{}, complete(tag))
	}
	return append(replies, &pgproto3.CloseComplete{})
}

func TestASettingFollowsItsClientAndNoOther(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		a, b := r.connect(), r.connect()
		a.query("SET work_mem = '7MB'")
		s := r.server(1, "a")
		s.expect("Query SET work_mem = '7MB'")
		s.reply(complete("SET"), ready('I'))
		s.expect("Query SET TRANSACTION ISOLATION LEVEL READ COMMITTED;SELECT...")
		s.reply(complete("SET"), row("374d42"), complete("SELECT 1"), ready('I'))
		a.expect("SET", "Ready I")

		for _, turn := range []struct {
			c      *scriptedClient
			replay string
		}{{b, "RESET ALL"}, {a, `SET "work_mem" TO E'7MB'`}} {
			turn.c.query("SELECT 1")
			s.confirmPreamble([]string{turn.replay}, "Query SELECT 1")
			s.reply(complete("SELECT 1"), ready('I'))
			turn.c.expect("SELECT 1", "Ready I")
		}
	})
}

func TestARequestTimesOutInTheQueueAndNeverRuns(t *testing.T) {
	scripted(t, setup{rules: "pool_size = 1", blocks: `front { queue_timeout = "3s" }`}, func(r *rig) {
		holder, waiter := r.connect(), r.connect()
		holder.query("BEGIN")
		s := r.server(1, "a")
		s.answer(holder, "BEGIN", "BEGIN", 'T')
		waiter.send(extended("DELETE FROM t")...)
		r.pass(3*time.Second - 1)
		waiter.expect()
		r.pass(1)
		waiter.expect("ERROR 53300", "Ready I")
		s.run(holder, "COMMIT", "COMMIT", 'I')
		s.expect()
	})
}

func TestAStatementIsJudgedOnceUnlessTheCatalogChanges(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		a, b := r.connect(), r.connect()
		a.send(extended("DELETE FROM t")...)
		s := r.server(1, "a")
		s.expect("Parse DELETE FROM t", "Bind", "Execute", "Sync")
		testkit.MustEqual(r.t, "verdicts for Parse and Bind", r.catalog.judged.Swap(0), 1)

		b.query("DELETE FROM u")
		r.catalog.Invalidate()
		s.reply(failure("42P01"), ready('I'))
		s.expect("Query DELETE FROM u")
		testkit.MustEqual(r.t, "verdicts around a change", r.catalog.judged.Load(), 2)
	})
}

func TestALookUpThatFailsIsNotRepeated(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		c.query("SELECT a FROM unknown")
		testkit.MustEqual(r.t, "connections during the look-up", len(r.allServers()), 0)
		(<-r.catalog.lookUps)()
		r.settle()
		r.server(1, "a").answer(c, "SELECT a FROM unknown", "SELECT 0", 'I')
		testkit.MustEqual(r.t, "further look-ups", len(r.catalog.lookUps), 0)
	})
}
