package relay

import (
	"time"

	"pgtandem/pipeline"
)

// A function that calls currval or lastval gets the values of the server that it runs on, and they
// cannot be copied to another server. So a client that drew from a sequence keeps its server for
// holdTime, or until others have waited for holdPatience.
const (
	holdTime     = 750 * time.Millisecond
	holdPatience = 100 * time.Millisecond
)

// A heldServer is an idle server that a client still owns, or nil.
type heldServer struct {
	*server
	since time.Duration
}

// hold sets the client's server aside for it, and reports whether it has. It does so only if
// nobody waits for the pool, and fewer than half of its servers are held.
func (c *Client) hold() bool {
	g, s := c.group, c.server
	size := s.pool.size()
	spare := int(g.holding.Load()) < size/2 && s.pool.Load() <= size
	if !spare || !c.ex.serverReusable() || !s.state.primary {
		return false
	}
	c.releaseHeld()
	g.holding.Add(1)
	s.held.Store(true)
	c.held = heldServer{c.detachServer(), pipeline.Now()}
	return true
}

// takeHeld returns the held server for a request to p, or nil. While other clients wait for
// p, only a request that reads a sequence value gets it.
func (c *Client) takeHeld(p *pool) *server {
	s := c.held.server
	if s == nil || s.pool != p {
		return nil
	}
	usable := s.keepsRole() && c.suitedBy(s) && c.ex.session.HasServerDefaults(&s.origin.Defaults)
	if !usable || !c.req.plan.ReadsSequence && p.Load() > p.size() {
		c.releaseHeld()
		return nil
	}
	return c.endHold()
}

// checkHeld ends a hold whose time is up.
func (c *Client) checkHeld(now time.Duration) {
	if c.held.server == nil {
		return
	}
	if stats := c.held.pool.Stats(); now-c.held.since >= holdTime || stats.Waiting > 0 && now-stats.Oldest >= holdPatience {
		c.releaseHeld()
	}
}

// releaseHeld returns the held server to its pool, if there is one.
func (c *Client) releaseHeld() {
	if c.held.server != nil {
		c.giveBack(c.endHold())
	}
}

func (c *Client) endHold() *server {
	s := c.held.server
	c.held = heldServer{}
	s.held.Store(false)
	c.group.holding.Add(-1)
	return s
}
