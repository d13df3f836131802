package router

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// avoidTime is how long reads stay away from a replica that we could not log in to.
const avoidTime = time.Second

// A pool is a group's connections to one node.
type pool struct {
	*backend.Pool[*server, ticket]
	router    *Router
	group     *group
	node      *node
	failedAt  atomic.Int64 // when connecting last failed; 0 after a success
	renewedAt atomic.Int64 // older connections are not lent again
}

func (r *Router) newPool(g *group, n *node) *pool {
	p := &pool{router: r, group: g, node: n}
	p.Pool = n.slots.NewPool(g.limits(), func(spare bool) { r.tasks.Go(func(context.Context) { p.serve(spare) }) })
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
	cl := p.group.cluster
	as := role(cl.topology.View(), p.node.index)
	if as == topology.Down {
		return nil, errNoNode
	}
	l, err := cl.dial(p.router.tasks.Context(), p.node.config(), p.group.serverLogin(), p.group.db.name, p.group.profiles.likePrimary(as)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := cl.withConnectTimeout(p.router.tasks.Context())
	defer cancel()
	if err := cl.topology.Vet(ctx, p.node.index, as, l.Query); err != nil {
		l.Close()
		return nil, err
	}
	return newServer(p, l, as), nil
}

// connectFailed tells the waiters, unless the pool has other connections for
// them. They keep waiting through what may pass, and fail on what will not.
func (p *pool) connectFailed(spare bool, err error) {
	cl, r := p.group.cluster, p.router
	if p.failedAt.Swap(int64(pipeline.Now())) == 0 && r.tasks.Context().Err() == nil {
		r.log.Warn("cannot connect to a server", "cluster", cl.name, "node", p.node.config().Name,
			"database", p.group.db.name, "user", p.group.user, "error", err)
	}
	r.stats.connectFailures.Inc()
	refused := refusal(err)
	if refused == nil {
		cl.topology.Recheck(p.node.index, nil)
	}
	if !p.Failed(spare, pipeline.Now()) {
		return
	}
	if cl.topology.View().Primary != p.node.index {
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
		p.group.profiles.expire()
	}
}

// refusal returns the error for the client if err says that a server will not
// let this login in, however long we wait.
func refusal(err error) *wire.Error {
	if errors.Is(err, link.ErrCredential) {
		return wire.Errorf("28000", "pgtandem has no credential that the server accepts for this user").
			WithHint("If the password has changed, connect again with the new one. " + seeLog)
	}
	e, ok := errors.AsType[*wire.Error](err)
	if !ok || len(e.Code) < 2 {
		return nil
	}
	switch e.Code[:2] {
	case "08", "53", "57", "58": // connection, resources, shutting down or starting, system
		return nil
	case "28":
		return wire.Errorf(e.Code, "the server refused pgtandem's login: %s", e.Message).WithHint("Its configuration and the server may disagree about this user.")
	}
	return e
}
