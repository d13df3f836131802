package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// A Node is one PostgreSQL server of a cluster.
type Node struct {
	// Drained is set while an operator wants no reads sent to the node.
	Drained atomic.Bool

	cluster   *Cluster
	index     int // for the monitor
	limit     Limit
	config    atomic.Pointer[conf.Node]
	removed   atomic.Bool
	changedAt atomic.Int64
	fullAt    atomic.Int64 // when it last answered a counted connection with 53300
}

// ClusterName returns the name of the node's cluster.
func (n *Node) ClusterName() string { return n.cluster.Name }

// Config returns the node's configuration, or its last one if it was removed.
func (n *Node) Config() *conf.Node { return n.config.Load() }

// Removed reports whether a reload has taken the node out. It never comes back.
func (n *Node) Removed() bool { return n.removed.Load() }

// State returns the monitor's verdict on the node.
func (n *Node) State() topology.NodeState {
	if nodes := n.cluster.monitor.View().Nodes; n.index < len(nodes) {
		return nodes[n.index]
	}
	return topology.NodeState{}
}

// Role returns what the node may be used as: Primary, Replica or Down.
func (n *Node) Role() topology.Role { return roleIn(n.cluster.monitor.View(), n.index) }

func roleIn(view *topology.View, index int) topology.Role {
	switch {
	case view.Primary == index:
		return topology.Primary
	case index < len(view.Nodes) && view.Nodes[index].Role == topology.Replica:
		return topology.Replica
	}
	return topology.Down
}

// RoleSince returns when the node got its role.
func (n *Node) RoleSince() time.Time { return pipeline.TimeOf(time.Duration(n.changedAt.Load())) }

func (n *Node) roleChanged(was, is topology.Role, announce bool) {
	n.changedAt.Store(int64(pipeline.Now()))
	if cl := n.cluster; announce && !n.Removed() && cl.onEvent != nil {
		cl.onEvent(Event{cl.Name, n.Config().Name, n.Config().Address, was.String(), is.String()})
	}
}

// Lag returns how far the node is behind the primary, if that is known.
func (n *Node) Lag() (time.Duration, bool) { return n.cluster.monitor.Lag(n.index) }

// RoundTrip returns the time of the node's quickest answer, or 0 if there has been none.
func (n *Node) RoundTrip() time.Duration { return n.cluster.monitor.RoundTrip(n.index) }

// Fresh reports whether the node is a readable replica that has replayed all
// that need covers. The answer holds for connections that were open before the call.
func (n *Node) Fresh(need topology.Mark) bool { return n.cluster.monitor.Fresh(n.index, need) }

// AwaitFresh returns how long it is worth waiting for the node to become fresh
// for need. Unless that is 0, w.Wake(token) is called when it has, which may be
// later or never.
func (n *Node) AwaitFresh(need topology.Mark, w topology.Waiter, token uint64) (patience time.Duration) {
	return n.cluster.monitor.Await(need, n.index, w, token)
}

// Recheck has the node probed soon, and never blocks. Unless done is nil, another
// goroutine calls it with the outcome.
func (n *Node) Recheck(done func(topology.NodeState)) { n.cluster.monitor.Recheck(n.index, done) }

// Vet checks that a new connection leads to this node, and that the node has the role.
func (n *Node) Vet(ctx context.Context, l *link.Link, role topology.Role) error {
	ctx, cancel := n.cluster.WithConnectTimeout(ctx)
	defer cancel()
	return n.cluster.monitor.Vet(ctx, n.index, role, l.Query)
}
