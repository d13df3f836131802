package relay

import (
	"context"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/memory"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
)

// This file counts what a client holds against the process's memory. SQL that is
// longer than the inbox's window is reserved for before it is read, and so is any
// parsing but the smallest. All else is bounded for each client, and is counted
// once it is there.

const (
	// uncountedBytes is what a client may hold without touching a budget.
	uncountedBytes = 16 << 10
	// alwaysAllowed is what a client may keep between turns however little is free.
	alwaysAllowed = 64 << 10
	// holderPatience bounds the wait of a client that holds a server or memory,
	// since those who have the memory that it wants may be waiting for that.
	holderPatience = 5 * time.Second
)

// clientMemory is a client's part of the budgets. Most clients have none.
type clientMemory struct {
	messages, parsing memory.Claim

	session   int           // the size of the session's state, which counts in the account of prepared statements
	parseCost int           // what parsing the SQL at hand takes, if that is known
	parseHeld int           // how much of parsing is for that
	inParser  bool          // a worker is using what the client holds
	due       time.Duration // when the present wait fails; 0 if it has none, or no limit
	waiting   bool
}

func (m *clientMemory) waitsToRead() bool { return m.waiting && m.parseCost == 0 }

func (c *Client) claims() *clientMemory {
	if c.memory == nil {
		c.memory = &clientMemory{messages: c.env.Memory.Messages.NewClaim(), parsing: c.env.Memory.Parsing.NewClaim()}
	}
	return c.memory
}

// countMemory brings the client's claims in line with what it holds now.
func (c *Client) countMemory() {
	held, facts := c.ex.in.size()
	state := c.ex.session.Size() / uncountedBytes * uncountedBytes
	if c.closed {
		state = 0
		c.ex.session.Statements.CloseAccount()
	} else {
		held += c.conn.Backlog()
		if c.server != nil {
			held += c.server.conn.Backlog() + c.server.state.framer.Held()
		}
	}
	if held < uncountedBytes && facts == 0 && state == 0 && c.memory == nil {
		return
	}
	m := c.claims()
	if state != m.session {
		c.env.Memory.Statements.Add(state - m.session)
		m.session = state
	}
	if m.inParser {
		return
	}
	if c.wait != forMemory {
		m.messages.Withdraw()
		m.parsing.Withdraw()
		m.waiting, m.due = false, 0
		if c.wait != forParser {
			m.parseCost, m.parseHeld = 0, 0
		}
	}
	if m.waitsToRead() {
		// Its reader stops here. The little that it has is not counted, or many who
		// wait could leave no room for the first of them.
		c.ex.in.narrow, held = true, 0
	}
	m.messages.Set(held / uncountedBytes * uncountedBytes)
	m.parsing.Set(facts + m.parseHeld)
	if m.messages.Held() == 0 && m.parsing.Held() == 0 && !m.waiting && m.parseCost == 0 && state == 0 {
		c.memory = nil
	}
}

// admitNext calls admit if the next message needs that and is not about to be
// dropped, and reports whether it has.
func (c *Client) admitNext() bool {
	ex := &c.ex
	if ex.stage != between && ex.stage != forwarding || ex.req.refusal != nil || ex.ledger.Skipping() {
		return false
	}
	m, ok, _ := ex.in.peek() // the next peek meets the same error
	if !ok || !m.TooLarge || m.Size > ex.in.maxSQL {
		return false
	}
	c.admit(m)
	return true
}

// admit reserves the memory for m, which has begun to arrive. If it cannot, the
// client either waits, or its request has been refused.
func (c *Client) admit(m plan.Message) {
	// A Parse is copied into its statement. A named one is also copied to be shared,
	// and twice on its way to a server under another name.
	cost := m.Size
	if m.Kind == wire.Parse {
		cost += m.Size
		if named := m.Body()[0] != 0; named {
			cost += 3 * m.Size
		}
	}
	if c.req.arrived == 0 {
		c.req.arrived = pipeline.Now() // so that it can be cancelled
	}
	if cost > c.env.Memory.Messages.Limit() {
		c.refuseForMemory(errNeverFits(m.Size))
		return
	}
	claim := &c.claims().messages
	if !c.reserve(claim, max(0, cost-claim.Held())) {
		return
	}
	c.env.Memory.MakeRoom(cost)
	c.ex.in.admit(m.Size, cost)
	c.timer.heard = pipeline.Now()
	if c.ex.stage == between {
		c.req.arrived = 0 // the time that the rest takes to arrive is no time in a queue
	}
}

// reserveParsing reports whether the client has the memory to parse the SQL at
// hand. If not, it now waits for that.
func (c *Client) reserveParsing() bool {
	m := c.memory
	if m == nil || m.parseCost <= m.parseHeld {
		return true
	}
	if !c.reserve(&m.parsing, m.parseCost-m.parseHeld) {
		return false
	}
	m.parseHeld = m.parseCost
	return true
}

// reserve grows one of the client's claims, or else makes the client wait.
func (c *Client) reserve(claim *memory.Claim, bytes int) bool {
	m, t := c.memory, c.ticket()
	wake := func() { c.env.Tasks.Go(func(context.Context) { t.resume() }) }
	if claim.Grow(bytes, c.server != nil, wake) {
		m.waiting, m.due = false, 0
		return true
	}
	if !m.waiting {
		patience := c.env.Config().Front.QueueTimeout
		holds := c.server != nil || m.parsing.Held() > 0 || claim == &m.messages && c.ex.session.Statements.Size() > window
		if holds && (patience == 0 || patience > holderPatience) {
			patience = holderPatience
		}
		m.waiting = true
		if patience > 0 {
			m.due = pipeline.Now() + patience
		}
	}
	c.await(forMemory)
	return false
}

// refuseForMemory fails the request at its next message.
func (c *Client) refuseForMemory(e *wire.Error) { c.refuse(c.recordMemoryRefusal(e)) }

// recordMemoryRefusal counts and logs e, and returns it.
func (c *Client) recordMemoryRefusal(e *wire.Error) *wire.Error {
	c.env.Stats.memoryRefusals.Inc()
	c.warn(e)
	return e
}

// refuseStatement says why the client cannot have one more prepared statement of
// that size, or returns nil. No client may take more than it leaves to the others.
func (c *Client) refuseStatement(size int) *wire.Error {
	if c.ex.session.Statements.Size()+size <= max(alwaysAllowed, c.env.Memory.Statements.Free()) {
		return nil
	}
	return c.recordMemoryRefusal(errStatementMemory)
}

// refuseState says why the client's session cannot grow by st, or returns nil.
func (c *Client) refuseState(st *classify.Statement) *wire.Error {
	grows := st.Kind == classify.Listen || st.Kind == classify.Savepoint || st.Kind != classify.Reset && len(st.Effects.Settings)+len(st.SetConfigs) > 0
	if !grows || c.memory == nil || c.memory.session <= max(alwaysAllowed, c.env.Memory.Statements.Free()) {
		return nil
	}
	return c.recordMemoryRefusal(errStateMemory)
}

// allowParse reports whether the client has the memory for the statement that m prepares. If not, it fails m.
func (c *Client) allowParse(m plan.Message) bool {
	if body := m.Body(); len(body) == 0 || body[0] == 0 {
		return true
	}
	e := c.refuseStatement(m.Size)
	if e != nil {
		c.ex.fail(m, e)
	}
	return e == nil
}
