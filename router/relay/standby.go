package relay

import (
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// This file has what differs for the clients of a read-only endpoint. They have groups of their own,
// whose servers are unrestricted: a replica runs whatever they send, and refuses by itself what it must.

// placeReadOnly is place for such a client.
func (c *Client) placeReadOnly() {
	p, reason := c.pickReadOnly(), classify.Read
	if p != nil && p.node.Role() == topology.Primary {
		reason = classify.NoReplica
	}
	switch {
	case c.answerLocally(p, classify.Configured), c.awaitPermission():
	case p != nil:
		c.borrow(p, reason)
	default:
		c.park(forPrimary, func() bool { return c.pickReadOnly() == nil })
	}
}

// pickReadOnly prefers a replica within max_lag, then the primary if that is allowed, and then a replica
// that is further behind. It returns nil if there is none of these.
func (c *Client) pickReadOnly() *pool {
	if p, _ := c.pickReplica(); p != nil {
		return p
	}
	g := c.group
	if primary := g.poolOn(g.Cluster.Primary()); primary != nil && g.rules().FallbackToPrimary {
		return primary
	}
	var best *pool
	nodes := c.replicaNodes()
	for _, p := range g.pools() {
		// One that has just failed is a last resort. Its pool goes on trying, and says why it cannot connect.
		if state := p.node.State(); (state.Readable || state.Behind) && nodes.share(p.node) > 0 &&
			(best == nil || best.failedLately() || !p.failedLately() && p.Load() < best.Load()) {
			best = p
		}
	}
	return best
}

// refusalAsStandby says what a standby would say to a statement that the client's server might run. The primary's
// connections start with default_transaction_read_only, but a client can turn that off, and it stops not every write.
func (c *Client) refusalAsStandby(st *classify.Statement, v *catalog.Verdict) *wire.Error {
	switch {
	case st.Kind == classify.Listen:
		return errListenOnStandby
	case !c.ex.server.primary:
		return nil
	case st.Access == classify.ReadWrite:
		return errReadWriteOnStandby
	case reachesWrite(v):
		return errWriteOnStandby
	}
	return nil
}

// reachesWrite reports whether a statement is known to write, or to reach a function that could.
func reachesWrite(v *catalog.Verdict) bool {
	switch v.Reason {
	case classify.Write, classify.Utility:
		return true
	case classify.VolatileFunction:
		return !v.Nominal
	case classify.SessionState: // which hides the reasons of its functions
		return v.UserCode || v.Effects.Flags&classify.WritesUnflushed != 0
	default:
		return false
	}
}
