package router

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/router/login"
	"pgtandem/router/relay"
	"pgtandem/router/session"
)

// This file has what the router takes from the process that it follows, and gives to the next.

// holds are the operator's commands that are in force.
type holds struct {
	Paused, Disabled []string
	Drained          [][2]string // cluster and node
}

var holdsTopic = fleet.Topic[bool, holds]("holds")

func (r *Router) joinFleet(f *fleet.Fleet) {
	if r.env.Fleet = f; f == nil {
		return
	}
	holdsTopic.Handle(f, r.holds)
	poolsTopic.Handle(f, r.poolSizes)
	relay.AnswerFleet(f, func(name string) *relay.Cluster {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.clusterLocked(name)
	})
	f.OnOverlapEnd(func() {
		for _, cl := range r.allClusters() {
			cl.CountWrite(true) // which stands for all that the other process has acknowledged
		}
	})
}

func (r *Router) holds(context.Context, bool) (h holds) {
	for _, n := range r.Nodes() {
		if n.Drained {
			h.Drained = append(h.Drained, [2]string{n.Cluster, n.Name})
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h.Paused, h.Disabled = slices.Collect(maps.Keys(r.paused)), slices.Collect(maps.Keys(r.disabled))
	return h
}

// InheritHolds puts in force what is so in the siblings. It must precede the first client.
func (r *Router) InheritHolds(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, 3*time.Second)
	defer stop()
	for _, a := range holdsTopic.Ask(ctx, r.env.Fleet, fleet.Siblings, true) {
		if a.Err != nil {
			r.env.Log.Warn("cannot ask the other process what is paused", "error", a.Err)
		}
		for _, node := range a.Value.Drained {
			if _, n, err := r.findNode(node[0], node[1]); err == nil {
				n.Drained.Store(true)
			}
		}
		r.mu.Lock()
		for _, database := range a.Value.Paused {
			r.paused[database] = true
			r.env.Log.Info("took over a pause", "database", cmp.Or(database, "all"))
		}
		for _, database := range a.Value.Disabled {
			r.disabled[database] = true
		}
		r.mu.Unlock()
	}
}

// Linger has idle server connections closed soon, for a process that takes no new clients.
func (r *Router) Linger() {
	r.env.Lingering.Store(true)
	for _, g := range r.allGroups() {
		g.ApplyLimits()
	}
}

// Expect implements pipeline.Adopter.
func (r *Router) Expect(ctx context.Context, s *pipeline.Session) error {
	return r.logInAgain(ctx, s, func(g *relay.Group, _ *session.Profile) error {
		ctx, stop := context.WithTimeout(ctx, warmUpTime)
		defer stop()
		sizes := map[string]int{}
		for _, a := range poolsTopic.Ask(ctx, r.env.Fleet, fleet.Siblings, poolName{g.Database, g.Account.User, g.Account.ReadOnly}) {
			for node, size := range a.Value {
				sizes[node] = max(sizes[node], size)
			}
		}
		g.WarmUp(ctx, sizes)
		return nil
	})
}

// warmUpTime leaves time to answer the process that waits for Expect.
const warmUpTime = time.Second

// A poolName is a groupKey that can be sent.
type poolName struct {
	Database, User string
	ReadOnly       bool
}

// poolsTopic asks for the connections of a group, by node.
var poolsTopic = fleet.Topic[poolName, map[string]int]("pools")

func (r *Router) poolSizes(_ context.Context, name poolName) map[string]int {
	r.mu.Lock()
	g := r.groups[groupKey{name.Database, name.User, name.ReadOnly}]
	r.mu.Unlock()
	if g == nil {
		return map[string]int{}
	}
	return g.PoolSizes()
}

// Adopt implements pipeline.Adopter.
func (r *Router) Adopt(ctx context.Context, s *pipeline.Session, state []byte) (arrival pipeline.Arrival, err error) {
	moved, err := relay.DecodeMoved(state)
	if err != nil {
		return nil, err
	}
	err = r.logInAgain(ctx, s, func(g *relay.Group, p *session.Profile) (err error) {
		arrival, err = g.Adopt(ctx, s, moved, p)
		return err
	})
	return arrival, err
}

// logInAgain judges a client that has logged in elsewhere as a reload would, and then calls admit.
func (r *Router) logInAgain(ctx context.Context, s *pipeline.Session, admit func(*relay.Group, *session.Profile) error) error {
	if config := r.config(); config.IsConsole(s.Database) || !login.MayStay(s, config) {
		return pipeline.ErrNotServed
	}
	g := r.beginLogin(s)
	if g == nil {
		return pipeline.ErrNotServed
	}
	defer g.EndLogin()
	profile, err := g.Account.LogIn(ctx, s.User, nil, g.Paused.Load())
	if err != nil {
		return err
	}
	return admit(g, profile)
}
