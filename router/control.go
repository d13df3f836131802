package router

import (
	"context"
	"slices"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// The methods in this file and in pause.go are operators' commands. Their errors
// are *wire.Error, and the database "" means all. Their effects outlast a
// reload, but not the process.

// Reconnect has each pooled connection of a database closed when it is next free.
func (r *Router) Reconnect(database string) error {
	groups, err := r.groupsOf(database)
	for _, g := range groups {
		g.profiles.expire()
		for _, p := range g.pools() {
			p.renewedAt.Store(int64(pipeline.Now()))
			p.RetireIdle()
		}
	}
	return err
}

// WaitClose returns when a database has no connection left that is to be closed.
func (r *Router) WaitClose(ctx context.Context, database string) error {
	if _, err := r.groupsOf(database); err != nil {
		return err
	}
	lingers := func(s ServerReport) bool { return s.Closing && (database == "" || s.Database == database) }
	if !pipeline.Poll(ctx, func() bool { return !slices.ContainsFunc(r.Servers(), lingers) }) {
		return wire.Errorf("57014", "transactions or pinned clients still have old server connections")
	}
	return nil
}

// Kill disconnects a database's clients and closes its pooled connections,
// whatever they are doing. It leaves the database paused.
func (r *Router) Kill(database string) error {
	groups, err := r.setPaused(database, true)
	for _, c := range r.allClients() {
		if slices.Contains(groups, c.group) {
			c.kill()
		}
	}
	for _, t := range r.allTunnels() {
		if err == nil && t.session.Replication == pipeline.Logical && (database == "" || t.session.Database == database) {
			t.Terminate(errShutdown)
		}
	}
	for _, g := range groups {
		for _, p := range g.pools() {
			p.RetireIdle()
		}
	}
	return err
}

// KillClient is Kill for the client whose report has this ID, and pauses nothing.
func (r *Router) KillClient(id uint64) error {
	for _, c := range r.allClients() {
		if c.id == id {
			c.kill()
			return nil
		}
	}
	return wire.Errorf("42704", "no such client: %d", id)
}

func (c *client) kill() {
	c.mu.Lock()
	defer c.unlock()
	reason := errShutdown
	if c.server != nil && c.server.framer.Midway() {
		reason = nil // it would land inside a message
	}
	c.dropServer()
	c.close(reason)
}

// Disable refuses or again admits new clients of one database.
func (r *Router) Disable(database string, disabled bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.disabled[database] && !r.knowsLocked(database):
		return errNoDatabase(database)
	case disabled:
		r.disabled[database] = true
	default:
		delete(r.disabled, database)
	}
	return nil
}

func (r *Router) refuseDisabled(database string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.disabled[database] {
		return wire.Errorf("55000", "database %q is disabled", database).WithHint("ENABLE in pgtandem's console admits clients again.")
	}
	return nil
}

// PausedAll reports whether every database is paused, also those to come.
func (r *Router) PausedAll() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.paused[""]
}

func (r *Router) groupsOf(database string) ([]*group, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if database != "" && !r.knowsLocked(database) {
		return nil, errNoDatabase(database)
	}
	return r.groupsOfLocked(database), nil
}

func (r *Router) groupsOfLocked(database string) (groups []*group) {
	for _, g := range r.groups {
		if database == "" || g.database == database {
			groups = append(groups, g)
		}
	}
	return groups
}

// DrainNode takes a replica out of use, and returns when its last pooled
// connection has closed. If ctx ends first, it stays drained. Should it be
// promoted, it serves as the primary all the same.
func (r *Router) DrainNode(ctx context.Context, cluster, name string) error {
	cl, n, err := r.findNode(cluster, name)
	if err != nil {
		return err
	}
	isPrimary := func() bool { return cl.topology.View().Primary == n.index }
	errPrimary := wire.Errorf("55000", "node %q is the primary", name).WithHint("Switch over first, or use PAUSE.")
	if isPrimary() {
		return errPrimary
	}
	n.drained.Store(true)
	emptied := pipeline.Poll(ctx, func() bool {
		if isPrimary() {
			return true
		}
		open := 0
		for _, p := range cl.poolsOn(n) {
			p.evict()
			p.RetireIdle()
			open += p.Stats().Open
		}
		return open == 0 || !n.drained.Load()
	})
	switch {
	case isPrimary():
		return errPrimary
	case !emptied:
		return wire.Errorf("57014", "node %q gets no new work, but transactions are still running on it", name)
	case !n.drained.Load():
		return wire.Errorf("55000", "another session has attached node %q", name)
	}
	return nil
}

// AttachNode undoes DrainNode.
func (r *Router) AttachNode(cluster, name string) error {
	cl, n, err := r.findNode(cluster, name)
	if err == nil {
		n.drained.Store(false)
		cl.unpark()
	}
	return err
}

func (r *Router) findNode(clusterName, name string) (*cluster, *node, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cl := r.clusterLocked(clusterName); cl != nil {
		for _, n := range cl.nodes() {
			if !n.removed && n.config().Name == name {
				return cl, n, nil
			}
		}
	}
	return nil, nil, wire.Errorf("42704", "no such node: %s", name)
}
