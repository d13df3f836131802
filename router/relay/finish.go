package relay

import (
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// finish takes the step for a request that its server has answered. The client
// hears ReadyForQuery only when its session is known and can go on.
func (c *Client) finish() {
	ex := &c.ex
	switch status := ex.ledger.Status(); {
	case ex.inquiry != nil && ex.inquiry.sending > 0:
		c.await(forSignals)
	case ex.req.retry == retryDue:
		c.retryOnPrimary()
	case c.req.outsideBlock:
		c.finishOutsideBlock()
	case status != wire.Idle && c.group.rules().PoolMode == conf.PoolStatement:
		ex.refuseBlock(errStatementPooling)
	case ex.req.finish == restoring && ex.server.result.err != nil:
		c.close(errNotRestored(ex.server.result.err))
	case ex.session.Turn.OwesRestores() && status != wire.Failed:
		ex.restoreSettings()
	case status != wire.Idle && ex.session.Transaction.LeavesReplica():
		c.leaveReplica(status)
	case status != wire.Idle:
		ex.session.Turn.TakeRestores() // a failed transaction takes its resets back
		c.ready(status)
	default:
		c.finishTurn()
	}
}

// retryOnPrimary runs a read again that a replica has refused.
func (c *Client) retryOnPrimary() {
	interrupted := c.ex.req.interrupted
	c.rewind()
	c.req.attempts.single = true // it may be a write after all, which must run only once
	c.move(classify.Retried)
	if interrupted != nil { // the cancel came too late for the replica
		c.abort(interrupted)
	}
}

// finishOutsideBlock ends a request that ran ahead of its transaction's BEGIN.
func (c *Client) finishOutsideBlock() {
	if c.ex.req.failed {
		c.ex.session.Transaction.Abort()
		c.ready(wire.Failed)
	} else {
		c.ready(wire.InTransaction)
	}
	c.leaveBlock()
}

// finishTurn is finish for a server that is idle again.
func (c *Client) finishTurn() {
	switch ex := &c.ex; ex.req.finish {
	case justAnswered, restoring:
		c.settleChannels(!ex.req.failed)
		c.endChanges(true)
		ex.takeSequences()
		c.checkTurn()
	case checking:
		if e := ex.server.result.err; e != nil {
			c.env.Log.Debug("cannot check a session", "client", c.front.Addr, "error", e)
		}
		ex.takeCheck()
	case checked:
		if ex.takeSequences(); ex.req.sequences == sequencesUnasked {
			c.askSequences()
		} else {
			ex.readBack()
		}
	case readingBack:
		pins, ok := ex.learn()
		if !ok {
			c.env.Log.Debug("cannot read a session back", "client", c.front.Addr, "error", ex.server.result.err)
		}
		c.setPins(pins)
	case learned:
		// A server sends the notifications committed so far before its ReadyForQuery.
		ex.req.finish = feedSynced
		if ex.session.Channels.Len() > 0 {
			c.feed.Sync(c.await(forFeed).resume)
		}
	case feedSynced:
		c.endTurn()
	}
}

// endTurn tells the client that it is idle, and gives up the server unless the
// client has state there.
func (c *Client) endTurn() {
	ex := &c.ex
	ex.server.suspect = nil
	drewFromSequence := ex.session.Turn.Effects&classify.AdvancesSequence != 0
	if ex.recordSequences(); ex.unproved() {
		c.streak.end(c.turnBegan(), pipeline.Now())
	}
	switch {
	case c.listensInOtherEncoding():
		c.close(errListenerEncoding)
	case ex.session.Pins == 0:
		c.ready(wire.Idle)
		if !drewFromSequence || !c.hold() {
			c.freeServer()
		}
	case !ex.server.unrestricted:
		c.close(errCannotMove(classify.SessionState))
	case c.pinPlace == overLimit:
		c.close(c.errPinLimit())
	default:
		c.ready(wire.Idle)
	}
}
