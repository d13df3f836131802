package router

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/backend"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// A cluster is a primary and its replicas, as the router uses them.
type cluster struct {
	router   *Router
	name     string
	current  atomic.Pointer[conf.Cluster] // with nil for each removed node
	stop     context.CancelFunc
	removed  bool         // guarded by Router.mu
	seenAt   atomic.Int64 // when it last had a usable node
	topology *topology.Cluster
	nodeList atomic.Pointer[[]*node] // may be longer than a view's
	wroteAt  atomic.Int64            // when the last write arrived

	mu      sync.Mutex
	parked  []ticket      // requests that no node can take
	changed chan struct{} // closed and replaced at each change of roles
}

type node struct {
	current   atomic.Pointer[conf.Node]
	removed   bool // guarded by Router.mu
	index     int
	slots     *backend.Node[*server, ticket]
	turns     *metrics.Counter
	drained   atomic.Bool
	changedAt atomic.Int64 // when it got its role

	mu      sync.Mutex
	servers map[*server]struct{}
}

func (cl *cluster) config() *conf.Cluster { return cl.current.Load() }

func (cl *cluster) nodes() []*node { return *cl.nodeList.Load() }

func (n *node) config() *conf.Node { return n.current.Load() }

func (cl *cluster) newNode(config *conf.Node, index int) *node {
	return &node{
		index: index, servers: map[*server]struct{}{},
		slots: backend.NewNode[*server, ticket](config.MaxConnections),
		turns: cl.router.nodeStats(cl.name, config.Name),
	}
}

func (cl *cluster) start() {
	var ctx context.Context
	ctx, cl.stop = context.WithCancel(cl.router.tasks.Context())
	cl.router.tasks.Go(func(context.Context) { cl.topology.Run(ctx) })
}

func (r *Router) newCluster(config *conf.Cluster) *cluster {
	cl := &cluster{router: r, name: config.Name, changed: make(chan struct{})}
	cl.nodeList.Store(new([]*node))
	cl.reconfigureLocked(config)
	cl.topology = topology.New(topology.Options{
		Config: cl.config(), OnChange: cl.follow, Logger: r.log, Metrics: r.metrics,
		Connect: func(ctx context.Context, n *conf.Node, applicationName string) (*pgconn.PgConn, error) {
			l, err := cl.dial(ctx, n, cl.monitor(), cl.config().Monitor.Database, pipeline.Setting{Name: "application_name", Value: applicationName})
			if err != nil {
				return nil, err
			}
			return l.PgConn()
		},
	})
	return cl
}

// An identity is whom to log in as.
type identity struct {
	user       string
	credential pipeline.Credential
}

func (cl *cluster) monitor() identity {
	return identity{cl.config().Monitor.User, pipeline.Credential{Password: cl.config().Monitor.Password}}
}

func (cl *cluster) dial(ctx context.Context, n *conf.Node, as identity, database string, startup ...pipeline.Setting) (*link.Link, error) {
	ctx, cancel := cl.withConnectTimeout(ctx)
	defer cancel()
	return link.Dial(ctx, link.Target{
		Address: n.Address, TLS: cl.config().TLS, User: as.user, Credential: as.credential, Database: database, Settings: startup,
	})
}

func (cl *cluster) withConnectTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if cl.config().ConnectTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, cl.config().ConnectTimeout)
}

// role returns what a node may be used as: Primary, Replica, or Down.
func role(view *topology.View, index int) topology.Role {
	switch {
	case view.Primary == index:
		return topology.Primary
	case index < len(view.Nodes) && view.Nodes[index].Role == topology.Replica:
		return topology.Replica
	}
	return topology.Down
}

// primary returns nil unless there is exactly one.
func (cl *cluster) primary() *node {
	if i := cl.topology.View().Primary; i >= 0 {
		return cl.nodes()[i]
	}
	return nil
}

// anyNode returns the primary, or else a readable replica, or nil.
func (cl *cluster) anyNode() *node {
	if n := cl.primary(); n != nil {
		return n
	}
	view := cl.topology.View()
	if i := slices.IndexFunc(view.Nodes, func(n topology.NodeState) bool { return n.Readable }); i >= 0 && view.Settled {
		return cl.nodes()[i]
	}
	return nil
}

var errNoNode = errors.New("no node is usable")

// awaitNode waits until anyNode has one.
func (cl *cluster) awaitNode(ctx context.Context) (*node, error) {
	for {
		cl.mu.Lock()
		changed := cl.changed
		cl.mu.Unlock()
		if n := cl.anyNode(); n != nil {
			return n, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %s", errNoNode, cl.problems())
		}
	}
}

// problems says, for people, what is wrong with the nodes.
func (cl *cluster) problems() string {
	var all []string
	for i, state := range cl.topology.View().Nodes {
		if state.Problem != "" && cl.config().Nodes[i] != nil {
			all = append(all, fmt.Sprintf("node %q: %s", cl.nodes()[i].config().Name, state.Problem))
		}
	}
	return strings.Join(all, "; ")
}

// park holds t until unpark, if there is still a cause to.
func (cl *cluster) park(t ticket, cause func() bool) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if !cause() {
		return false
	}
	if len(cl.parked) == cap(cl.parked) {
		cl.parked = slices.DeleteFunc(cl.parked, func(t ticket) bool { return !t.Live() })
	}
	cl.parked = append(cl.parked, t)
	return true
}

// follow adapts to a change of roles.
func (cl *cluster) follow(before, after *topology.View) {
	var displaced []ticket
	for _, n := range cl.nodes()[:len(after.Nodes)] {
		was, is := role(before, n.index), role(after, n.index)
		if was == is && (is != topology.Replica || after.Nodes[n.index].Readable) {
			continue
		}
		if was != is {
			n.changedAt.Store(int64(pipeline.Now()))
		}
		if was != is && before.Settled && cl.config().Nodes[n.index] != nil {
			cl.announce(n, was, is)
		}
		for _, p := range cl.poolsOn(n) {
			displaced = append(displaced, p.Evict()...)
		}
		// What runs on a promoted replica may finish; its connections are
		// replaced as they come up for use.
		// So may what runs on a replica that was only taken out of the configuration.
		if was == topology.Replica && cl.config().Nodes[n.index] == nil {
			for _, p := range cl.poolsOn(n) {
				p.RetireIdle()
			}
		} else if was != is && is != topology.Primary {
			n.hangUp(is)
		}
	}
	if before.Primary >= 0 && before.Primary != after.Primary {
		cl.router.leavePrimary(cl)
	}
	for _, t := range displaced {
		t.resume()
	}
	cl.unpark()
}

// unpark has every request and login that waits for a node look again.
func (cl *cluster) unpark() {
	cl.mu.Lock()
	parked := cl.parked
	close(cl.changed)
	cl.parked, cl.changed = nil, make(chan struct{})
	cl.mu.Unlock()
	for _, t := range parked {
		t.resume()
	}
}

// An Event is a node's change of role. A role is "primary", "replica" or "down".
type Event struct{ Cluster, Node, Address, Was, Is string }

func (cl *cluster) announce(n *node, was, is topology.Role) {
	if tell := cl.router.onEvent; tell != nil {
		tell(Event{cl.name, n.config().Name, n.config().Address, was.String(), is.String()})
	}
}

func (cl *cluster) seenLately() bool {
	at := time.Duration(cl.seenAt.Load())
	return at != 0 && pipeline.Now()-at < cl.router.config().Front.QueueTimeout
}

func (n *node) allServers() []*server {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.servers))
}

// poolsOn returns each group's pool on a node that has been in a view.
func (cl *cluster) poolsOn(n *node) (pools []*pool) {
	for _, g := range cl.router.allGroups() {
		if g.cluster == cl {
			pools = append(pools, g.pools()[n.index])
		}
	}
	return pools
}

// hangUp breaks the connections that were not opened for the given role.
func (n *node) hangUp(except topology.Role) {
	for _, s := range n.allServers() {
		if s.role != except {
			s.link.Conn.Hangup()
		}
	}
}
