package relay

import (
	"context"

	"pgtandem/pipeline/wire"
)

// Cancel implements pipeline.Handler.
func (c *Client) Cancel(ctx context.Context) {
	c.mu.Lock()
	s := c.interrupt(errCancelled)
	c.unlock()
	if s != nil {
		c.cancelOn(ctx, s)
	}
}

// interrupt stops the client's request. If that takes a cancel request, it
// returns the server to call cancelOn with.
func (c *Client) interrupt(why *wire.Error) *server {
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
func (c *Client) abort(why *wire.Error) {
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
func (c *Client) cancelOn(ctx context.Context, s *server) {
	arrived := s.cancel(ctx)
	c.mu.Lock()
	if s.cancels--; !arrived {
		s.link.Conn.Hangup() // it could still arrive at any time
		s.doubted = true
	}
	c.unlock()
}
