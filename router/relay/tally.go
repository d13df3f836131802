package relay

import (
	"cmp"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// Totals count a database's work since the start. A query is a request that has run, on a
// server or here, and a transaction is a turn that has had a server.
type Totals struct {
	Transactions, Queries, Assignments   uint64 // an assignment lends a server connection
	Received, Sent                       uint64 // bytes from and to clients
	TransactionTime, QueryTime, WaitTime time.Duration
	ClientParses, ServerParses, Binds    uint64 // of named statements
}

// A Tally is Totals as they are being counted.
type Tally struct {
	transactions, queries, assignments, received, sent, clientParses, serverParses, binds atomic.Uint64
	transactionTime, queryTime, waitTime                                                  atomic.Int64
}

// Totals returns the counts so far.
func (t *Tally) Totals() Totals {
	return Totals{
		Transactions: t.transactions.Load(), Queries: t.queries.Load(), Assignments: t.assignments.Load(),
		Received: t.received.Load(), Sent: t.sent.Load(),
		TransactionTime: time.Duration(t.transactionTime.Load()), QueryTime: time.Duration(t.queryTime.Load()), WaitTime: time.Duration(t.waitTime.Load()),
		ClientParses: t.clientParses.Load(), ServerParses: t.serverParses.Load(), Binds: t.binds.Load(),
	}
}

// A turnRecord is what a client counts of its present turn.
type turnRecord struct {
	began time.Duration // when it first got a server; set at the end of that request
	// Each read of a transaction runs on the replica of the one before, or else on one that has all of seen.
	replica *pool
	seen    topology.Mark
	reason  classify.Reason // why it runs where it does
}

// countAssignment records that the request has got s.
func (c *Client) countAssignment(s *server, now time.Duration) {
	c.req.started = now
	if c.turn.reason = classify.Read; s.state.primary {
		c.turn.reason = c.req.reason
	}
	if c.req.plan.EachRead && c.req.plan.ReadsData {
		c.turn.replica = s.pool
	}
	c.countRoute(s)
	s.usedAt.Store(int64(now))
	c.env.Stats.queueWait.Update((now - c.req.arrived).Seconds())
	c.group.tally.assignments.Add(1)
	c.group.tally.waitTime.Add(int64(now - c.req.arrived))
}

// turnBegan returns when the present turn first got a server, or 0.
func (c *Client) turnBegan() time.Duration { return cmp.Or(c.turn.began, c.req.started) }

// countOverlap records a request that joins an overlap. Its time counts for the first.
func (c *Client) countOverlap(shape *classify.Query) {
	c.group.tally.queries.Add(1)
	c.countShape(shape, 0)
	if c.ex.session.Status != wire.Idle {
		return
	}
	c.group.tally.transactions.Add(1)
	c.countRoute(c.server)
}

func (c *Client) countShape(shape *classify.Query, took time.Duration) {
	shape.Usage.Count(took, c.turn.reason)
	switch {
	case !shape.ReadsTables():
	case c.turn.reason == classify.Read:
		c.env.Stats.tableReadsOnReplicas.Inc()
	default:
		c.env.Stats.tableReadsOnPrimary.Inc()
	}
}

func (c *Client) countRoute(s *server) {
	s.pool.node.turns.Inc()
	if s.state.primary {
		c.env.Stats.toPrimary[c.turn.reason].Inc()
	} else {
		c.env.Stats.toReplica.Inc()
	}
}

// countRequest records a request that ends with the given status.
func (c *Client) countRequest(status byte) {
	if c.turn.began = c.turnBegan(); c.turn.began == 0 {
		return
	}
	now, t := pipeline.Now(), c.group.tally
	if c.req.started != 0 {
		t.queries.Add(1)
		t.queryTime.Add(int64(now - c.req.started))
		if shape := c.ex.req.shape; shape != nil {
			c.countShape(shape, now-c.req.started)
		}
		c.logIfSlow(now)
	}
	if status == wire.Idle {
		t.transactions.Add(1)
		t.transactionTime.Add(int64(now - c.turn.began))
		c.env.Stats.turnTime.Update((now - c.turn.began).Seconds())
		c.turn = turnRecord{}
	}
}
