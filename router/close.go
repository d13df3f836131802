package router

import (
	"context"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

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
	c.router.tasks.Go(func(context.Context) { c.cancelOn(c.router.tasks.Context(), s) })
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
		s.settings, s.sequences, s.prepared.shared, s.prepared.aliases = session.NoSettings, 0, nil, nil
	default:
		c.markSequences()
		c.freeServer()
	}
	return true
}
