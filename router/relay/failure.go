package relay

import (
	"strings"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// serverLost handles the end of a connection that the client owned.
func (c *Client) serverLost(s *server, cause error) {
	defer c.contain()
	if s != c.server {
		c.releaseHeld()
		return
	}
	var farewell *wire.Error
	if s.fatal != nil {
		farewell, _ = wire.ParseError(s.fatal[wire.HeaderSize:])
		cause = farewell
	}
	c.env.Log.Debug("lost a server connection", "node", s.pool.node.Config().Name, "client", c.session.Addr, "error", cause)
	c.env.Stats.serversLost.Inc()
	// PostgreSQL says 57P01 both when it shuts down, which we hide, and for
	// pg_terminate_backend, which the client should see.
	shutdown := farewell == nil || strings.HasPrefix(farewell.Code, "57P0") && farewell.Code <= "57P03"
	conflict := farewell != nil && s.role != primary && refusedByReplica(farewell)
	loss := loss{s: s, midway: s.framer.Midway(), synced: c.req.sent && !c.ledger.Skipping()}
	if c.stage == forwarding && c.turn.wrote && c.req.mayCommit {
		c.countWrite() // it may have committed
	}
	c.forgetServer()
	c.stopWaiting()
	switch {
	case c.closed:
	case !shutdown && !conflict && c.stage != preparing:
		c.endedByServer(loss)
	case s.role != primary && c.carryOn(s):
		s.pool.node.Recheck(nil)
	case c.stage == preparing || !s.current():
		c.afterLoss(loss, false)
	default:
		// A retry now would only take the next dying connection.
		wait := c.await(forProbe)
		s.pool.node.Recheck(func(state topology.NodeState) {
			if wait.lock() {
				c.stopWaiting()
				c.afterLoss(loss, farewell != nil && farewell.Code == "57P01" && state.Role == s.role)
				c.unlock()
			}
		})
	}
}

// afterLoss goes on once it is known whether the backend alone was terminated.
func (c *Client) afterLoss(l loss, terminated bool) {
	defer c.contain()
	switch {
	case c.carryOn(l.s):
	case terminated:
		c.endedByServer(l)
	default:
		c.failTurn(l)
	}
}

// reportLoss answers the first request after a transaction's server has died.
func (c *Client) reportLoss() {
	loss, p := c.txn.loss, &c.req.plan
	c.txn = transaction{}
	switch {
	case p.endsFirst && !p.commits:
		c.status = wire.Failed // and the ROLLBACK succeeds
	case p.commits && !p.straddles:
		c.status = wire.Idle // as after any COMMIT that fails
		c.reject(loss)
	default:
		c.reject(loss)
	}
}

// A loss is how things stood when a server went away.
type loss struct {
	s      *server
	midway bool // the client has got part of a message
	synced bool // the server had the whole request
}

// carryOn hides the loss of s from the client, if nothing was lost with it.
func (c *Client) carryOn(s *server) bool {
	switch {
	case c.stage == preparing && c.req.cancelled:
		c.reject(errCancelled)
	case c.stage == preparing || c.stage == moving:
		c.stage, c.req.failure = between, nil
		if s.role == primary {
			c.setPins(0) // a session that has yet to start
		}
	case c.stage == between:
		return c.pins == 0 && s.role != primary && c.txn.movable(c.status, false)
	case c.req.repeatable && !c.req.cancelled:
		c.env.Stats.retries.Inc()
		refused := c.req.refused
		c.rewind()
		c.req.attempts.failed++
		if c.req.attempts.avoid = s.pool.node; refused {
			c.req.attempts.primary, c.req.attempts.alone = classify.Retried, true
		}
	default:
		return false
	}
	return true
}

// endedByServer passes on the server's decision to end the session.
func (c *Client) endedByServer(l loss) {
	if !l.midway {
		c.out.add(l.s.fatal)
	}
	c.close(nil)
}

// failTurn tells the client what became of its turn. It stays connected unless
// it has lost state, or we cannot tell what state it has.
func (c *Client) failTurn(l loss) {
	unknown := c.stage == finishing || c.stage == forwarding && c.req.mayCommit && c.turn.wrote
	e := errRolledBack
	if unknown {
		e = errOutcomeUnknown
	}
	changed := len(c.turn.touched) > 0 || c.listensOnServer() || c.turn.discarded
	switch {
	case l.midway:
		c.close(nil)
		return
	case c.pins != 0 || c.turn.flags&classify.TakesLock != 0 || changed && (c.stage == finishing || c.req.mayCommit || c.turn.committed):
		c.close(errStateLost(e))
		return
	}
	c.listenerRollsBack()
	c.settleListens()
	c.undoChanges(c.req.settled)
	c.turn = turn{reported: c.turn.reported}
	if c.stage == between {
		if c.status == wire.InTransaction {
			c.txn = transaction{loss: e}
			c.req.reset()
		}
		return
	}
	c.txn = transaction{}
	// What the client has sent behind this request must not run outside its block.
	if c.status = wire.Idle; c.req.inBlock {
		c.status = wire.Failed
	}
	c.req.repeatable = false
	if !c.req.failed {
		c.tell(e)
	}
	if c.stage = discarding; l.synced {
		c.ready(c.status)
	}
}
