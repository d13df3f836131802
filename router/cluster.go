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
	config   *conf.Cluster
	topology *topology.Cluster
	nodes    []*node
	wroteAt  atomic.Int64 // when the last write arrived

	mu      sync.Mutex
	parked  []ticket      // requests that no node can take
	changed chan struct{} // closed and replaced at each change of roles
}

type node struct {
	*conf.Node
	index int
	slots *backend.Node[*server, ticket]
	turns *metrics.Counter

	mu      sync.Mutex
	servers map[*server]struct{}
}

func (r *Router) newCluster(config *conf.Cluster, set *metrics.Set) *cluster {
	cl := &cluster{router: r, config: config, changed: make(chan struct{})}
	for i, n := range config.Nodes {
		cl.nodes = append(cl.nodes, &node{
			Node: n, index: i, servers: map[*server]struct{}{},
			slots: backend.NewNode[*server, ticket](n.MaxConnections),
			turns: set.NewCounter(labelled("pgtandem_node_turns_total", "cluster", config.Name, "node", n.Name)),
		})
	}
	cl.topology = topology.New(topology.Options{
		Config: config, OnChange: cl.follow, Logger: r.log, Metrics: set,
		Connect: func(ctx context.Context, n *conf.Node, applicationName string) (*pgconn.PgConn, error) {
			l, err := cl.dial(ctx, n, cl.monitor(), config.Monitor.Database, pipeline.Setting{Name: "application_name", Value: applicationName})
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
	return identity{cl.config.Monitor.User, pipeline.Credential{Password: cl.config.Monitor.Password}}
}

func (cl *cluster) dial(ctx context.Context, n *conf.Node, as identity, database string, startup ...pipeline.Setting) (*link.Link, error) {
	ctx, cancel := cl.withConnectTimeout(ctx)
	defer cancel()
	return link.Dial(ctx, link.Target{
		Address: n.Address, TLS: cl.config.TLS, User: as.user, Credential: as.credential, Database: database, Settings: startup,
	})
}

func (cl *cluster) withConnectTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if cl.config.ConnectTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, cl.config.ConnectTimeout)
}

// role returns what a node may be used as: Primary, Replica, or Down.
func role(view *topology.View, index int) topology.Role {
	switch {
	case view.Primary == index:
		return topology.Primary
	case view.Nodes[index].Role == topology.Replica:
		return topology.Replica
	}
	return topology.Down
}

// anyNode returns the primary, or else a readable replica, or nil.
func (cl *cluster) anyNode() *node {
	view := cl.topology.View()
	if view.Primary >= 0 {
		return cl.nodes[view.Primary]
	}
	if i := slices.IndexFunc(view.Nodes, func(n topology.NodeState) bool { return n.Readable }); i >= 0 && view.Settled {
		return cl.nodes[i]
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
		if state.Problem != "" {
			all = append(all, fmt.Sprintf("node %q: %s", cl.nodes[i].Name, state.Problem))
		}
	}
	return strings.Join(all, "; ")
}

// park holds t until the roles change, unless they have changed since view.
func (cl *cluster) park(t ticket, view *topology.View) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.topology.View().Primary != view.Primary {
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
	for _, n := range cl.nodes {
		was, is := role(before, n.index), role(after, n.index)
		if was == is && (after.Nodes[n.index].Readable || is != topology.Replica) {
			continue
		}
		for _, g := range cl.router.allGroups() {
			if g.cluster == cl {
				displaced = append(displaced, g.pools[n.index].Evict()...)
			}
		}
		// What runs on a promoted replica may finish; its connections are
		// replaced as they come up for use.
		if was != is && is != topology.Primary {
			n.hangUp(is)
		}
	}
	if before.Primary >= 0 && before.Primary != after.Primary {
		cl.router.leavePrimary(cl)
	}
	cl.mu.Lock()
	displaced, cl.parked = append(displaced, cl.parked...), nil
	close(cl.changed)
	cl.changed = make(chan struct{})
	cl.mu.Unlock()
	for _, t := range displaced {
		t.resume()
	}
}

func (n *node) allServers() []*server {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.servers))
}

// hangUp breaks the connections that were not opened for the given role.
func (n *node) hangUp(except topology.Role) {
	for _, s := range n.allServers() {
		if s.role != except {
			s.link.Conn.Hangup()
		}
	}
}
