package relay

import (
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// requiredWrites returns what a replica must have replayed to run the request.
func (c *Client) requiredWrites(p *plan) topology.Mark {
	t := c.group.Cluster
	if !p.needsFresh || p.reason != classify.Read && c.server == nil {
		return 0
	}
	switch c.consistency() {
	case conf.ConsistencyEventual:
		return 0
	case conf.ConsistencySession:
		return c.lastWrite
	case conf.ConsistencyGlobal:
		return t.AllWrites()
	default:
		return t.CountedWrites()
	}
}

// consistency returns the client's level, with auto resolved.
func (c *Client) consistency() conf.Consistency {
	level := c.settings.Consistency(c.group.rules())
	switch {
	case level != conf.ConsistencyAuto:
		return level
	case len(c.env.Config().Front.Peers) > 0, c.group.Cluster.HasPeers():
		return conf.ConsistencyGlobal
	}
	return conf.ConsistencyAppliance
}

// outpaced reports whether other clients are making writes that this one must see.
func (c *Client) outpaced() bool {
	const quiet = time.Second
	level := c.consistency()
	return level == conf.ConsistencyGlobal ||
		level == conf.ConsistencyAppliance && pipeline.Now()-time.Duration(c.group.Cluster.lastWriteAt.Load()) < quiet
}

// countWrite must be called before the client can learn of a commit, so that no
// read that it causes is sent to a replica without that commit.
func (c *Client) countWrite() {
	if !c.turn.wrote || c.server.role != primary {
		return
	}
	c.group.Cluster.lastWriteAt.Store(int64(c.req.arrived))
	c.lastWrite = c.group.Cluster.CountWrite(c.turn.async || c.pins&pinOpaque != 0 || c.profile.Defaults.With(c.settings).AsyncCommit)
	if c.turn.flags&classify.ChangesCatalog != 0 {
		c.group.catalog.Invalidate()
	}
}
