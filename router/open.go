package router

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/login"
	"pgtandem/router/relay"
	"pgtandem/router/tunnel"
)

// Open implements pipeline.Gate.
func (r *Router) Open(ctx context.Context, s *pipeline.Session) ([]pipeline.Setting, error) {
	startup, err := login.ReadStartup(s.Settings)
	if err != nil {
		return nil, err
	}
	if err := r.refuseDisabled(s.Database); err != nil {
		return nil, err
	}
	if s.Replication != "" {
		return r.openTunnel(ctx, s)
	}
	config := r.config()
	if config.Front.AddClientHost {
		startup.AddHost(s.Addr)
	}
	if refusal := r.env.Clients.Admit(s, config); refusal != nil {
		return nil, refusal
	}
	defer func() {
		if s.Handler == nil { // no group has taken it, perhaps because of a panic
			r.env.Clients.Remove(s)
		}
	}()
	status, err := r.admit(ctx, s, startup)
	if errors.Is(err, login.ErrRoleReplaced) { // which has retired the group, so there is a new one
		return r.admit(ctx, s, startup)
	}
	return status, err
}

func (r *Router) admit(ctx context.Context, s *pipeline.Session, startup login.Startup) ([]pipeline.Setting, error) {
	config := r.config()
	g := r.beginLogin(s)
	if g == nil {
		return nil, wire.Errorf("3D000", "database %q does not exist", s.Database).WithHint("It is not in pgtandem's configuration.")
	}
	defer g.EndLogin()
	profile, err := g.Account.LogIn(ctx, s.User, startup.Settings, g.Paused.Load())
	if err != nil {
		return nil, err
	}
	s.Notices = profile.Notices
	return g.Admit(s, profile, startup.Own, config), nil
}

// beginLogin returns a client's group, on which the caller must call EndLogin.
// It returns nil if the client's database is not served.
func (r *Router) beginLogin(s *pipeline.Session) *relay.Group {
	r.mu.Lock()
	defer r.mu.Unlock()
	config := r.config().Database(s.Database)
	if config == nil {
		return nil
	}
	g := r.groupLocked(s, config)
	g.BeginLogin()
	g.Account.Offer(s.Credential)
	return g
}

// ServerVersion returns the major version of the servers of a database, or 0 if that is unknown.
func (r *Router) ServerVersion(database string) int {
	config := r.config()
	if db := config.Database(database); db != nil && !config.IsConsole(database) {
		if cl := r.findCluster(db.Cluster); cl != nil {
			return cl.Version()
		}
	}
	return 0
}

// NewDirectory returns what runs auth_query for the front. Its goroutines end with r.
func (r *Router) NewDirectory() pipeline.Directory {
	return login.NewDirectory(login.DirectoryOptions{Config: r.config, Cluster: r.findCluster, Tasks: r.env.Tasks})
}

// openTunnel admits a replication client. It waits for a primary as a write would.
func (r *Router) openTunnel(ctx context.Context, s *pipeline.Session) ([]pipeline.Setting, error) {
	r.mu.Lock()
	config := r.config()
	db := s.Block(config)
	if db == nil {
		r.mu.Unlock()
		return nil, wire.Errorf("3D000", "database %q does not exist", s.Database).
			WithHint("It is not in pgtandem's configuration. With several clusters, pg_basebackup needs a database block named replication.")
	}
	cl := r.clusterLocked(db.Cluster).Cluster
	r.mu.Unlock()
	if db.Route == conf.RouteReplica || login.IsReadOnly(s, config) { // it would lead to the primary
		return nil, wire.Errorf("0A000", "a read-only endpoint takes no replication connections")
	}

	ctx, cancel := pipeline.WithTimeout(ctx, config.Front.QueueTimeout)
	defer cancel()
	s.Credential = login.ChooseCredential(config, s.User, s.Credential)
	t, err := tunnel.Open(ctx, cl, cmp.Or(db.ServerName, s.Database), s)
	if err != nil {
		return nil, login.Refuse(cl, err)
	}
	s.Handler = t
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tunnels[t] = config
	r.env.Tasks.Go(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { t.Terminate(errShutdown) })()
		t.Run()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.tunnels, t)
	})
	return t.Parameters(), nil
}

func (r *Router) allTunnels() []*tunnel.Tunnel {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.tunnels))
}

// watchTunnels ends those that a failover or a reload has ruled out.
func (r *Router) watchTunnels() {
	r.mu.Lock()
	defer r.mu.Unlock()
	config := r.config()
	for t, allowedBy := range r.tunnels {
		t.CheckPrimary()
		if allowedBy == config {
			continue
		}
		r.tunnels[t] = config
		if db := t.Session.Block(config); db == nil || db.Cluster != t.Cluster.Name || !login.MayStay(t.Session, config) || login.IsReadOnly(t.Session, config) {
			t.Terminate(relay.ErrReconfigured)
		}
	}
}
