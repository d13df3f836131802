package relay

import (
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// place chooses the node for a planned request, or something to wait for.
func (c *Client) place() {
	g := c.group
	switch {
	case c.server != nil:
		c.stayOrMove()
		return
	case c.ex.session.Transaction.Loss != nil:
		c.reportLoss()
		return
	case g.Retired():
		c.close(g.retirement()) // its pools lead to where the database or the role used to be
		return
	case g.readOnly():
		c.placeReadOnly()
		return
	}
	primary, reason := g.poolOn(g.Cluster.Primary()), c.req.plan.Reason
	if reason == classify.Read {
		reason = c.req.attempts.primary
	}
	if c.answerLocally(primary, reason) || c.awaitPermission() {
		return
	}
	if reason == classify.Read {
		c.keepOrder()
		var replica *pool
		if replica, reason = c.pickReplica(); replica != nil {
			c.borrow(replica, classify.Read)
			return
		}
		awaitFresh := g.Cluster.AwaitFresh
		if c.turn.replica != nil {
			awaitFresh = c.turn.replica.node.AwaitFresh
		}
		if reason == classify.Stale && c.awaitReplay(awaitFresh) {
			return
		}
	}
	if primary != nil {
		c.borrow(primary, reason)
		if c.wait == forPool && diverts(reason) {
			g.Cluster.noteDiverted(c.ticket())
		}
		return
	}
	if reason == classify.UnknownName { // the look-up may have failed with the primary
		c.req.progress = measured
	}
	c.park(forPrimary, func() bool { return g.Cluster.Primary() == nil })
}

// awaitPermission reports whether the request has to wait, whichever node is to run it.
func (c *Client) awaitPermission() bool {
	return c.awaitResume() || c.req.plan.MayPin && c.group.rules().PoolMode != conf.PoolSession && c.awaitPinPlace()
}

// awaitResume reports whether an operator's PAUSE keeps the request from being placed.
func (c *Client) awaitResume() bool {
	switch paused := c.group.Paused.Load(); {
	case paused && c.dismissal != nil:
		c.close(c.dismissal) // no server has seen its turn, and nobody may be left to resume it
	case paused:
		c.req.wasPaused = true
		c.park(forResume, c.group.Paused.Load)
	default:
		if c.req.wasPaused {
			c.req.wasPaused, c.req.arrived = false, pipeline.Now()
		}
		return false
	}
	return true
}

// park waits with the cluster, unless the cause has passed already.
func (c *Client) park(w wait, cause func() bool) {
	if c.group.Cluster.park(c.ticket(), cause) {
		c.await(w)
	}
}

// awaitReplay waits a moment for a replica to catch up, and reports whether it
// does. It does not if the request has done so already, or if that is pointless.
func (c *Client) awaitReplay(awaitFresh func(topology.Mark, topology.Waiter, uint64) time.Duration) bool {
	if c.req.replayDue != 0 {
		return false
	}
	patience := awaitFresh(c.req.need, c, c.waitID.Load())
	if patience == 0 {
		return false
	}
	c.req.replayDue = pipeline.Now() + patience
	c.await(forReplay)
	return true
}

// stayOrMove places a request of a transaction that is open on a replica.
func (c *Client) stayOrMove() {
	p, s, n := &c.req.plan, &c.ex.session, c.server.pool.node
	movable := s.Movable(p.ReplacesPortal)
	takesSnapshot := !s.Transaction.Snapshot && s.Status != wire.Failed || p.Continues
	switch {
	case p.Reason != classify.Read && movable:
		c.move(p.Reason)
	case p.Continues && p.EndsFirst && !s.Turn.ChangedSettings() && len(s.Turn.Prepared()) == 0:
		// It begins by ending the transaction, for which any read-only one will do.
		s.Transaction = session.Transaction{Mode: s.Transaction.Mode}
		s.Transaction.Record("BEGIN READ ONLY", nil, wire.NoValues)
		c.move(p.Reason)
	case c.req.need == 0 || !takesSnapshot || n.Fresh(c.req.need):
		c.start(p.Repeatable) // allow refuses what a replica must not run
	case c.awaitReplay(n.AwaitFresh):
	case movable:
		c.move(classify.Read)
	case !c.server.keepsRole():
		c.abort(errReplicaBehind)
	default: // it goes on waiting until the queue timeout
		const lookAgain = 20 * time.Millisecond
		n.AwaitFresh(c.req.need, c, c.waitID.Load())
		c.req.replayDue = pipeline.Now() + lookAgain
		c.await(forReplay)
	}
}

// move gives up the transaction's replica. Its journal begins it again on the
// next server, which must be the primary unless reason is Read.
func (c *Client) move(reason classify.Reason) {
	c.req.attempts.primary = reason
	c.ex.stage = moving
	if c.ex.ledger.Status() != wire.Idle {
		c.env.Stats.moves.Inc()
		c.ex.ask("ROLLBACK")
	}
}

// leaveReplica ends a request whose transaction keeps no server between its reads.
func (c *Client) leaveReplica(status byte) {
	c.ready(status)
	c.ex.stage = moving
	c.ex.ask("ROLLBACK")
}

// moved takes the step that follows the ROLLBACK of move or leaveReplica.
func (c *Client) moved() {
	c.leaveBlock()
	c.ex.stage = between
}

// leaveBlock frees a server in the middle of the client's turn.
func (c *Client) leaveBlock() {
	ex, t := &c.ex, &c.ex.session.Transaction
	if !c.group.catalog.Holds(ex.proof) {
		ex.server.leftovers |= session.LeftAnything // a rollback does not undo everything
	}
	c.freeServer()
	if t.Portal = false; t.EachRead {
		ex.proof, t.Deferred = catalog.Proof{}, true
	}
}
