package relay

import (
	"context"

	"pgtandem/pipeline/wire"
)

// Cancel implements pipeline.Handler.
func (c *Client) Cancel(ctx context.Context) { c.CancelHere(ctx) }

// CancelHere implements pipeline.Mover.
func (c *Client) CancelHere(ctx context.Context) bool {
	if !c.lockHere(ctx) {
		return false
	}
	s := c.interrupt(errCancelled)
	c.advanceAndUnlock()
	if s != nil {
		c.sendCancel(ctx, s)
	}
	return true
}

// interrupt stops the client's request. If that takes a cancel request, it
// returns the server to call sendCancel with.
func (c *Client) interrupt(why *wire.Error) *server {
	defer c.contain()
	if c.closed || c.req.arrived == 0 || c.wait == forProbe || c.wait == forSignals {
		return nil
	}
	if c.wait == forBatch {
		c.leaveBatch() // a cancel request would hit the other clients' reads
		c.reject(why)
		return nil
	}
	switch ex := &c.ex; ex.stage {
	case between, moving:
		if c.wait != notWaiting || ex.stage == moving { // or else it is still arriving
			c.abort(why)
		}
	case preparing, forwarding:
		if was := ex.req.interrupted; was != errTerminated && was != errStatementTimeout {
			ex.req.interrupted = why
		}
		if c.wait != notWaiting {
			c.stopWaiting()
			ex.req.refusal = why
		}
		if ex.ledger.Owed() > 0 {
			c.server.cancels++
			return c.server
		}
	default:
	}
	return nil
}

// abort fails a request that has not been sent.
func (c *Client) abort(why *wire.Error) {
	c.stopWaiting()
	if c.ex.stage == moving {
		c.dropServer()
	}
	if c.server == nil {
		c.reject(why)
		return
	}
	c.start(false) // so that the transaction on its server fails too
	c.ex.req.refusal = why
}

// refuse fails the request at its next message.
func (c *Client) refuse(why *wire.Error) {
	if c.ex.stage == between {
		c.abort(why)
		return
	}
	c.stopWaiting()
	c.ex.req.refusal = why
}

// sendCancel sends a cancel request that was counted in s.cancels. Until it has
// arrived the server is sent nothing, so it can hit no other statement.
func (c *Client) sendCancel(ctx context.Context, s *server) {
	arrived := s.cancel(ctx)
	c.mu.Lock()
	s.cancels--
	if !arrived {
		s.conn.Hangup() // it could still arrive at any time
		s.state.doubted = true
	}
	c.advanceAndUnlock()
}

// sendCancelLater is sendCancel for a caller that has the client locked.
func (c *Client) sendCancelLater(s *server) {
	c.env.Tasks.Go(func(ctx context.Context) { c.sendCancel(ctx, s) })
}
