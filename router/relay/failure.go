package relay

import (
	"strings"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// A loss is how things stood when a client's server went away.
type loss struct {
	server   *server
	midway   bool        // the client has got part of a message
	synced   bool        // the server had the whole request
	conflict *wire.Error // with recovery, if that was the cause
}

// serverLost takes the end of a connection that the client owned.
func (c *Client) serverLost(s *server, cause error) {
	defer c.contain()
	if s != c.server {
		c.releaseHeld()
		return
	}
	ex := &c.ex
	var farewell *wire.Error
	if s.state.fatal != nil {
		farewell, _ = wire.ParseError(s.state.fatal[wire.HeaderSize:])
		cause = farewell
	}
	c.env.Log.Debug("lost a server connection", "node", s.pool.node.Config().Name, "client", c.front.Addr, "error", cause)
	c.env.Stats.serversLost.Inc()
	// PostgreSQL says 57P01 both when it shuts down, which we hide, and for
	// pg_terminate_backend, which the client should see.
	shutdown := farewell == nil || strings.HasPrefix(farewell.Code, "57P0") && farewell.Code <= "57P03"
	conflict := farewell != nil && !s.state.primary && refusedByReplica(farewell)
	l := loss{server: s, midway: s.state.framer.Midway(), synced: ex.req.sent && !ex.ledger.Skipping()}
	if conflict {
		l.conflict = farewell
	}
	terminated := farewell != nil && farewell.Code == "57P01" && ex.stage != preparing && ex.stage != moving
	if ex.stage == forwarding && ex.req.mayCommit {
		ex.req.uncounted.commit = true // it may have committed
		c.countWrites()
	}
	c.detachServer()
	c.stopWaiting()
	switch {
	case c.closed:
	case ex.req.interrupted == errTerminated && !l.midway:
		c.close(errTerminated)
	case !shutdown && !conflict && ex.stage != preparing:
		c.endedByServer(l)
	case !s.state.primary && !terminated && c.hideLoss(l):
		s.pool.node.Recheck(nil)
	case ex.stage == preparing || !s.keepsRole():
		c.afterLoss(l, false)
	default:
		// A retry now would only take the next dying connection.
		wait := c.await(forProbe)
		s.pool.node.Recheck(func(node topology.NodeState) {
			if wait.lock() {
				c.stopWaiting()
				c.afterLoss(l, terminated && node.Role == s.role)
				c.advanceAndUnlock()
			}
		})
	}
}

// afterLoss goes on once it is known whether the backend alone was terminated.
func (c *Client) afterLoss(l loss, terminated bool) {
	defer c.contain()
	switch {
	case terminated:
		c.endedByServer(l)
	case c.hideLoss(l):
	default:
		c.failTurn(l)
	}
}

// hideLoss lets the client go on without a server if nothing was lost with it,
// and reports whether that is so.
func (c *Client) hideLoss(l loss) bool {
	switch ex := &c.ex; {
	case ex.stage == preparing && ex.req.interrupted != nil:
		c.reject(ex.req.interrupted)
	case ex.stage == preparing || ex.stage == moving:
		ex.stage, ex.session.Transaction.Deferred = between, ex.session.Transaction.Deferred || ex.session.Transaction.EachRead
		if l.server.state.unrestricted {
			c.setPins(0) // in session mode, the session has yet to start
		}
	case ex.stage == between:
		return ex.session.Pins == 0 && !l.server.state.unrestricted && ex.session.Movable(false)
	case ex.req.retry.possible() && ex.req.interrupted == nil:
		if ex.req.retry == retryDue {
			c.req.attempts.primary, c.req.attempts.single = classify.Retried, true
		}
		c.req.attempts.failed++
		c.req.attempts.avoid = l.server.pool.node
		c.rewind()
	default:
		return false
	}
	return true
}

// endedByServer passes on the server's decision to end the session.
func (c *Client) endedByServer(l loss) {
	if !l.midway {
		c.ex.out.add(l.server.state.fatal)
	}
	c.close(nil)
}

// failTurn tells the client what became of its turn. It stays connected unless
// it has lost state, or we cannot tell what state it has.
func (c *Client) failTurn(l loss) {
	ex, s := &c.ex, &c.ex.session
	outcome := errRolledBack
	if l.conflict != nil {
		outcome = errConflict(l.conflict)
	} else if !c.group.readOnly() && (ex.stage == finishing || ex.stage == forwarding && ex.req.mayCommit && s.Turn.Wrote) {
		outcome = errOutcomeUnknown
	}
	mayHaveCommitted := ex.stage == finishing || ex.req.mayCommit || s.Turn.Committed
	switch {
	case l.midway:
		c.close(nil)
		return
	case s.Pins != 0 || c.streak.turns > 0 || s.Turn.Effects&classify.TakesLock != 0 || s.TurnChanged() && mayHaveCommitted:
		c.close(errStateLost(outcome))
		return
	}
	c.settleChannels(false)
	s.Statements.Fail(false)
	s.Turn.Lose()
	c.turn, ex.portals = turnRecord{}, nil
	if ex.stage == between {
		if s.Status == wire.InTransaction {
			s.Transaction = session.Transaction{Loss: outcome}
			c.req = placement{}
		}
		return
	}

	if ex.failLostRequest(outcome, l.synced) {
		c.ready(s.Status)
	}
}

// reportLoss answers the first request after a transaction's server has died.
func (c *Client) reportLoss() {
	s, p := &c.ex.session, &c.req.plan
	outcome := s.Transaction.Loss
	s.Transaction = session.Transaction{}
	switch {
	case p.EndsFirst && !p.Commits:
		s.Status = wire.Failed // and the ROLLBACK succeeds
	case p.Commits && !p.Continues:
		s.Status = wire.Idle // as after any COMMIT that fails
		c.reject(outcome)
	default:
		c.reject(outcome)
	}
}
