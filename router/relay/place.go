package relay

import (
	"math/rand/v2"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/classify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

const primary = topology.Primary

// place finds a planned request its server, or something to wait for.
func (c *Client) place() bool {
	if c.server != nil {
		return c.stayOrMove()
	}
	if c.txn.loss != nil {
		c.reportLoss()
		return true
	}
	if c.group.retired.Load() {
		c.close(ErrReconfigured) // its pools lead to where the database used to be
		return true
	}
	primaryPool := c.group.poolOn(c.group.Cluster.Primary())
	reason := c.req.plan.reason
	if reason == classify.Read {
		reason = c.req.attempts.primary
	}
	if c.answerLocally(primaryPool, reason) {
		return true
	}
	if c.group.Paused.Load() && c.dismissal != nil {
		c.close(c.dismissal) // no server has seen its turn, and nobody may be left to resume it
		return true
	}
	if c.group.Paused.Load() {
		return !c.parkFor(forResume, c.group.Paused.Load)
	}
	if c.req.wasPaused {
		c.req.wasPaused, c.req.arrived = false, pipeline.Now()
	}
	if reason == classify.Read {
		var p *pool
		if p, reason = c.pickReplica(); p != nil {
			return c.borrow(p, classify.Read)
		}
		if reason == classify.Stale && c.awaitReplay(c.group.Cluster.AwaitFresh) {
			return false
		}
	}
	if primaryPool == nil {
		if reason == classify.UnknownName { // the look-up may have failed with the primary
			c.req.planned, c.req.lookedUp = false, false
		}
		return !c.parkFor(forPrimary, func() bool { return c.group.Cluster.Primary() == nil })
	}
	return c.borrow(primaryPool, reason)
}

func (c *Client) parkFor(w wait, cause func() bool) bool {
	if !c.group.Cluster.park(c.ticket(), cause) {
		return false
	}
	c.await(w)
	c.req.wasPaused = w == forResume
	return true
}

// pickReplica chooses by weight among the replicas with a connection to spare,
// and by load for its weight when all are busy. Without one, it says why.
func (c *Client) pickReplica() (*pool, classify.Reason) {
	var free, busy *pool
	var freeWeight, busyLoad int
	reason := classify.NoReplica
	for _, p := range c.group.pools() {
		weight := p.node.Config().Weight
		if !p.node.TakesReads() || p.node == c.req.attempts.avoid || p.avoided() {
			continue
		}
		if !p.node.Fresh(c.req.plan.need) {
			reason = classify.Stale
			continue
		}
		if load := p.Load(); load < c.group.rules().PoolSize {
			if freeWeight += weight; rand.IntN(freeWeight) < weight {
				free = p
			}
		} else if busy == nil || load*busy.node.Config().Weight < busyLoad*weight {
			busy, busyLoad = p, load
		}
	}
	if free != nil {
		return free, classify.Read
	}
	return busy, reason
}

// awaitReplay waits a moment for a replica to catch up, unless the
// request has done so already or that is pointless.
func (c *Client) awaitReplay(await func(topology.Mark, topology.Waiter, uint64) time.Duration) bool {
	if c.req.patience != 0 {
		return false
	}
	patience := await(c.req.plan.need, c, c.epoch.Load())
	if patience == 0 {
		return false
	}
	c.req.patience = pipeline.Now() + patience
	c.await(forReplay)
	return true
}

func (c *Client) borrow(p *pool, reason classify.Reason) bool {
	c.req.reason, c.req.queued = reason, p
	if s := c.takeHeld(p); s != nil {
		c.req.outside = false
		c.use(s)
		return true
	}
	// Behind a deferred BEGIN, preparing needs no transaction and must not keep
	// the server, or it could not count as brief.
	c.req.outside = c.req.plan.brief && c.status == wire.InTransaction && c.txn.deferred && c.txn.isolation == classify.ReadCommitted
	t, class := c.ticket(), backend.Ordinary
	if c.req.plan.read.query != nil && !c.req.attempts.alone {
		t.seat, class = c.req.plan.read, backend.Quick
	} else if c.req.outside || c.req.plan.brief && c.status == wire.Idle && c.group.rules().PoolMode != conf.PoolSession {
		class = backend.Brief
	}
	s, ok := p.Borrow(t, class, func(s *server) int { return s.fit(c) })
	if !ok {
		c.await(forPool)
		return false
	}
	c.attach(s)
	return true
}

// attach takes a server from the pool. If things have changed on its way here,
// the request is placed again.
func (c *Client) attach(s *server) {
	defer c.contain()
	switch {
	case !s.current() || s.expired(c.req.arrived) || !c.suits(s):
		c.freed = append(c.freed, s)
	case s.owner.CompareAndSwap(nil, c):
		c.use(s)
	}
}

// suits reports whether the request may still run on s.
func (c *Client) suits(s *server) bool {
	return s.role == primary || c.req.reason == classify.Read && s.pool.node.Fresh(c.req.plan.need)
}

// use starts the request on a server that has just become the client's.
func (c *Client) use(s *server) {
	c.server = s
	c.ledger.Reset()
	c.stage = preparing
	s.pool.node.turns.Inc()
	c.countAssignment(s, pipeline.Now())
	if c.group.rules().PoolMode == conf.PoolSession {
		c.setPins(pinSession)
	}
	if !s.settings.Equal(c.settings) {
		c.env.Stats.replays.Inc()
		c.ask(session.ReplaySQL(s.settings, c.settings))
	} else if c.status == wire.Failed {
		c.resumeFailed()
	}
}

// prepare goes on once the server has the client's settings. The request is
// never sent before: it could run with another client's rights.
func (c *Client) prepare() bool {
	s := c.server
	switch failure := c.req.failure; {
	case c.req.cancelled:
		c.dropServer()
		c.reject(errCancelled)
		return true
	case failure != nil:
		c.replayFailed(failure)
		return true
	case !s.settings.Equal(c.settings):
		if s.settings = c.settings; c.status == wire.Failed {
			c.resumeFailed()
			return true
		}
	}
	if s.lastClient != c.id {
		s.lastClient = c.id
		c.closeAliases()
	}
	c.claimSequences()
	if c.status == wire.InTransaction && !c.req.outside {
		c.replayJournal()
	}
	c.start(c.req.plan.pure && c.req.whole && c.pins == 0)
	return true
}

// replayFailed tries another server, since the cause may lie with this one or
// with a replica's lag. If the primary refuses twice, the session cannot go on.
func (c *Client) replayFailed(e *wire.Error) {
	onPrimary := c.server.role == primary
	c.dropServer()
	c.stage, c.req.failure = between, nil
	if !onPrimary {
		c.req.attempts.primary = classify.Retried
	} else if c.req.attempts.failed++; c.req.attempts.failed > 1 {
		c.close(errNotRestored(e))
	}
}

// startOnOwnServer starts a request of a client that has the primary already.
func (c *Client) startOnOwnServer() {
	if c.status == wire.Idle {
		c.turn.reason = classify.Pinned
		c.env.Stats.routed(primary, classify.Pinned)
		c.claimSequences()
	}
	c.start(false)
}

func (c *Client) start(repeatable bool) {
	if c.stage = forwarding; c.req.started == 0 {
		c.req.started = pipeline.Now()
	}
	c.req.serial = c.server.prepared.nextSerial()
	c.req.saved = c.txn
	c.req.repeatable = repeatable && c.req.attempts.failed == 0 && !c.turn.wrote && c.txn.movable(c.status, c.req.plan.rebinds)
	c.req.inBlock = c.status != wire.Idle
	c.evictStatements()
	c.dropEarlyNotifications()
}

// stayOrMove places a request of a transaction that is open on a replica.
func (c *Client) stayOrMove() bool {
	p, n := &c.req.plan, c.server.pool.node
	movable := c.txn.movable(c.status, p.rebinds)
	stale := p.need != 0 && (!c.txn.snapshot && c.status != wire.Failed || p.straddles) && !n.Fresh(p.need)
	switch {
	case p.reason != classify.Read && movable:
		c.move(p.reason)
	case p.straddles && p.endsFirst && len(c.turn.touched) == 0 && len(c.turn.described) == 0:
		// Any read-only transaction will do for it to end.
		c.txn = transaction{mode: c.txn.mode}
		c.txn.record("BEGIN READ ONLY", nil, noValues)
		c.move(p.reason)
	case !stale:
		c.start(p.pure && c.req.whole) // admit refuses what a replica must not run
	case c.awaitReplay(n.AwaitFresh):
		return false
	case movable:
		c.move(classify.Read)
	case !c.server.current():
		c.abort(errReplicaBehind)
	default: // until the queue timeout
		const retry = 20 * time.Millisecond
		n.AwaitFresh(p.need, c, c.epoch.Load())
		c.req.patience = pipeline.Now() + retry
		c.await(forReplay)
		return false
	}
	return true
}

// move gives up the transaction's replica. Its journal begins it again on the
// next server, which must be the primary unless reason is Read.
func (c *Client) move(reason classify.Reason) {
	c.req.attempts.primary = reason
	c.stage = moving
	if c.ledger.Status() != wire.Idle {
		c.env.Stats.moves.Inc()
		c.ask("ROLLBACK")
	}
}

func (c *Client) moved() bool {
	c.freeServer()
	c.stage, c.req.failure = between, nil
	c.txn.portal = false
	return true
}

// freeServer returns the server to its pool, or closes it if in doubt.
func (c *Client) freeServer() {
	s := c.server
	if !c.ledger.Reusable() || s.cancels > 0 || s.doubted || s.fatal != nil {
		c.dropServer()
		return
	}
	s.flush()
	c.server = nil
	c.giveBack(s)
}

func (c *Client) giveBack(s *server) {
	s.owner.Store(nil)
	c.freed = append(c.freed, s)
}

// dropServer closes the client's server, if it has one.
func (c *Client) dropServer() {
	if c.server != nil {
		c.server.drop()
		c.forgetServer()
	}
}

func (c *Client) forgetServer() {
	c.server, c.paused = nil, false
	c.ledger.Reset()
}
