package relay

import (
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
	"pgtandem/router/topology"
)

// unsyncedPatience is how long messages wait for their Sync or Flush, before
// they go to the primary without.
const unsyncedPatience = time.Second

// A placement is how a request gets to a server. What happens to it there is in
// the exchange's request.
type placement struct {
	arrived time.Duration // 0 while there is no request
	started time.Duration // when it got its server
	extent                // when it was measured

	plan     plan.Plan
	need     topology.Mark // the writes that a replica must have for it
	pool     *pool         // that it last asked for a server
	attempts attempts

	replayDue time.Duration // when to stop waiting for a replica; 0 if it has not begun to
	vacating  *vacating     // nil unless its statement needs a database to have no connections

	// sharesNeed is how many bytes had arrived behind it when need was taken, which serves their requests too.
	sharesNeed int32
	progress
	reason    classify.Reason // why it runs where it does
	wasPaused bool            // by PAUSE, so its time in the queue starts over
	// outsideBlock means that it runs outside its transaction, which no server has open.
	outsideBlock bool
	lookedUp     bool // the catalog has been asked about the statements at hand
	subscribed   bool // and the feed about their channels
}

// progress is how far the planning of a request has come.
type progress uint8

const (
	arriving progress = iota
	measured          // enough of it has arrived
	planned
)

// attempts is what went wrong with a request on other servers.
type attempts struct {
	failed  uint8
	avoid   *node
	single  bool            // it is not to be batched
	primary classify.Reason // why only the primary is left, unless Read
	careful bool            // a preamble has failed, so its next server must confirm the settings first
	// replanned means that a server had other defaults than it was planned with.
	replanned bool
}

// next returns the client's next message, if enough of it is there. It closes a
// client that has sent its last.
func (c *Client) next() (m plan.Message, ok bool) {
	m, ok, err := c.ex.in.peek()
	if err != nil || ok && m.Kind == wire.Terminate || !ok && c.gone {
		c.close(err)
		return m, false
	}
	return m, ok
}

// nextRequest takes the step for a request that has yet to start on a server.
func (c *Client) nextRequest() bool {
	ex := &c.ex
	if c.leaving != staying && c.leave() {
		return true
	}
	if c.dismissal != nil && ex.session.Status == wire.Idle && c.req.arrived == 0 {
		c.close(c.dismissal)
		return true
	}
	m, ok := c.next()
	switch {
	case !ok:
		return c.closed
	case m.IsCopy(), m.Kind == wire.Flush: // left over from a failed COPY, or with nothing to flush
		ex.discard(m)
		return true
	case c.conn.Backlog() > pipeline.MaxBacklog:
		return false
	}
	if c.req.arrived == 0 {
		if c.req.arrived = pipeline.Now(); ex.session.Status == wire.Idle {
			c.streak.turnArrived(c.req.arrived)
			c.shown.blockFrom = c.req.arrived
		}
		c.shown.began = c.req.arrived
		c.show(m)
	}
	switch s := c.server; {
	case s != nil && ex.session.Status == wire.Idle && !s.keepsRole():
		c.close(errStateLost(errRolledBack)) // pinned to a node that has left the configuration
	case c.asksForNodes(m):
		c.showNodes(m)
	case s != nil && s.state.unrestricted:
		c.startOnOwnServer()
	case m.Kind == wire.Sync && m.Size > wire.HeaderSize:
		c.reject(errMalformed)
	case m.Kind == wire.Sync:
		ex.discard(m)
		c.ready(ex.session.Status)
	case m.TooLarge && s == nil:
		c.reject(errTooLarge(m.Size, ex.limits))
	case c.req.progress == arriving:
		return c.measure()
	case c.req.progress == measured, s != nil && !c.group.catalog.Holds(c.req.plan.Proof):
		if c.plan() {
			c.place()
		}
	default:
		c.place()
	}
	return true
}

// measure reports whether enough of the request has arrived to plan it. If it
// begins a turn, a worker does that.
func (c *Client) measure() bool {
	in := &c.ex.in
	c.req.extent = in.measure()
	unread := len(in.unread())
	if !c.req.stops && unread < in.window() && !c.gone && (c.req.size < unread || pipeline.Now()-c.timer.heard < unsyncedPatience) {
		return false
	}
	c.req.progress = measured
	if c.server == nil {
		c.await(forWorker)
	}
	return true
}

// plan plans the request. It reports false if the client has to wait for a parser
// or for the catalog first.
func (c *Client) plan() bool {
	var few [6]plan.Message
	messages := c.ex.in.appendMessages(few[:0], c.req.extent)
	if c.classifyOrWait(messages...) {
		return false
	}
	level := c.consistency()
	p, unknown := plan.Make(messages, c.forPlan(level), c.group.catalog)
	if c.awaitCatalog(unknown) {
		return false
	}
	c.req.plan, c.req.progress = p, planned
	c.req.need, c.req.sharesNeed = c.requiredWrites(&c.req.plan, level), 0
	if p.EachRead {
		c.req.need = max(c.req.need, c.turn.seen)
	}
	if p.NeedsFresh {
		c.req.sharesNeed = int32(min(len(c.ex.in.unread())-c.req.size, maxOverlapBytes))
	}
	return true
}

func (c *Client) forPlan(level conf.Consistency) plan.Client {
	return plan.Client{
		Session: &c.ex.session, User: c.group.Account.User, Rules: c.group.rules(), Application: c.application(),
		Outpaced: c.outpaced(level), NoReplicas: !c.hasReplica(),
	}
}

// awaitCatalog has the catalog look up the names in statements, and reports
// whether the client now waits for that. The next call never waits, so that a
// look-up that fails leaves the cautious verdicts in force.
func (c *Client) awaitCatalog(unknown []catalog.Question) (waiting bool) {
	c.req.lookedUp = len(unknown) > 0 && !c.req.lookedUp
	if c.req.lookedUp && !c.group.catalog.Learn(unknown, c.await(forCatalog).resume) {
		c.stopWaiting()
		c.req.lookedUp = false
	}
	return c.req.lookedUp
}

// ready ends the request with a ReadyForQuery.
func (c *Client) ready(status byte) {
	c.countRequest(status)
	c.endChanges(status == wire.Idle)
	c.ex.ready(status)
	if status == wire.Idle && c.ex.session.Channels.Queued() > 0 {
		c.holdBackReady()
	}
	if status == wire.Idle {
		c.leavePinPlace()
	}
	c.req, c.shown.ended = placement{}, pipeline.Now()
	c.timer.endRequest()
	c.flush() // or the next request could hold it back
}

// reject answers a request that no server has seen with an error.
func (c *Client) reject(e *wire.Error) {
	if c.ex.reject(e) {
		c.ready(c.ex.session.Status)
	}
}

// discard takes the step for a request that has been refused.
func (c *Client) discard() bool {
	m, ok := c.next()
	if ok && c.ex.discard(m) {
		c.ready(c.ex.session.Status)
	}
	return ok || c.closed
}

// rewind takes back a request whose retry is possible. It will be planned again.
func (c *Client) rewind() {
	c.env.Stats.retries.Inc()
	progress := measured
	if c.ex.req.overlap.count > 0 { // it may be a later request by now
		progress = arriving
	}
	c.ex.rewind()
	c.req = placement{arrived: pipeline.Now(), progress: progress, extent: c.req.extent, attempts: c.req.attempts}
	c.timer.endRequest()
}
