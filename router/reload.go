package router

import (
	"cmp"
	"maps"
	"slices"

	"pgtandem/conf"
	"pgtandem/router/relay"
)

// Reload switches to config, and touches only what differs. Clients whose user
// or database is gone or leads elsewhere are closed between turns. The number of
// workers and the size and settings of the caches stay as they are.
func (r *Router) Reload(config *conf.Config) {
	r.mu.Lock()
	r.current.Store(config)
	for _, cl := range r.clusters {
		cl.removed = cl.removed || config.Clusters[cl.Name] == nil
	}
	for _, name := range slices.Sorted(maps.Keys(config.Clusters)) {
		if cl := r.clusterLocked(name); cl != nil {
			cl.Reconfigure(config.Clusters[name])
		} else {
			r.startClusterLocked(config.Clusters[name])
		}
	}
	for key, g := range r.groups {
		if db, user := config.Database(key.database), config.Logins().Users[key.user]; r.stillServesLocked(g, db, user) {
			g.Reconfigure(db, user)
		} else {
			delete(r.groups, key)
			g.Retire()
		}
	}
	r.mu.Unlock()

	r.publishNodeGauges(config)
	for _, c := range r.allClients() {
		c.Reconfigured()
	}
}

// stillServesLocked reports whether a group's connections are the right ones for
// the new blocks of its database and user. Either block may be nil.
func (r *Router) stillServesLocked(g *relay.Group, db *conf.Database, user *conf.User) bool {
	return db != nil && r.clusterLocked(db.Cluster) == g.Cluster && cmp.Or(db.ServerName, g.Database) == g.Account.Database.Name &&
		db.ServerUser == g.Account.Rules().ServerUser && (user != nil || db.AuthUser != "" || db.ServerUser != "" || r.config().UsesLDAP())
}
