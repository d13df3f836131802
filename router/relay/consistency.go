package relay

import (
	"time"

	"pgtandem/conf"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
	"pgtandem/router/topology"
)

// consistency returns the client's level, with auto resolved.
func (c *Client) consistency() conf.Consistency {
	switch level := c.ex.session.Settings.Consistency(c.group.rules()); {
	case (level == conf.ConsistencyAuto || level == conf.ConsistencyAppliance) && c.env.Fleet.Overlaps():
		return conf.ConsistencyGlobal // the appliance is two processes for now
	case level != conf.ConsistencyAuto:
		return level
	case len(c.env.Config().Front.Peers) > 0, c.group.Cluster.HasPeers():
		return conf.ConsistencyGlobal
	}
	return conf.ConsistencyAppliance
}

// requiredWrites returns what a replica must have replayed to run a request.
func (c *Client) requiredWrites(p *plan.Plan, level conf.Consistency) topology.Mark {
	if !p.NeedsFresh || p.Reason != classify.Read && c.server == nil {
		return 0
	}
	switch level {
	case conf.ConsistencyEventual:
		return 0
	case conf.ConsistencySession:
		return c.lastWrite
	case conf.ConsistencyGlobal:
		return c.group.Cluster.AllWrites()
	default:
		return c.group.Cluster.CountedWrites()
	}
}

// outpaced reports whether other clients are making writes that this one must see.
func (c *Client) outpaced(level conf.Consistency) bool {
	const quiet = time.Second
	return level == conf.ConsistencyGlobal ||
		level == conf.ConsistencyAppliance && c.req.arrived-time.Duration(c.group.Cluster.lastWriteAt.Load()) < quiet
}

// countWrites counts the commits that the server's replies have told of. It runs
// before the client gets those replies, so that no read that they cause is sent
// to a replica without the commits.
func (c *Client) countWrites() {
	cl, s, news := c.group.Cluster, &c.ex.session, c.ex.req.uncounted
	c.ex.req.uncounted = uncounted{}
	if news.notification {
		c.lastWrite = cl.CountWrite(true) // its sender may have committed past us, and asynchronously
	}
	if !news.commit || !s.Turn.Wrote || !c.ex.server.primary {
		return
	}
	cl.lastWriteAt.Store(int64(c.req.arrived))
	c.lastWrite = cl.CountWrite(s.MayCommitAsync())
	if c.server.defaultsInDoubt() { // asked after the count, since the monitor covers the writes counted before it saw a reload
		c.lastWrite = cl.CountWrite(true)
	}
	if s.Turn.Effects&(classify.ChangesCatalog|classify.ChangesLogins) != 0 {
		cl.mu.Lock() // so that it never goes back
		cl.lastDDL.Store(uint64(cl.CountedWrites()))
		cl.mu.Unlock()
	}
	if s.Turn.Effects&classify.ChangesLogins != 0 {
		c.group.rolesChanged()
	}
}
