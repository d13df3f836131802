package relay

import (
	"context"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/cluster"
)

// This file has how a group follows what the servers say to its logins.

const (
	// After a change to some role or database, a group that nobody logs in to finds
	// out within maxRefreshGap whether it is concerned.
	maxRefreshGap = time.Minute
	// refreshPause follows a refresh that no server answered.
	refreshPause = time.Second
)

// refresh is the state of the logins that a group makes for no client.
type refresh struct {
	running  atomic.Bool
	answered atomic.Uint64 // topology.Changes.Logins, as of the last one that was answered
}

// rolesChanged is for a commit that may have changed who can log in, or how. Every
// later login to the cluster asks a server. It never blocks, and a client may be locked.
func (g *Group) rolesChanged() {
	g.Cluster.Changes.Announce()
	if n := g.Cluster.Primary(); n != nil {
		n.Recheck(nil)
	}
}

// OpenOn implements login.Pools.
func (g *Group) OpenOn(n *cluster.Node) int {
	stats := g.poolOn(n).Stats()
	return stats.Open - stats.Opening
}

// CloseOne implements login.Pools.
func (g *Group) CloseOne(n *cluster.Node) { g.poolOn(n).closeOne() }

// WatchLogins finds out whether a change on the servers concerns a group's
// connections, before a timeout closes one that could not be replaced. Call it
// several times a second. It never blocks.
func (cl *Cluster) WatchLogins() {
	for _, g := range cl.Groups() {
		g.watchLogin()
	}
}

func (g *Group) watchLogin() {
	g.keepIfLockedOut()
	gap := maxRefreshGap
	for _, timeout := range []time.Duration{g.rules().ServerIdleTimeout, g.rules().ServerLifetime} {
		if timeout > 0 {
			gap = min(gap, timeout/2)
		}
	}
	changes := g.Cluster.Changes.Logins()
	if changes == g.refresh.answered.Load() || !g.Account.NeedsRefresh(gap) || !g.hasClients() || !g.HasServers() ||
		g.Retired() || g.Paused.Load() || g.Cluster.Primary() == nil || g.refresh.running.Swap(true) {
		return
	}
	g.Cluster.env.Tasks.Go(func(ctx context.Context) {
		defer g.refresh.running.Store(false)
		if g.Account.Refresh(ctx) {
			g.refresh.answered.Store(changes)
			g.keepIfLockedOut()
		} else {
			pipeline.Sleep(ctx, refreshPause)
		}
	})
}

// keepIfLockedOut suspends the idle timeout while the group has clients and could
// not log in again.
func (g *Group) keepIfLockedOut() {
	if keep := g.Account.LockedOut() && g.hasClients(); g.keeping.Swap(keep) != keep {
		g.ApplyLimits()
	}
}

func (g *Group) hasClients() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.clients) > 0
}
