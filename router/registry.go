package router

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/cluster"
	"pgtandem/router/login"
	"pgtandem/router/notify"
	"pgtandem/router/relay"
)

// This file makes, finds and drops clusters, databases and groups. A cluster
// lasts as long as its databases, and a database as long as its groups.

// A runningCluster is a cluster whose nodes are being watched.
type runningCluster struct {
	*relay.Cluster
	stop     context.CancelFunc
	removed  bool         // from the configuration; guarded by Router.mu
	usableAt atomic.Int64 // when it last had a usable node
}

type databaseKey struct {
	cluster *cluster.Cluster
	name    string // on the servers
}

// A database is what all the users of one database share.
type database struct {
	*cluster.Database
	feeds *notify.Feeds
	stop  context.CancelFunc // stops its catalog
}

type groupKey struct {
	database string // as clients name it
	user     string // on the servers
	readOnly bool
}

func (r *Router) startClusterLocked(config *conf.Cluster) {
	cl := relay.NewCluster(r.env, cluster.Options{Config: config, Logger: r.env.Log, Metrics: r.metrics, OnEvent: r.onEvent, ServesNobody: r.servesNobody})
	r.clusters = append(r.clusters, &runningCluster{Cluster: cl, stop: r.env.Tasks.Start(cl.Run)})
}

// clusterLocked returns the configured cluster of that name, or nil.
func (r *Router) clusterLocked(name string) *relay.Cluster {
	for _, cl := range r.clusters {
		if cl.Name == name && !cl.removed {
			return cl.Cluster
		}
	}
	return nil
}

// findCluster returns the nodes of the configured cluster of that name, or nil.
func (r *Router) findCluster(name string) *cluster.Cluster {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cl := r.clusterLocked(name); cl != nil {
		return cl.Cluster
	}
	return nil
}

func (r *Router) allClusters() []*runningCluster {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.clusters)
}

func (r *Router) configuredClusters() []*runningCluster {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.clusters), func(cl *runningCluster) bool { return cl.removed })
}

// groupLocked returns the group of a client, which it makes if need be.
func (r *Router) groupLocked(s *pipeline.Session, config *conf.Database) *relay.Group {
	name := s.Database
	key := groupKey{name, cmp.Or(config.ServerUser, s.User), login.IsReadOnly(s, r.config())}
	if g := r.groups[key]; g == nil || g.Retired() {
		cl := r.clusterLocked(config.Cluster)
		db := r.databaseLocked(cl, cmp.Or(config.ServerName, name), config)
		account := login.NewAccount(db.Database, key.user, key.readOnly, r.config)
		account.SetRules(config, r.config().Users[key.user])
		if r.tallies[name] == nil {
			r.tallies[name] = new(relay.Tally)
		}
		r.groups[key] = cl.NewGroup(name, account, db.feeds, r.tallies[name])
		r.groups[key].Paused.Store(r.paused[""] || r.paused[name])
	}
	return r.groups[key]
}

func (r *Router) databaseLocked(cl *relay.Cluster, name string, config *conf.Database) *database {
	key := databaseKey{cl.Cluster, name}
	if r.databases[key] == nil {
		db := cl.NewDatabase(name, config, &r.catalogMemory, r.env.Log)
		paused := func() bool { return isPaused(cl, db) }
		r.databases[key] = &database{
			Database: db, stop: r.env.Tasks.Start(db.Catalog.Run),
			feeds: notify.New(notify.Options{Database: db, Tasks: r.env.Tasks, Logger: r.env.Log, Memory: r.env.Memory.Notifications, Paused: paused}),
		}
	}
	return r.databases[key]
}

// databaseOfLocked returns the database that a group uses.
func (r *Router) databaseOfLocked(g *relay.Group) *database {
	return r.databases[databaseKey{g.Cluster.Cluster, g.Account.Database.Name}]
}

// groupsLocked returns the groups of a database, or all if that is "". Retired
// groups are among them.
func (r *Router) groupsLocked(database string) (groups []*relay.Group) {
	for _, cl := range r.clusters {
		groups = append(groups, cl.Groups()...)
	}
	return slices.DeleteFunc(groups, func(g *relay.Group) bool { return database != "" && g.Database != database })
}

func (r *Router) allGroups() []*relay.Group {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.groupsLocked("")
}

func (r *Router) allClients() (clients []*relay.Client) {
	for _, g := range r.allGroups() {
		clients = append(clients, g.Clients()...)
	}
	return clients
}

// dropUnused forgets the groups that nobody uses, and all that only they needed.
func (r *Router) dropUnused() {
	r.mu.Lock()
	defer r.mu.Unlock()
	usedNames, usedDatabases := map[string]bool{}, map[*database]bool{}
	for _, g := range r.groupsLocked("") {
		if g.Retired() {
			g.CloseIdle()
		}
		if key := (groupKey{g.Database, g.Account.User, g.Account.ReadOnly}); !g.RemoveIfUnused() {
			usedNames[g.Database], usedDatabases[r.databaseOfLocked(g)] = true, true
		} else if r.groups[key] == g {
			delete(r.groups, key)
		}
	}
	// Clients can make up any number of names that only "*" matches.
	maps.DeleteFunc(r.tallies, func(name string, _ *relay.Tally) bool { return !usedNames[name] && r.config().Databases[name] == nil })
	for key, db := range r.databases {
		if !usedDatabases[db] {
			delete(r.databases, key)
			db.stop()
		}
	}
	r.clusters = slices.DeleteFunc(r.clusters, func(cl *runningCluster) bool {
		unused := cl.removed && len(cl.Groups()) == 0
		if unused {
			cl.stop()
		}
		return unused
	})
}
