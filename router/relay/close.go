package relay

import (
	"pgtandem/pipeline/wire"
	"pgtandem/router/login"
	"pgtandem/router/session"
)

// Dismiss implements pipeline.Handler.
func (c *Client) Dismiss(reason *wire.Error) {
	c.mu.Lock()
	c.dismissal = reason
	if c.wait == forResume {
		c.stopWaiting()
	}
	c.advanceAndUnlock()
}

// Reconfigured lets the client follow a reload.
func (c *Client) Reconfigured() {
	if c.group.Retired() || !c.mayStay() {
		c.Dismiss(ErrReconfigured)
	} else {
		c.resume() // its timeouts may have changed
	}
}

// mayStay reports whether the configuration still has the client's user, and its kind of endpoint.
func (c *Client) mayStay() bool {
	config := c.env.Config()
	return login.MayStay(c.front, config) && login.IsReadOnly(c.front, config) == c.group.readOnly()
}

// Gone implements pipeline.Handler.
func (c *Client) Gone() {
	c.mu.Lock()
	c.disconnected()
	c.advanceAndUnlock()
}

// disconnected is for a client whose connection has ended. What it sent before a
// Terminate still runs, as it would on a server.
func (c *Client) disconnected() {
	defer c.contain()
	c.gone = true
	if _, last := c.ex.in.tail(); last != wire.Terminate {
		c.close(nil)
	}
}

// Terminate implements pipeline.Handler.
func (c *Client) Terminate(reason *wire.Error) {
	c.mu.Lock()
	c.close(reason)
	c.advanceAndUnlock()
}

// Kill is Terminate, except that the client's server is closed whatever it is doing.
func (c *Client) Kill(reason *wire.Error) {
	c.mu.Lock()
	c.kill(reason)
	c.advanceAndUnlock()
}

func (c *Client) kill(reason *wire.Error) {
	if c.midwayInReply() {
		reason = nil
	}
	c.dropServer()
	c.close(reason)
}

// midwayInReply reports whether an error for the client would land inside another message.
func (c *Client) midwayInReply() bool { return c.server != nil && c.server.state.framer.Midway() }

// close ends the client, and tells it why unless reason is nil. Its server is
// cleaned for the next client if that is safe, and closed otherwise.
func (c *Client) close(reason *wire.Error) {
	if c.closed {
		return
	}
	ex := &c.ex
	c.closed = true
	c.logDisconnection(reason)
	c.leaveBatch()
	c.stopWaiting()
	ex.req.retry.giveUp()
	ex.req.overlap.retry.giveUp()
	ex.awaitingReplies = false // so that nothing is held back
	if reason != nil && !c.midwayInReply() {
		ex.out.add(reason.AppendFatal(nil))
	}
	c.flush()
	c.gone = true
	c.conn.Hangup()
	c.group.removeClient(c)

	c.releaseHeld()
	c.unsubscribe(ex.session.Channels.DropAll())
	if c.server != nil {
		c.beginCleaning()
	}
	c.setPins(0)
	c.leavePinPlace()
	ex.in.clear()
	c.signalRoom()
}

// beginCleaning is for the server of a client that is closing.
func (c *Client) beginCleaning() {
	ex, s := &c.ex, &c.ex.session
	dirty := s.OnServer()
	switch {
	case ex.in.passing > 0 && ex.in.relayed, // the server has part of a message
		ex.ledger.Unsynced(), // a Sync would commit what the client has not asked to commit
		ex.stage == preparing,
		(s.Pins|session.PinsFor(s.Turn.Effects))&session.PinOpaque != 0,
		dirty && (ex.ledger.Owed() > 0 || ex.server.loginTrigger):
		c.dropServer()
	default:
		ex.stage, ex.server.needsDiscard = cleaning, dirty
		c.cancelAbandonedWork()
	}
}

// cancelAbandonedWork cancels what a departed client's server is running, except a
// write that commits by itself, which a server would finish too.
func (c *Client) cancelAbandonedWork() {
	ex := &c.ex
	if s := c.server; s != nil && s.cancels == 0 && ex.mayRunRequest() && (!ex.req.mayCommit || !ex.session.Turn.Wrote) {
		s.cancels++
		c.sendCancelLater(s)
	}
}

// clean takes the step for a client that has closed.
func (c *Client) clean() bool {
	switch ex := &c.ex; {
	case c.server == nil:
		c.timer.stop()
		return false
	case ex.ledger.CopyIn() || ex.server.result.err != nil || ex.req.refusal != nil:
		c.dropServer()
	case ex.ledger.Owed() > 0:
		return false
	case ex.ledger.Status() != wire.Idle:
		ex.ask("ROLLBACK")
	case ex.server.needsDiscard || ex.server.unchecked || ex.session.Turn.ChangedSettings() || !c.group.catalog.Holds(ex.proof):
		ex.server.doubted = ex.server.doubted || ex.server.loginTrigger
		ex.discardAll()
	default:
		ex.recordSequences()
		c.freeServer()
	}
	return true
}
