package relay

import (
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/classify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// This file has how a client gets a server from a pool, and gives it back.

// borrow takes a server from p, or else a place in its queue.
func (c *Client) borrow(p *pool, reason classify.Reason) {
	c.req.reason, c.req.pool, c.req.outsideBlock = reason, p, false
	if s := c.takeHeld(p); s != nil {
		c.use(s)
		return
	}
	// Behind a deferred BEGIN, preparing needs no transaction. It must not keep the
	// server, or it could not go ahead of others. A read goes without one only on a replica,
	// where DDL cannot turn it into a write.
	state, preparesOnly := &c.ex.session, c.req.plan.PreparesOnly
	block := &state.Transaction
	c.req.outsideBlock = preparesOnly && state.Status == wire.InTransaction && block.Deferred && !block.Sets && block.Isolation == classify.ReadCommitted ||
		c.req.plan.Outside && p.node.Role() == topology.Replica
	t, class := c.ticket(), backend.Ordinary
	if t.batch = c.batchKey(); t.batch.query != nil {
		class = p.classOf(t.batch.query)
	} else if preparesOnly && (c.req.outsideBlock || state.Status == wire.Idle && c.group.rules().PoolMode != conf.PoolSession) {
		class = backend.Brief
	}
	switch s, ok := p.Borrow(t, class, c.fit); {
	case !ok:
		c.await(forPool)
		p.watchLanes()
	case class == backend.Quick && s.prefersBatch(&t.batch) && s.takesBatch(&t.batch):
		p.PutBack(s, t) // a batch cannot begin while a client is locked
		c.await(forPool)
		c.freed = append(c.freed, s)
	default:
		c.accept(s)
	}
}

// fit says how little an idle server would have to be prepared for the client.
func (c *Client) fit(idle *server) int {
	s, own := &idle.state, &c.ex.session
	switch same := s.settings.Equal(own.Settings); {
	case !c.suitedBy(idle):
	case s.lastClient == c.id && same, own.Sequences != 0 && s.sequences == own.Sequences:
		return backend.Perfect
	case same && s.sequences == 0 && s.leftovers == 0 && !s.readOnly:
		return 3
	case same:
		return 2
	case s.settings == session.NoSettings:
		return 1
	}
	return 0
}

// suitedBy reports false if the client needs what only a new connection can do.
func (c *Client) suitedBy(s *server) bool {
	state, own := &s.state, &c.ex.session
	return state.compiled.Suits(own, c.id) &&
		(!state.compiled.TempBuffers || !c.req.plan.SetsTempBuffers && !own.ChangesTempBuffers(state.settings, s.leftoversFor(c.id)))
}

// accept takes a server that the pool has lent. If things have changed on its way
// here, the client passes it on, and its next step places the request again.
func (c *Client) accept(s *server) {
	defer c.contain()
	switch {
	case !s.keepsRole() || s.expired(c.req.arrived) || !c.mayRunOn(s) || !c.followDefaults(s):
		c.freed = append(c.freed, s)
	case !s.state.unrestricted && !c.group.catalog.Holds(c.req.plan.Proof): // it may be a write by now
		c.freed, c.req.attempts.primary = append(c.freed, s), classify.Retried
	case !c.suitedBy(s),
		s.state.loginTrigger && session.ReplayResets(s.state.settings, c.ex.session.Settings, s.leftoversFor(c.id)):
		s.Retire()
	case s.owner.takeFor(c):
		c.use(s)
	}
}

// mayRunOn reports whether s is still fresh enough for the request.
func (c *Client) mayRunOn(s *server) bool {
	if s.state.unrestricted {
		return !c.req.outsideBlock || c.req.plan.PreparesOnly
	}
	return (c.req.reason == classify.Read || diverts(c.req.reason)) && s.pool.node.Fresh(c.req.need)
}

// use begins to prepare a server that has just become the client's.
func (c *Client) use(s *server) {
	c.server = s
	c.ex.attach(&s.state)
	c.ex.stage = preparing
	c.countAssignment(s, pipeline.Now())
	if c.group.rules().PoolMode == conf.PoolSession {
		c.setPins(session.PinSession)
	}
	corrections, left := c.group.catalog.Corrections(), s.leftoversFor(c.id)
	if left&session.LeftAnything != 0 {
		s.state.corrections = corrections
	}
	if own := c.ex.session.Settings; own.HasRole() && (!s.state.settings.HasRole() || session.ReplayResets(s.state.settings, own, left)) {
		s.state.rolePeriod = c.group.Cluster.rolePeriod()
	}
	if c.ex.replaySettings(left, c.req.whole && !c.req.attempts.careful && c.ex.session.Status != wire.Failed) {
		c.env.Stats.replays.Inc()
	}
}

// prepare takes the step for a server that has answered all that it was sent so
// far. It starts the request, once the server looks like the client's own.
func (c *Client) prepare() {
	ex := &c.ex
	switch {
	case ex.req.interrupted != nil:
		c.dropServer()
		c.reject(ex.req.interrupted)
		return
	case ex.server.result.err != nil:
		c.replayFailed(ex.server.result.err)
		return
	}
	ex.server.settings = ex.session.Settings
	if ex.replayFailure() {
		return
	}
	ex.closeOthersAliases(c.id)
	if c.req.plan.MayUseSequences && !c.req.outsideBlock || ex.session.Pins != 0 {
		ex.discardOthersSequences()
	}
	ex.sendPreamble()
	ex.req.preamble.holdsRequest = c.req.whole
	if ex.session.Status == wire.InTransaction && !c.req.outsideBlock {
		ex.replayJournal(c.req.plan.QueriesFirst)
	}
	c.start(c.req.plan.Repeatable && ex.session.Pins == 0)
}

// replayFailed tries another server, since the cause may lie with this one or
// with a replica's lag. If the primary refuses twice, the session cannot go on.
func (c *Client) replayFailed(e *wire.Error) {
	unrestricted := c.ex.server.unrestricted
	c.dropServer()
	c.ex.stage = between
	if !unrestricted {
		c.req.attempts.primary = classify.Retried
		return
	}
	c.req.attempts.failed++
	if c.req.attempts.failed > 1 {
		c.close(errNotRestored(e))
	}
}

// preambleFailed gives up a server that has refused what went ahead of the request.
func (c *Client) preambleFailed(e restoreError) {
	interrupted := c.ex.req.interrupted
	c.dropServer()
	if !e.skipped || c.closed || c.req.attempts.careful && interrupted == nil {
		c.close(errNotRestored(e.cause))
		return
	}
	c.stopWaiting()
	c.setPins(0) // in session mode, the session has yet to start
	c.rewind()
	c.req.attempts.careful = true
	if interrupted != nil {
		c.reject(interrupted)
	}
}

// startOnOwnServer starts a request of a client that has kept an unrestricted server.
// That can run anything, so the request needs no plan.
func (c *Client) startOnOwnServer() {
	if c.ex.session.Status == wire.Idle {
		if c.turn.reason = classify.Pinned; c.streak.turns > 0 {
			c.turn.reason = c.streak.reason
		}
		if c.ex.server.primary {
			c.env.Stats.toPrimary[c.turn.reason].Inc()
		} else {
			c.turn.reason = classify.Read
			c.env.Stats.toReplica.Inc()
		}
		c.ex.discardOthersSequences()
		c.ex.sendPreamble()
	}
	c.start(false)
}

// start begins to forward the request. repeatable says that running it twice does no harm.
func (c *Client) start(repeatable bool) {
	if c.req.started == 0 {
		c.req.started = pipeline.Now()
	}
	r := retryIfRefused
	switch s := &c.ex.session; {
	case !repeatable || c.req.attempts.failed > 0 || s.Turn.Wrote || !s.Movable(c.req.plan.ReplacesPortal):
		r = retryNever
	case c.ex.server.primary && c.req.plan.RunsUserCode: // only a replica is unable to write
		r = retryNever
	case c.ex.server.unrestricted:
		r = retryIfLost
	case c.req.plan.ChangesSettings && c.group.Cluster.Primary() != nil: // the replica may lack what the value names
		r = retryIfFailed
	}
	c.ex.start(r, c.req.outsideBlock)
	if !c.req.outsideBlock {
		c.ex.session.Transaction.EachRead = c.req.plan.EachRead && !c.ex.server.primary
	}
	c.ex.evictStatements()
	if (c.req.plan.ReadsData || c.ex.server.unrestricted) && !c.req.outsideBlock && !c.req.plan.EachRead && c.server.lacksDDL() {
		c.ex.expectAnything()
	}
}

// freeServer returns the client's server to its pool, or closes it if in doubt.
func (c *Client) freeServer() {
	if !c.ex.serverReusable() || c.server.cancels > 0 {
		c.dropServer()
		return
	}
	c.server.flush()
	c.giveBack(c.detachServer())
}

// giveBack ends the client's ownership of a server that owes nothing.
func (c *Client) giveBack(s *server) {
	s.owner.release()
	c.freed = append(c.freed, s)
}

// dropServer closes the client's server, if it has one.
func (c *Client) dropServer() {
	if c.server != nil {
		c.detachServer().drop()
	}
}

func (c *Client) detachServer() *server {
	s := c.server
	c.server = nil
	c.endChanges(true)
	c.ex.detach()
	return s
}
