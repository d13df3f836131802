package router

import (
	"context"
	"slices"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/relay"
)

// The methods in this file and in pause.go are operators' commands. Their errors
// are *wire.Error, and the database "" means all. Their effects outlast a
// reload, but not the process.

// Reconnect has each pooled connection of a database closed when it is next free.
func (r *Router) Reconnect(database string) error {
	groups, err := r.groupsOf(database)
	for _, g := range groups {
		g.Reconnect()
	}
	return err
}

// WaitClose returns when a database has no connection left that is to be closed.
func (r *Router) WaitClose(ctx context.Context, database string) error {
	if _, err := r.groupsOf(database); err != nil {
		return err
	}
	lingers := func(s relay.ServerReport) bool { return s.Closing && (database == "" || s.Database == database) }
	if !pipeline.Poll(ctx, func() bool { return !slices.ContainsFunc(r.Servers(), lingers) }) {
		return wire.Errorf("57014", "transactions or pinned clients still have old server connections")
	}
	return nil
}

// Kill disconnects a database's clients and closes its pooled connections,
// whatever they are doing. It leaves the database paused.
func (r *Router) Kill(database string) error {
	groups, err := r.setPaused(database, true)
	for _, g := range groups {
		for _, c := range g.Clients() {
			c.Kill(errShutdown)
		}
		g.CloseIdle()
	}
	for _, t := range r.allTunnels() {
		if err == nil && t.Session.Replication == pipeline.Logical && (database == "" || t.Session.Database == database) {
			t.Terminate(errShutdown)
		}
	}
	return err
}

// KillClient is Kill for the client whose report has this ID, and pauses nothing.
func (r *Router) KillClient(id uint64) error {
	for _, c := range r.allClients() {
		if c.ID() == id {
			c.Kill(errShutdown)
			return nil
		}
	}
	return wire.Errorf("42704", "no such client: %d", id)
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

func (r *Router) groupsOf(database string) ([]*relay.Group, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if database != "" && !r.knowsLocked(database) {
		return nil, errNoDatabase(database)
	}
	return r.groupsLocked(database), nil
}

// DrainNode takes a replica out of use, and returns when its last pooled
// connection has closed. If ctx ends first, it stays drained. Should it be
// promoted, it serves as the primary all the same.
func (r *Router) DrainNode(ctx context.Context, clusterName, name string) error {
	cl, n, err := r.findNode(clusterName, name)
	if err != nil {
		return err
	}
	isPrimary := func() bool { return cl.Primary() == n }
	errPrimary := wire.Errorf("55000", "node %q is the primary", name).WithHint("Switch over first, or use PAUSE.")
	if isPrimary() {
		return errPrimary
	}
	n.Drained.Store(true)
	emptied := pipeline.Poll(ctx, func() bool {
		return isPrimary() || cl.Evacuate(n) == 0 || !n.Drained.Load()
	})
	switch {
	case isPrimary():
		return errPrimary
	case !emptied:
		return wire.Errorf("57014", "node %q gets no new work, but transactions are still running on it", name)
	case !n.Drained.Load():
		return wire.Errorf("55000", "another session has attached node %q", name)
	}
	return nil
}

// AttachNode undoes DrainNode.
func (r *Router) AttachNode(clusterName, name string) error {
	cl, n, err := r.findNode(clusterName, name)
	if err == nil {
		n.Drained.Store(false)
		cl.Unpark()
	}
	return err
}

// AcceptCluster takes a cluster as it is now: its one node that answers as a primary
// is the primary, even with another system identifier or on an earlier timeline.
func (r *Router) AcceptCluster(name string) error {
	cl := r.findCluster(name)
	if cl == nil {
		return wire.Errorf("42704", "no such cluster: %s", name).WithHint("SHOW NODES lists the names.")
	}
	if err := cl.Accept(); err != nil {
		return wire.Errorf("55000", "cannot accept cluster %q: %v", name, err).WithHint("SHOW NODES says what is wrong with each node.")
	}
	return nil
}

func (r *Router) findNode(clusterName, name string) (*relay.Cluster, *cluster.Node, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cl := r.clusterLocked(clusterName); cl != nil {
		for _, n := range cl.Nodes() {
			if n.Config().Name == name {
				return cl, n, nil
			}
		}
	}
	return nil, nil, wire.Errorf("42704", "no such node: %s", name)
}
