package router

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/notify"
	"pgtandem/router/relay"
	"pgtandem/router/topology"
)

// resumePatience is how long Resume waits for probes and notification feeds.
const resumePatience = 5 * time.Second

// Pause holds new turns of a database, or of all if that is "", and returns when
// the running ones have ended and every pooled connection is closed. Held turns
// do not time out. If ctx ends first, the database stays paused.
func (r *Router) Pause(ctx context.Context, database string) error {
	groups, err := r.setPaused(database, true)
	if err != nil {
		return err
	}
	resumed := false
	drained := pipeline.Poll(ctx, func() bool {
		if resumed = slices.ContainsFunc(groups, func(g *relay.Group) bool { return !g.Paused.Load() && g.HasServers() }); resumed {
			return true
		}
		for _, g := range groups {
			g.Evacuate()
		}
		return !slices.ContainsFunc(groups, (*relay.Group).HasServers)
	})
	if resumed {
		return wire.Errorf("55000", "another session has run RESUME")
	}
	if !drained {
		e := wire.Errorf("57014", "paused, but transactions or pinned clients still have server connections")
		e.Detail = describeHolders(groups)
		return e.WithHint("Run PAUSE again to go on waiting, or RESUME.")
	}
	return nil
}

// Resume undoes Pause, once it has looked at the nodes afresh: their roles have
// probably changed.
func (r *Router) Resume(ctx context.Context, database string) error {
	ctx, cancel := context.WithTimeout(ctx, resumePatience)
	defer cancel()
	var probes sync.WaitGroup
	var feeds []*notify.Feeds
	var paused []*runningCluster
	r.mu.Lock()
	for _, cl := range r.clusters {
		if r.pausesLocked(cl) {
			paused = append(paused, cl)
		}
		for _, n := range cl.Nodes() {
			probes.Add(1)
			n.Recheck(func(topology.NodeState) { probes.Done() })
		}
	}
	for _, g := range r.groupsLocked(database) {
		if g.Paused.Load() {
			feeds = append(feeds, r.databaseOfLocked(g).feeds)
		}
	}
	r.mu.Unlock()
	probes.Wait() // each has a deadline
	for _, cl := range paused {
		cl.AcceptUpgrade()
	}
	for _, f := range feeds {
		f.AwaitLive(ctx)
	}
	groups, err := r.setPaused(database, false)
	for _, g := range groups {
		g.Cluster.Unpark()
	}
	return err
}

// pausesLocked reports whether any database of a cluster is paused.
func (r *Router) pausesLocked(cl *runningCluster) bool {
	for name := range r.paused {
		if db := r.config().Database(name); name == "" || db != nil && db.Cluster == cl.Name {
			return true
		}
	}
	return false
}

// setPaused returns the groups that it concerns.
func (r *Router) setPaused(database string, paused bool) (groups []*relay.Group, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case database != "" && !r.paused[database] && !r.knowsLocked(database):
		return nil, errNoDatabase(database)
	case paused:
		r.paused[database] = true
	case database == "":
		clear(r.paused)
	case r.paused[""]:
		return nil, wire.Errorf("55000", "all databases are paused").WithHint("Run RESUME without a name.")
	default:
		delete(r.paused, database)
	}
	groups = r.groupsLocked(database)
	for _, g := range groups {
		g.Paused.Store(paused)
	}
	r.env.Log.Info("changed pause", "paused", paused, "database", cmp.Or(database, "all"))
	return groups, nil
}

// knowsLocked reports whether a database has a block or clients. One that only
// "*" would match is probably mistyped, and a command must not seem to succeed.
func (r *Router) knowsLocked(database string) bool {
	return r.config().Databases[database] != nil || database != "" && (len(r.groupsLocked(database)) > 0 || database == r.vouched && r.config().Database(database) != nil)
}

// Vouch says that another process knows a database, so that a command about it is no mistake.
func (r *Router) Vouch(database string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.vouched = database
}

func errNoDatabase(name string) error {
	return wire.Errorf("3D000", "no such database: %s", name).WithHint("It has no block of its own and no clients. Names are case-sensitive.")
}

// isPaused reports whether all who use db are paused, and have finished.
func isPaused(cl *relay.Cluster, db *cluster.Database) bool {
	return !slices.ContainsFunc(cl.Groups(), func(g *relay.Group) bool { return g.Account.Database == db && (!g.Paused.Load() || g.HasServers()) })
}
