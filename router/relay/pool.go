package relay

import (
	"context"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/backend"
	"pgtandem/router/cluster"
	"pgtandem/router/topology"
)

// avoidTime is how long reads stay away from a replica that we could not log in to.
const avoidTime = time.Second

// A pool is a group's connections to one node.
type pool struct {
	*backend.Pool[*server, ticket]
	env       *Env
	group     *Group
	node      *node
	failedAt  atomic.Int64 // when connecting last failed; 0 after a success
	renewedAt atomic.Int64 // older connections are not lent again
}

func newPool(g *Group, n *node) *pool {
	p := &pool{env: g.Cluster.env, group: g, node: n}
	p.Pool = n.slots.NewPool(g.limits(), func(spare bool) { p.env.Tasks.Go(func(context.Context) { p.serve(spare) }) })
	return p
}

// avoided reports whether the last attempt to connect failed a moment ago.
func (p *pool) avoided() bool {
	at := time.Duration(p.failedAt.Load())
	return at != 0 && pipeline.Now()-at < avoidTime
}

// evict has all who wait look for their place again.
func (p *pool) evict() {
	for _, t := range p.Evict() {
		t.resume()
	}
}

// wake puts idle servers to work on quick reads, which may have been waiting for
// a batch to end. No client's lock may be held.
func (p *pool) wake() {
	for s, ok := p.Wake(); ok; s, ok = p.Wake() {
		s.pass()
	}
}

// serve is the life of one server connection.
func (p *pool) serve(spare bool) {
	s, err := p.connect()
	if err != nil {
		p.connectFailed(spare, err)
		return
	}
	p.failedAt.Store(0)
	p.Opened(s, spare)
	s.run()
	p.Closed(s)
}

func (p *pool) connect() (*server, error) {
	as := p.node.Role()
	if as == topology.Down {
		return nil, cluster.ErrNoNode
	}
	l, err := p.group.Account.Connect(p.env.Tasks.Context(), p.node.Node, as)
	if err != nil {
		return nil, err
	}
	return newServer(p, l, as), nil
}

// connectFailed tells the waiters, unless the pool has other connections for
// them. They keep waiting through what may pass, and fail on what will not.
func (p *pool) connectFailed(spare bool, err error) {
	cl, r := p.group.Cluster, p.env
	if p.failedAt.Swap(int64(pipeline.Now())) == 0 && r.Tasks.Context().Err() == nil {
		r.Log.Warn("cannot connect to a server", "cluster", cl.Name, "node", p.node.Config().Name,
			"database", p.group.Account.Database.Name, "user", p.group.Account.User, "error", err)
	}
	r.Stats.connectFailures.Inc()
	refused := cluster.Refusal(err)
	if refused == nil {
		p.node.Recheck(nil)
	}
	if !p.Failed(spare, pipeline.Now()) {
		return
	}
	if p.node.Role() != primary {
		refused = nil // the primary may still take them
	} else if refused == nil {
		return
	}
	for _, t := range p.Evict() {
		if t.lock() {
			if t.client.stopWaiting(); refused != nil {
				t.client.reject(refused)
			}
			t.client.unlock()
		}
	}
	if refused != nil {
		p.group.Account.ExpireProfiles()
	}
}
