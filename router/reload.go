package router

import (
	"cmp"
	"maps"
	"slices"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

var errReconfigured = wire.Errorf("57P01", "terminating connection because its database or user was removed or moved in pgtandem's configuration")

// Reload switches to config, and touches only what differs. Clients whose user
// or database is gone or leads elsewhere are closed between turns. The number of
// workers and the size and settings of the caches stay as they are. Calls must
// not overlap.
func (r *Router) Reload(config *conf.Config) {
	r.mu.Lock()
	r.current.Store(config)
	var changed []*cluster
	for _, cl := range r.clusters {
		if cl.removed = cl.removed || config.Clusters[cl.name] == nil; !cl.removed {
			cl.reconfigureLocked(config.Clusters[cl.name])
			changed = append(changed, cl)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Clusters)) {
		if r.clusterLocked(name) == nil {
			cl := r.newCluster(config.Clusters[name])
			r.clusters = append(r.clusters, cl)
			cl.start()
		}
	}
	for _, g := range slices.Collect(maps.Values(r.groups)) {
		r.reconfigureGroupLocked(g, config)
	}
	r.mu.Unlock()

	// Only now that each node has its pools may it turn up in a view.
	for _, cl := range changed {
		cl.topology.Reconfigure(cl.config())
	}
	for _, c := range r.allClients() {
		if c.group.retired.Load() || !mayStay(c.session, config) {
			c.Dismiss(errReconfigured)
		} else {
			c.poke() // its timeouts may have changed
		}
	}
}

// mayStay reports whether config still knows a client's user.
func mayStay(s *pipeline.Session, config *conf.Config) bool {
	db := s.Block(config)
	return config.Logins().Users[s.User] != nil || s.Credential.LookedUp && db != nil && db.AuthUser != ""
}

// reconfigureLocked keeps each node's index for as long as its name and address
// stay, and never gives that index to another.
func (cl *cluster) reconfigureLocked(config *conf.Cluster) {
	slotted := *config
	nodes := slices.Clone(cl.nodes())
	slotted.Nodes = make([]*conf.Node, len(nodes))
	for _, want := range config.Nodes {
		i := slices.IndexFunc(nodes, func(n *node) bool {
			return !n.removed && n.config().Name == want.Name && n.config().Address == want.Address
		})
		if i < 0 {
			i, nodes, slotted.Nodes = len(nodes), append(nodes, nil), append(slotted.Nodes, nil)
			nodes[i] = cl.newNode(want, i)
		}
		slotted.Nodes[i] = want
		nodes[i].current.Store(want)
		nodes[i].slots.SetLimit(want.MaxConnections)
	}
	for i, n := range nodes {
		n.removed = slotted.Nodes[i] == nil
	}
	cl.current.Store(&slotted)
	cl.nodeList.Store(&nodes)
}

func (r *Router) reconfigureGroupLocked(g *group, config *conf.Config) {
	db, user := config.Database(g.database), config.Logins().Users[g.user]
	moved := db == nil || r.clusterLocked(db.Cluster) != g.cluster || cmp.Or(db.ServerName, g.database) != g.db.name ||
		db.ServerUser != g.config().ServerUser
	if !g.retired.Load() && (moved || user == nil && db.AuthUser == "" && db.ServerUser == "") {
		delete(r.groups, g.groupKey)
		r.groups[groupKey{g.database, g.user, uniqueNumber.Add(1)}] = g
		g.retired.Store(true)
	}
	if !g.retired.Load() {
		g.setRules(db, user)
	}
	g.addPools(r)
	for _, p := range g.pools() {
		if p.SetLimits(g.limits()); g.retired.Load() {
			p.RetireIdle()
		}
	}
}
