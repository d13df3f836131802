package relay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

const (
	forbidWrites = "Query SET default_transaction_read_only TO on"
	allowWrites  = "RESET default_transaction_read_only"
)

// runAfterBatch is run for a server that a batch has left read-only.
func (s *scriptedServer) runAfterBatch(c *scriptedClient) {
	s.rig.t.Helper()
	c.query("DELETE FROM t")
	s.confirmPreamble([]string{allowWrites}, "Query DELETE FROM t")
	s.reply(complete("DELETE 1"), ready('I'))
	c.expect("DELETE 1", "Ready I")
}

func pointRead(n int) string { return fmt.Sprint("SELECT a FROM t WHERE id = ", n) }

func answerOf(n int) []pgproto3.Message {
	return []pgproto3.Message{row(fmt.Sprint(n)), complete("SELECT 1"), ready('I')}
}

func (c *scriptedClient) expectAnswer(n int) {
	c.rig.t.Helper()
	c.expect(fmt.Sprint("Row ", n), "SELECT 1", "Ready I")
}

// batchOfThree queues three reads behind the pool's one connection, and lets that
// take them as a batch.
func (r *rig) batchOfThree() (s *scriptedServer, clients [3]*scriptedClient) {
	r.t.Helper()
	first := r.connect()
	first.query(pointRead(9))
	s = r.server(1, "a")
	s.expect("Query " + pointRead(9))
	for i := range clients {
		clients[i] = r.connect()
		clients[i].query(pointRead(i))
	}
	r.pass(time.Millisecond) // which proves the shape quick
	s.reply(answerOf(9)...)
	writes := s.expect(forbidWrites, "Query "+pointRead(0), "Query "+pointRead(1), "Query "+pointRead(2))
	testkit.MustEqual(r.t, "writes for the batch", writes, 1)
	s.reply(complete("SET"), &pgproto3.ParameterStatus{Name: "default_transaction_read_only", Value: "on"}, ready('I'))
	return s, clients
}

func TestABatchsAnswersReachTheirClientsHoweverTheyAreCut(t *testing.T) {
	stream := append(append(encode(answerOf(0)...), encode(answerOf(1)...)...), encode(answerOf(2)...)...)
	for cut := range stream {
		scripted(t, poolOfOne, func(r *rig) {
			s, clients := r.batchOfThree()
			s.write(stream[:cut])
			s.write(stream[cut:])
			for i, c := range clients {
				c.expectAnswer(i)
			}
			s.runAfterBatch(clients[0])
		})
	}
}

func TestAReadThatFailsInABatchRunsAgainByItself(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		s.reply(row("0"), failure("57014"), ready('I'))
		s.reply(answerOf(1)...)
		s.reply(answerOf(2)...)
		clients[0].expect()
		clients[1].expectAnswer(1)
		s.confirmPreamble([]string{allowWrites}, "Query "+pointRead(0))
		s.reply(failure("22012"), ready('I'))
		clients[0].expect("ERROR 22012", "Ready I")
	})
}

func TestACancelInABatchHitsNoOtherRead(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		s.reply(row("0"))
		clients[0].cancel() // between two replies
		clients[0].expect("ERROR 57014", "Ready I")
		clients[1].client.Gone()
		s.reply(complete("SELECT 1"), ready('I'))
		s.reply(answerOf(1)...)
		s.reply(answerOf(2)...)
		clients[0].expect()
		clients[1].expect()
		clients[2].expectAnswer(2)
		testkit.MustEqual(r.t, "cancels sent", s.cancels.Load(), 0)
	})
}

func TestAClientEndedInABatchGetsNoPartOfItsAnswer(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		s.write(encode(row(strings.Repeat("x", 2*maxHeldBack)))[:maxHeldBack+1])
		clients[0].query("SELECT 1") // which makes it advance
		clients[0].client.Terminate(ErrReconfigured)
		clients[0].expect("FATAL 57P01")
	})
}

func TestAStallInABatchFreesTheReadsBehindIt(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		rules := *r.group.rules()
		rules.PoolSize = 4
		r.group.Reconfigure(&rules, nil)
		s.reply(answerOf(0)...)
		clients[0].expectAnswer(0)

		r.pass(stallTime - 1)
		r.server(1, "a")
		r.pass(1)
		second := r.server(2, "a")
		second.expect("Query " + pointRead(2))
		second.reply(answerOf(2)...)
		clients[2].expectAnswer(2)

		s.reply(answerOf(1)...) // within the grace
		s.reply(row("again"), complete("SELECT 1"), ready('I'))
		clients[1].expectAnswer(1)
		clients[2].expect()
		testkit.MustEqual(r.t, "the server is closed", s.conn.HungUp(), false)
	})
}

func TestABrokenBatchRunsEachUnansweredReadOnce(t *testing.T) {
	for name, breakIt := range map[string]func(*rig, *scriptedServer){
		"a stall in a full pool": func(r *rig, _ *scriptedServer) { r.pass(stallTime) },
		"a lost server":          func(_ *rig, s *scriptedServer) { s.lose() },
		"a fatal error":          func(_ *rig, s *scriptedServer) { s.reply(fatal("57P01")) },
		"a large answer":         func(_ *rig, s *scriptedServer) { s.reply(row(strings.Repeat("x", maxBatchedAnswer))) },
		"a changed setting": func(_ *rig, s *scriptedServer) {
			s.reply(complete("SELECT 1"), parameter("TimeZone", "CET"), ready('I'))
		},
		"writes allowed again": func(_ *rig, s *scriptedServer) { s.reply(parameter("default_transaction_read_only", "off")) },
		"an open transaction":  func(_ *rig, s *scriptedServer) { s.reply(complete("SELECT 1"), ready('T')) },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, poolOfOne, func(r *rig) {
				s, clients := r.batchOfThree()
				s.reply(append(answerOf(0), row("part"))...)
				breakIt(r, s)
				clients[0].expectAnswer(0)
				second := r.server(2, "a")
				for i := 1; i <= 2; i++ {
					second.expect("Query " + pointRead(i))
					second.reply(answerOf(i)...)
					clients[i].expectAnswer(i)
				}
				second.expect()
			})
		})
	}
}

func TestDDLThatOvertakesABatchHasItsReadsRunAgain(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		s.reply(answerOf(0)...)
		clients[0].expectAnswer(0)
		r.catalog.broken.Store(true)
		s.reply(answerOf(1)...)
		clients[1].expect()
		r.server(2, "a").expect("Query " + pointRead(1))
	})
}

func TestAPanicInABatchCostsOnlyItsClient(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		clients[0].client.ex.server = nil // so that taking its answer panics
		s.reply(answerOf(0)...)
		clients[0].expect("FATAL XX000")
		testkit.MustEqual(r.t, "panics", r.env.Stats.panics.Get(), 1)
		r.env.Stats.panics.Set(0)
		r.server(2, "a").expect("Query " + pointRead(1))
	})
}
