package relay

import (
	"context"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/login"
	"pgtandem/router/session"
)

// Dismiss implements pipeline.Handler.
func (c *Client) Dismiss(reason *wire.Error) {
	c.mu.Lock()
	if c.dismissal = reason; c.wait == forResume {
		c.stopWaiting()
	}
	c.unlock()
}

// Gone implements pipeline.Handler.
func (c *Client) Gone() {
	c.mu.Lock()
	c.vanished()
	c.unlock()
}

// vanished handles a client whose connection has ended. What it sent before a
// Terminate still runs, as it would on a server.
func (c *Client) vanished() {
	defer c.contain()
	c.gone = true
	if _, last := c.unframed(); last != wire.Terminate {
		c.close(nil)
	}
}

// Terminate implements pipeline.Handler.
func (c *Client) Terminate(reason *wire.Error) {
	c.mu.Lock()
	c.close(reason)
	c.unlock()
}

// close ends the client, telling it why unless reason is nil. Its server is
// cleaned for the next client if that is safe, and closed otherwise.
func (c *Client) close(reason *wire.Error) {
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
	c.group.removeClient(c)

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
func (c *Client) stopAbandonedWork() {
	s := c.server
	if s == nil || s.cancels > 0 || c.ledger.Owed() == 0 || c.ours() || c.req.mayCommit && c.turn.wrote {
		return
	}
	s.cancels++
	c.env.Tasks.Go(func(context.Context) { c.cancelOn(c.env.Tasks.Context(), s) })
}

// clean resets the server of a departed client.
func (c *Client) clean() bool {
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

// Kill is Terminate, except that the client's server is closed whatever it is doing.
func (c *Client) Kill(reason *wire.Error) {
	c.mu.Lock()
	defer c.unlock()
	if c.server != nil && c.server.framer.Midway() {
		reason = nil // it would land inside a message
	}
	c.dropServer()
	c.close(reason)
}

// Reconfigured lets the client follow a reload.
func (c *Client) Reconfigured() {
	if c.group.Retired() || !login.MayStay(c.session, c.env.Config()) {
		c.Dismiss(ErrReconfigured)
	} else {
		c.poke() // its timeouts may have changed
	}
}
