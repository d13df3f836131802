package router

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/topology"
)

const (
	// resumePatience is how long Resume waits for probes and notification feeds.
	resumePatience = 5 * time.Second
)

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
		if resumed = slices.ContainsFunc(groups, func(g *group) bool { return !g.paused.Load() && g.hasServers() }); resumed {
			return true
		}
		for _, g := range groups {
			for _, p := range g.pools() {
				p.evict()
				p.RetireIdle()
			}
		}
		return !slices.ContainsFunc(groups, (*group).hasServers)
	})
	if resumed {
		return wire.Errorf("55000", "another session has run RESUME")
	}
	if !drained {
		return wire.Errorf("57014", "paused, but transactions or pinned clients still have server connections").
			WithHint("Run PAUSE again to go on waiting, or RESUME.")
	}
	return nil
}

// Resume undoes Pause, once it has looked at the nodes afresh: their roles have
// probably changed.
func (r *Router) Resume(ctx context.Context, database string) error {
	ctx, cancel := context.WithTimeout(ctx, resumePatience)
	defer cancel()
	var probes sync.WaitGroup
	for _, cl := range r.allClusters() {
		for i := range cl.topology.View().Nodes {
			probes.Add(1)
			cl.topology.Recheck(i, func(topology.NodeState) { probes.Done() })
		}
	}
	probes.Wait() // each has a deadline
	for _, g := range r.allGroups() {
		if g.paused.Load() && (database == "" || g.database == database) {
			g.db.eachFeed(func(f *feed) {
				if !pipeline.Poll(ctx, f.live) {
					f.stop() // it would miss what the clients are about to send
				}
			})
		}
	}
	groups, err := r.setPaused(database, false)
	for _, g := range groups {
		g.cluster.unpark()
	}
	return err
}

// setPaused returns the groups that it concerns.
func (r *Router) setPaused(database string, paused bool) (groups []*group, err error) {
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
	groups = r.groupsOfLocked(database)
	for _, g := range groups {
		g.paused.Store(paused)
	}
	r.log.Info("changed pause", "paused", paused, "database", cmp.Or(database, "all"))
	return groups, nil
}

// knowsLocked reports whether a database has a block or clients. One that only
// "*" would match is probably mistyped, and a command must not seem to succeed.
func (r *Router) knowsLocked(database string) bool {
	for key := range r.groups {
		if key.database == database {
			return true
		}
	}
	return r.config().Databases[database] != nil
}

func errNoDatabase(name string) error {
	return wire.Errorf("3D000", "no such database: %s", name).WithHint("It has no block of its own and no clients. Names are case-sensitive.")
}

// isPaused reports whether all who use db are paused, and have finished.
func (r *Router) isPaused(db *database) bool {
	return !slices.ContainsFunc(r.allGroups(), func(g *group) bool { return g.db == db && (!g.paused.Load() || g.hasServers()) })
}
