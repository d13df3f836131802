package router

import (
	"context"
	"time"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// watchInterval is how often a client is looked at that has a server, or is in
// the middle of sending.
const watchInterval = time.Second

// Cancel implements pipeline.Handler.
func (c *client) Cancel(ctx context.Context) {
	c.mu.Lock()
	s := c.interrupt(errCancelled)
	c.unlock()
	if s != nil {
		c.cancelOn(ctx, s)
	}
}

// interrupt stops the client's request. If that takes a cancel request, it
// returns the server to call cancelOn with.
func (c *client) interrupt(why *wire.Error) *server {
	defer c.contain()
	if c.closed || c.req.arrived == 0 || c.wait == forProbe {
		return nil
	}
	switch c.stage {
	case between, moving:
		if c.wait != notWaiting || c.stage == moving { // or else it is still arriving
			c.abort(why)
		}
		return nil
	case preparing, forwarding:
		c.req.cancelled = true
		if c.wait != notWaiting {
			c.stopWaiting()
			c.req.failure = why
		}
		if c.server == nil || c.ledger.Owed() == 0 {
			return nil
		}
		c.server.cancels++
		return c.server
	default:
		return nil
	}
}

// abort fails a request that has not been sent.
func (c *client) abort(why *wire.Error) {
	c.stopWaiting()
	if c.stage == moving {
		c.dropServer()
	}
	if c.server == nil {
		c.reject(why)
		return
	}
	c.start(false)
	c.req.failure = why
}

// cancelOn sends a cancel request that was counted in s.cancels. Until it has
// arrived the server is sent nothing, so it can hit no other statement.
func (c *client) cancelOn(ctx context.Context, s *server) {
	arrived := s.cancel(ctx)
	c.mu.Lock()
	if s.cancels--; !arrived {
		s.link.Conn.Hangup() // it could still arrive at any time
		s.doubted = true
	}
	c.unlock()
}

// setAlarm makes sure that watch runs in time. The timer is never stopped or put
// off, so most requests find it set already, by an earlier one.
func (c *client) setAlarm() {
	if at, e := c.deadline(); e != nil {
		c.ringBy(at)
	}
	var at time.Duration
	limits := &c.router.config().Front
	switch {
	case c.wait == forReplay:
		at = c.req.patience
	case c.req.noticeDue != 0:
		at = c.req.noticeDue
	case c.held != nil:
		at = clock() + holdPatience/2
	case c.queued() && c.wait != forPrimary:
		if at = c.req.arrived + limits.QueueTimeout; limits.QueueTimeout == 0 {
			return
		}
	case c.wait == forPrimary && limits.QueueTimeout > 0:
		at = min(c.req.arrived+limits.QueueTimeout, clock()+watchInterval)
	case c.server != nil && c.stage != between, // the router's sweep watches it
		c.wait == forBatch, c.wait == forResume, c.passing == 0 && len(c.in.unread()) == 0:
		return
	default:
		at = clock() + watchInterval
	}
	c.ringBy(at)
}

func (c *client) ringBy(at time.Duration) {
	if c.alarm != 0 && c.alarm <= at {
		return
	}
	if c.alarm = at; c.timer == nil {
		c.timer = time.AfterFunc(at-clock(), c.ring)
	} else {
		c.timer.Reset(at - clock())
	}
}

// queued reports whether the request is waiting to get a server.
func (c *client) queued() bool {
	return c.stage == between && c.wait != notWaiting && c.wait != forProbe && c.wait != forBatch && c.wait != forResume
}

func (c *client) ring() {
	c.mu.Lock()
	c.alarm = 0
	c.watch()
	c.unlock()
}

// watch enforces the client's deadlines.
func (c *client) watch() {
	defer c.contain()
	now, limits := clock(), &c.router.config().Front
	c.checkHeld(now)
	c.checkDeadline(now)
	if c.req.noticeDue != 0 && now >= c.req.noticeDue {
		c.req.noticeDue, c.req.repeatable = 0, c.req.repeatable && c.req.refused
	}
	switch {
	case c.closed:
		c.stopAbandonedWork()
	case c.queued() && limits.QueueTimeout > 0 && now-c.req.arrived >= limits.QueueTimeout:
		c.timeOut()
	case c.wait == forReplay && now >= c.req.patience, c.wait == forPrimary:
		c.stopWaiting()
	case c.stalled() && limits.StallTimeout > 0 && now-c.heard >= limits.StallTimeout:
		c.close(errStalled)
	case !c.gone && c.session.Conn.HungUp(), // its reader may be in AwaitRoom
		c.req.arrived != 0 && now-c.heard >= watchInterval && !c.gone && !c.full() && c.session.Conn.PeerClosed():
		c.vanished()
	}
}

func (c *client) timeOut() {
	e, counter := c.errQueueTimeout(), c.router.stats.timeoutsDown
	if e.Code == codeTooMany {
		counter = c.router.stats.timeoutsBusy
	}
	counter.Inc()
	c.warn(e)
	c.abort(e)
}

// warn logs an error that we give a client, at most once in some seconds for
// each group, since such errors come in crowds.
func (c *client) warn(e *wire.Error) {
	const gap = 5 * time.Second
	g, now := c.group, clock()
	if next := g.nextWarning.Load(); int64(now) >= next && g.nextWarning.CompareAndSwap(next, int64(now+gap)) {
		c.router.log.Warn("refused a request", "database", g.database, "user", g.user, "client", c.session.Addr.String(), "error", e.Message)
	}
}

// stalled reports whether the client has stopped in the middle of a message
// while we were ready for more.
func (c *client) stalled() bool {
	if c.full() || c.wait != notWaiting || c.server != nil && c.server.link.Conn.Backlog() > 0 {
		return false
	}
	rest, _ := c.unframed()
	return c.passing > 0 || len(rest) > 0
}

// unframed returns what follows the last whole message in the inbox, and the
// kind of that message.
func (c *client) unframed() (rest []byte, last byte) {
	rest = c.in.unread()
	rest = rest[min(c.passing, len(rest)):]
	for len(rest) >= wire.HeaderSize && wire.Size(rest) >= wire.HeaderSize && wire.Size(rest) <= len(rest) {
		last, rest = rest[0], rest[wire.Size(rest):]
	}
	return rest, last
}

// Dismiss implements pipeline.Handler.
func (c *client) Dismiss(reason *wire.Error) {
	c.mu.Lock()
	if c.dismissal = reason; c.wait == forResume {
		c.stopWaiting()
	}
	c.unlock()
}

// Gone implements pipeline.Handler.
func (c *client) Gone() {
	c.mu.Lock()
	c.vanished()
	c.unlock()
}

// vanished handles a client whose connection has ended. What it sent before a
// Terminate still runs, as it would on a server.
func (c *client) vanished() {
	defer c.contain()
	c.gone = true
	if _, last := c.unframed(); last != wire.Terminate {
		c.close(nil)
	}
}

// Terminate implements pipeline.Handler.
func (c *client) Terminate(reason *wire.Error) {
	c.mu.Lock()
	c.close(reason)
	c.unlock()
}

// close ends the client, telling it why unless reason is nil. Its server is
// cleaned for the next client if that is safe, and closed otherwise.
func (c *client) close(reason *wire.Error) {
	if c.closed {
		return
	}
	if c.req.repeatable = false; reason != nil && (c.server == nil || !c.server.framer.Midway()) {
		c.out.grab()
		c.out.b = reason.AppendFatal(c.out.b)
	}
	c.flush()
	c.closed, c.gone = true, true
	c.session.Conn.Hangup()
	c.stopWaiting()
	c.releaseHeld()
	c.stopListening()
	midMessage := c.passing > 0 && c.relayed
	c.in.release()
	c.in, c.passing = inbox{}, 0
	c.router.leave(c.group, c)

	c.turn.flags |= c.pins.effects()
	dirty := c.pins != 0 || len(c.turn.touched) > 0 || pinsFor(c.turn.flags) != 0 || c.listensOnServer()
	c.setPins(0)
	if c.server == nil {
		return
	}
	// A Sync would commit what the client has not asked to commit.
	if midMessage || c.ledger.Unsynced() || c.stage == preparing || c.turn.flags&classify.Opaque != 0 || dirty && c.ledger.Owed() > 0 {
		c.dropServer()
		return
	}
	c.stage, c.req.closing = cleaning, closing{asked: !dirty}
	c.stopAbandonedWork()
}

// stopAbandonedWork cancels what a departed client's server is running, except a
// write that commits by itself, which a server would finish too.
func (c *client) stopAbandonedWork() {
	s := c.server
	if s == nil || s.cancels > 0 || c.ledger.Owed() == 0 || c.ours() || c.req.mayCommit && c.turn.wrote {
		return
	}
	s.cancels++
	c.router.tasks.start(func() { c.cancelOn(c.router.ctx, s) })
}

// clean resets the server of a departed client.
func (c *client) clean() bool {
	s := c.server
	switch {
	case s == nil:
		if c.timer != nil {
			c.timer.Stop()
		}
		return false
	case c.ledger.CopyIn() || c.req.failure != nil:
		c.dropServer()
	case c.ledger.Owed() > 0:
		return false
	case c.ledger.Status() != wire.Idle:
		c.ask("ROLLBACK")
	case !c.req.closing.asked || len(c.turn.touched) > 0:
		c.req.closing.asked, c.turn = true, turn{}
		c.ask("DISCARD ALL")
		s.settings, s.sequences, s.prepared.shared, s.prepared.aliases = noSettings, 0, nil, nil
	default:
		c.markSequences()
		c.freeServer()
	}
	return true
}
