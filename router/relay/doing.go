package relay

import (
	"cmp"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/cluster"
)

// A State is what a client is doing, as operators see it.
type State string

// The states.
const (
	Idle          State = "idle"
	InTransaction State = "idle in transaction"
	Aborted       State = "idle in transaction (aborted)"
	Waiting       State = "waiting" // for something of ours
	Running       State = "running"
	Blocked       State = "blocked" // running, and waiting for a lock; only its node can tell
)

// A Doing describes what a client is doing.
type Doing struct {
	ClientReport
	State       State
	WaitingFor  string        // with Waiting
	For         time.Duration // how long it has been in that state, or else running
	Transaction time.Duration // how long ago that began, or 0
	Holding     time.Duration // how long it has had its server connection, or 0
	Shape       string        // of its present or last statement
	On          *cluster.Node // that it runs on or queues for, or nil

	// These are left to the caller.
	BlockedBy []Blocker
	Blocks    int // how many clients wait for it, directly or not
}

// A Blocker is a server process that holds a lock, or is ahead in the queue for one.
type Blocker struct {
	Backend uint32
	Client  uint64 // the ID of the client that has it, or 0 if that is none of ours
}

var waitNames = map[wait]string{
	forWorker: "a worker", forParser: "a worker", forMemory: "memory", forCatalog: "the catalog", forReplay: "a replica to catch up",
	forPrimary: "a node", forResume: "RESUME", forPool: "the pool", forPin: "max_pinned", forVacancy: "a database to be vacated",
	forHandOver: "a hand-over", forFeed: "the listening connection", forProbe: "a node",
}

// HasServer reports whether the client holds a server connection now. It is far cheaper than Doing.
func (c *Client) HasServer() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.server != nil
}

// Doing describes the client.
func (c *Client) Doing() Doing {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, status := pipeline.Now(), c.ex.session.Status
	d := Doing{ClientReport: c.reportLocked(), State: Idle, For: now - cmp.Or(c.shown.ended, c.connected), Shape: c.shownShape()}
	switch name := waitNames[c.wait]; {
	case c.req.arrived != 0 && name != "":
		d.State, d.WaitingFor, d.For = Waiting, name, now-c.req.arrived
	case c.req.arrived != 0:
		d.State, d.For = Running, now-cmp.Or(c.req.started, c.req.arrived)
	case status == wire.InTransaction:
		d.State = InTransaction
	case status == wire.Failed:
		d.State = Aborted
	}
	if d.State != Idle {
		d.Transaction = now - c.shown.blockFrom
	}
	if s := c.server; s != nil {
		d.On, d.Holding = s.pool.node.Node, max(1, now-time.Duration(s.usedAt.Load()))
	} else if p := c.req.pool; p != nil && (c.wait == forPool || c.wait == forBatch) {
		d.On, d.Node = p.node.Node, p.node.Config().Name
	}
	return d
}

// shownShape returns the client's present or last statement without its values. It parses nothing.
func (c *Client) shownShape() string {
	if q := c.ex.req.shape; q != nil {
		return q.Shown()
	}
	text, dialect := c.shown.text, c.ex.session.Dialect
	if q := c.env.Classifier.Cached(text, dialect); q != nil {
		return q.Shown()
	}
	return classify.ShowUnparsed(text, dialect)
}
