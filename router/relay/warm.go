package relay

import (
	"context"
	"sync"

	"pgtandem/pipeline"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// PoolSizes returns how many connections the group has, by node.
func (g *Group) PoolSizes() map[string]int {
	sizes := map[string]int{}
	for _, p := range g.pools() {
		sizes[p.node.Config().Name] += p.Stats().Open
	}
	return sizes
}

// WarmUp prepares for clients that come all at once, who would otherwise each wait for a login. It has the
// catalog read, and opens half as many connections as sizes has, since the server still has those too.
func (g *Group) WarmUp(ctx context.Context, sizes map[string]int) {
	var opening sync.WaitGroup
	defer opening.Wait()
	for _, p := range g.pools() {
		opening.Go(func() {
			opened := func() bool { return p.Stats().Opening == 0 }
			for !g.Paused.Load() && p.node.Role() != topology.Down && p.Grow((sizes[p.node.Config().Name]+1)/2) && pipeline.Poll(ctx, opened) {
			}
		})
	}
	g.ask(ctx, catalog.Question{Scope: catalog.AnySchema, Statement: new(classify.Statement)})
}

// ask returns when the catalog has answered or given up.
func (g *Group) ask(ctx context.Context, q catalog.Question) {
	done := make(chan struct{})
	if g.catalog.Learn([]catalog.Question{q}, func() { close(done) }) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
