package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// littleMemory leaves 32 MB for messages, and no timeout to end a wait.
var littleMemory = setup{blocks: `
	router { memory_limit = "64MB" }
	front {
	  queue_timeout = "0"
	  stall_timeout = "0"
	}`}

// begin sends the start of a Query of that many megabytes.
func (c *scriptedClient) begin(megabytes int) {
	c.write(append(wire.AppendHeader(nil, wire.Query, megabytes<<20), strings.Repeat(" ", narrowWindow)...))
}

func (r *rig) expectMemory(megabytes, waiting int) {
	r.t.Helper()
	used, queued := r.env.Memory.Messages.Usage()
	testkit.MustEqual(r.t, "megabytes in use", used>>20, megabytes)
	testkit.MustEqual(r.t, "requests that wait for memory", queued, waiting)
}

func TestLargeStatementsWaitForMemory(t *testing.T) {
	scripted(t, littleMemory, func(r *rig) {
		holder, cancelled, patient, never := r.connect(), r.connect(), r.connect(), r.connect()
		holder.begin(20)
		cancelled.begin(20)
		patient.begin(25)
		r.expectMemory(20, 2)
		never.begin(40)
		never.expect("ERROR 53200", "Ready I")

		bystander := r.connect()
		bystander.query("SELECT 1")
		r.server(1, "a").answer(bystander, "SELECT 1", "SELECT 1", 'I')

		r.pass(time.Minute)
		cancelled.cancel()
		cancelled.expect("ERROR 57014", "Ready I")
		holder.client.Gone()
		r.settle()
		r.expectMemory(25, 0)
		patient.expect()
		patient.client.Gone()
		r.expectMemory(0, 0)
	})
}

func TestTheWaitForMemoryEndsAtTheQueueTimeout(t *testing.T) {
	scripted(t, setup{blocks: `router { memory_limit = "64MB" }`}, func(r *rig) {
		r.connect().begin(32)
		c := r.connect()
		c.begin(1)
		r.pass(29 * time.Second)
		c.expect()
		r.pass(time.Second)
		c.expect("ERROR 53200", "Ready I")
		c.write(make([]byte, 1<<20-wire.HeaderSize-narrowWindow))
		c.query("SELECT 1")
		r.server(1, "a").answer(c, "SELECT 1", "SELECT 1", 'I')
	})
}

func TestAClientWithAServerNeverWaitsForMemoryForGood(t *testing.T) {
	scripted(t, littleMemory, func(r *rig) {
		c := r.connect()
		c.query("BEGIN")
		s := r.server(1, "a")
		s.answer(c, "BEGIN", "BEGIN", 'T')
		r.connect().begin(20)
		c.begin(20)
		r.pass(holderPatience)
		s.expect("Describe", "Sync")
		s.reply(failure("26000"), ready('E'))
		c.write(make([]byte, 20<<20-wire.HeaderSize-narrowWindow))
		c.expect("ERROR 53200", "Ready E")
	})
}

func TestParsersTakeTurns(t *testing.T) {
	scripted(t, littleMemory, func(r *rig) {
		sql := "SELECT " + strings.Repeat("a, ", 5000) // each tree takes most of the share
		first, second := r.connect(), r.connect()
		release := r.holdParser()
		first.query(sql + "b")
		second.query(sql + "c")
		testkit.MustEqual(t, "texts given to the parser", r.parser.parsed.Load(), 1)
		release()
		testkit.MustEqual(t, "requests that reached a server", len(r.allServers()), 2)

		c := r.connect()
		c.send(&pgproto3.Query{String: strings.Repeat("a;", 100_000)})
		c.expect("ERROR 53200", "Ready I")
	})
}

func TestASessionCannotGrowBeyondWhatItLeavesToOthers(t *testing.T) {
	scripted(t, setup{blocks: `router { memory_limit = "64MB" }`}, func(r *rig) {
		c := r.connect()
		s := &c.client.ex.session
		s.Settings = s.Settings.With("app.big", strings.Repeat("x", 5<<20))
		c.client.resume()
		testkit.WantEqual(t, "megabytes counted", r.env.Memory.Statements.Used()>>20, 10)
		testkit.WantEqual(t, "a LISTEN", c.client.refuseState(&classify.Statement{Kind: classify.Listen}), errStateMemory)
		testkit.WantEqual(t, "a RESET", c.client.refuseState(&classify.Statement{Kind: classify.Reset}), nil)
		testkit.WantEqual(t, "a read", c.client.refuseState(&classify.Statement{}), nil)
		c.client.Gone()
		testkit.WantEqual(t, "bytes counted afterwards", r.env.Memory.Statements.Used(), 0)
	})
}
