package relay

import (
	"context"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/cluster"
	"pgtandem/router/topology"
)

// avoidTime is how long reads stay away from a replica that we could not log in to.
const avoidTime = time.Second

// A pool is a group's connections to one node. The backend.Pool keeps the queue
// and the limits, and this type opens the connections.
type pool struct {
	*backend.Pool[*server, ticket]
	env       *Env
	group     *Group
	node      *node
	failedAt  atomic.Int64 // when connecting last failed; 0 after a success
	renewedAt atomic.Int64 // older connections are not lent again
	// full is the server's 53300, if that is why connecting last failed.
	full atomic.Pointer[wire.Error]
	// roomUntil is when a login stops wanting the place of one connection; 0 if none does.
	roomUntil atomic.Int64

	laneTimer    *time.Timer
	laneTimerSet atomic.Bool
}

func newPool(g *Group, n *node) *pool {
	p := &pool{env: g.Cluster.env, group: g, node: n}
	p.Pool = n.slots.NewPool(p.limits(), func(spare bool) {
		p.env.Tasks.Go(func(ctx context.Context) { p.serve(ctx, spare) })
	})
	p.laneTimer = time.AfterFunc(time.Hour, p.checkLanes)
	p.laneTimer.Stop()
	return p
}

// size returns how many connections the pool may have now.
func (p *pool) size() int {
	if extra := p.group.extra.Load(); extra > 0 && (p.node.Role() == topology.Primary || p.group.readOnly()) {
		return p.group.rules().PoolSize + int(extra)
	}
	return p.group.rules().PoolSize
}

func (p *pool) limits() backend.Limits {
	g, rules := p.group, p.group.rules()
	_, perUser := p.env.Config().UserLimits(g.Account.User)
	limits := backend.Limits{
		Size: p.size(), IdleTimeout: rules.ServerIdleTimeout, MinSize: rules.MinPoolSize,
		Reserve: rules.ReservePoolSize, ReserveAfter: rules.ReservePoolTimeout,
		Caps: [2]backend.Cap{{Name: g.Database, Size: rules.MaxConnections}, {Name: g.Account.User, Size: perUser}},
	}
	if g.keeping.Load() {
		limits.IdleTimeout = 0
	} else if p.env.Lingering.Load() {
		limits.IdleTimeout, limits.MinSize = time.Second, 0
	}
	return limits
}

// failedLately reports whether the last attempt to connect failed a moment ago.
func (p *pool) failedLately() bool {
	at := time.Duration(p.failedAt.Load())
	return at != 0 && pipeline.Now()-at < avoidTime
}

// evict places every request in the queue again.
func (p *pool) evict() {
	for _, t := range p.Evict() {
		t.resume()
	}
}

// closeOne closes an idle connection, or else the next that comes free within a moment.
func (p *pool) closeOne() {
	const patience = 100 * time.Millisecond
	if !p.RetireLongestIdle() {
		p.roomUntil.Store(int64(pipeline.Now() + patience))
	}
}

// owesRoom reports, once for each closeOne, that a free connection is to be closed.
func (p *pool) owesRoom(now time.Duration) bool {
	until := p.roomUntil.Load()
	return int64(now) < until && p.roomUntil.CompareAndSwap(until, 0)
}

// serve is the life of one server connection.
func (p *pool) serve(ctx context.Context, spare bool) {
	role := p.node.Role()
	if role == topology.Down {
		p.connectFailed(ctx, spare, cluster.ErrNoNode)
		return
	}
	l, err := p.group.connect(ctx, p.node.Node, role)
	if err != nil {
		p.connectFailed(ctx, spare, err)
		return
	}
	s := newServer(p, l, role)
	p.failedAt.Store(0)
	p.Opened(s, spare)
	s.run(ctx)
	p.Closed(s)
	p.wakeIdle()
}

// connectFailed tells the waiters, unless the pool has other connections for
// them. They keep waiting through what may pass, and fail on what will not.
func (p *pool) connectFailed(ctx context.Context, spare bool, err error) {
	account := p.group.Account
	p.full.Store(cluster.TooManyConnections(err))
	p.group.keepIfLockedOut()
	if p.failedAt.Swap(int64(pipeline.Now())) == 0 && ctx.Err() == nil {
		p.env.Log.Warn("cannot connect to a server", "cluster", p.group.Cluster.Name, "node", p.node.Config().Name,
			"database", account.Database.Name, "user", account.User, "error", err)
	}
	p.env.Stats.connectFailures.Inc()
	refusal := cluster.Refusal(err)
	if refusal == nil {
		p.node.Recheck(nil)
	}
	switch empty := p.Failed(spare, pipeline.Now()); {
	case account.Replaced():
		p.evict() // which closes them
	case !empty:
	case p.node.Role() != topology.Primary && (refusal == nil || !p.group.readOnly()):
		p.evict() // another node may still take them
	case refusal != nil:
		for _, t := range p.Evict() {
			if t.lock() {
				t.client.abort(refusal)
				t.client.advanceAndUnlock()
			}
		}
	}
}
