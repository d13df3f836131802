package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

func (c *scriptedClient) pipeline(statements ...string) {
	var messages []pgproto3.Message
	for _, sql := range statements {
		messages = append(messages, &pgproto3.Query{String: sql})
	}
	c.send(messages...)
}

// threeReadsAtOnce has a pipeline overlap on the first connection to a node.
func (r *rig) threeReadsAtOnce(node string) (*scriptedClient, *scriptedServer) {
	c := r.connect()
	c.pipeline(pointRead(0), pointRead(1), pointRead(2))
	s := r.server(1, node)
	testkit.MustEqual(r.t, "writes", s.expect("Query "+pointRead(0), "Query "+pointRead(1), "Query "+pointRead(2)), 1)
	return c, s
}

func TestOverlappingRequestsAreAnsweredOneByOne(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.threeReadsAtOnce("a")
		s.reply(answerOf(0)...)
		c.expectAnswer(0)
		s.reply(failure("22012"), ready('I'))
		c.expect("ERROR 22012", "Ready I")
		s.reply(answerOf(2)...)
		c.expectAnswer(2)
		s.run(r.connect(), "DELETE FROM t", "DELETE 1", 'I')
	})
}

func TestAnOverlapRunsAgainFromItsFirstUnansweredRead(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c, s := r.threeReadsAtOnce("b")
		s.reply(append(answerOf(0), row("half"))...)
		s.lose()
		c.expectAnswer(0)
		r.server(2, "a").expect("Query "+pointRead(1), "Query "+pointRead(2))
	})
}

func TestEachWriteOfAnOverlapHearsThatItsServerWasLost(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		const sql = "DELETE FROM t"
		c := r.connect()
		c.pipeline(sql, sql, sql)
		s := r.server(1, "a")
		s.expect("Query "+sql, "Query "+sql, "Query "+sql)
		s.reply(complete("DELETE 1"), ready('I'))
		testkit.WantEqual(t, "writes counted", r.monitor.LastWrite() > 0, true)
		s.lose()
		r.probe()
		unknown := "ERROR " + errOutcomeUnknown.Code
		c.expect("DELETE 1", "Ready I", unknown, "Ready I", unknown, "Ready I")
	})
}

func TestOnlyWhatLeavesTheSessionAloneOverlaps(t *testing.T) {
	for _, sql := range []string{"SET work_mem = 1000", "BEGIN", "SELECT pg_advisory_lock(1)", "SELECT 1; SELECT 2", "COPY t FROM STDIN"} {
		for _, order := range [][]string{{sql, pointRead(0)}, {pointRead(0), sql}} {
			scripted(t, poolOfOne, func(r *rig) {
				for _, known := range order {
					r.parser.Classify([]byte(known), r.connect().client.ex.session.Dialect)
				}
				r.connect().pipeline(order...)
				r.server(1, "a").expect("Query " + order[0])
			})
		}
	}
}

func TestAWriteDoesNotFollowAReadToItsReplica(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		r.parser.Classify([]byte("DELETE FROM t"), c.client.ex.session.Dialect)
		c.pipeline(pointRead(0), "DELETE FROM t")
		s := r.server(1, "b")
		s.answer(c, pointRead(0), "SELECT 0", 'I')
		r.server(2, "a").expect("Query DELETE FROM t")
	})
}

// A server that refuses a preamble skips only up to the first Sync.
func TestNoWriteOverlapsARequestWhosePreambleCanStillFail(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		other, c := r.connect(), r.connect()
		c.client.ex.session.Settings = c.client.ex.session.Settings.With("app.tenant", "7")
		other.query("DELETE FROM t")
		s := r.server(1, "a")
		s.answer(other, "DELETE FROM t", "DELETE 1", 'I')
		c.send(append(extended("DELETE FROM t"), extended("DELETE FROM t")...)...)
		testkit.WantEqual(t, "requests behind the first", c.client.ex.req.overlap.behind, 0)
	})
}

func TestEachRequestOfAnOverlapHasItsOwnStatementTimeout(t *testing.T) {
	scripted(t, setup{rules: `statement_timeout = "3s"`}, func(r *rig) {
		c, s := r.threeReadsAtOnce("a")
		r.pass(2 * time.Second)
		s.reply(failure("22012"), ready('I'))
		c.expect("ERROR 22012", "Ready I")
		r.pass(2 * time.Second)
		testkit.MustEqual(t, "cancels after an error", s.cancels.Load(), 0)
		r.pass(time.Second)
		s.receiveCancel(nil)
		s.reply(failure("57014"), ready('I'))
		c.expect("ERROR 57014", "Ready I")
		r.pass(2 * time.Second)
		testkit.WantEqual(t, "cancels after a timeout", s.cancels.Load(), 1)
	})
}

func TestAReadOfAnOverlapRunsAgainWhateverBecameOfEarlierOnes(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c, s := r.threeReadsAtOnce("b")
		s.reply(failure("22012"))
		s.reply(ready('I'))
		c.expect("ERROR 22012", "Ready I")
		s.reply(failure("40001"), ready('I'))
		s.reply(answerOf(2)...)
		c.expect()
		r.server(2, "a").expect("Query "+pointRead(1), "Query "+pointRead(2))
	})
}

func TestAReadThatJoinsOneWithoutARetryIsNotSkipped(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c, s := r.threeReadsAtOnce("b")
		s.reply(append(answerOf(0), answerOf(1)...)...)
		s.reply(row(strings.Repeat("x", maxHeldBack)))
		c.query(pointRead(3))
		s.expect("Query " + pointRead(3))
		s.reply(complete("SELECT 1"), ready('I'))
		testkit.WantEqual(t, "its retry", c.client.ex.req.retry, retryNever)
	})
}

func TestAnOverlappingReadNeedsTheWritesBeforeItsOwnArrival(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c, first := r.connect(), r.monitor.Wrote(false)
		c.pipeline(pointRead(0), pointRead(1))
		r.monitor.Wrote(false)
		c.query(pointRead(2))
		r.monitor.replayed.Store(uint64(first))
		r.pass(scriptedPatience)
		r.server(1, "b").expect("Query "+pointRead(0), "Query "+pointRead(1))
	})
}
