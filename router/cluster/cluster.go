// Package cluster is a primary and its replicas as the router uses them: which
// nodes there are, what role each has, and how to connect to them.
//
// Package topology knows a node by its index. That index stays inside this
// package, and everyone else holds a *Node.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// A Monitor finds out the nodes' roles and freshness. Its methods are those of
// topology.Cluster.
type Monitor interface {
	Run(context.Context)
	Reconfigure(*conf.Cluster)
	View() *topology.View
	Lag(node int) (time.Duration, bool)
	RoundTrip(node int) time.Duration
	Recheck(node int, done func(topology.NodeState))
	Accept() error
	AcceptUpgrade()
	Vet(ctx context.Context, node int, role topology.Role, query func(context.Context, string) ([][]string, error)) error

	Wrote(async bool) topology.Mark
	LastWrite() topology.Mark
	Now() topology.Mark
	Fresh(node int, need topology.Mark) bool
	Await(need topology.Mark, node int, w topology.Waiter, token uint64) time.Duration
}

// An Observer keeps connections to a cluster's nodes.
type Observer interface {
	// NodeConfigured is called for each node of each configuration. A new node
	// gets no role before the call has returned. The result is the node's limit,
	// which must be the same one each time.
	NodeConfigured(*Node) Limit
	// NodesChanged is called, in order and with no lock held, when a role or
	// anything else that bears on routing has changed.
	NodesChanged([]Change)
}

// A Change is a node that has a new role, or a replica that must not be read.
type Change struct {
	Node    *Node
	Was, Is topology.Role
}

// An Event is a node's change of role. A role is "primary", "replica" or "down".
type Event struct{ Cluster, Node, Address, Was, Is string }

// Options are what a Cluster is made from.
type Options struct {
	Config  *conf.Cluster
	Logger  *slog.Logger
	Metrics *metrics.Set
	// OnEvent, unless nil, is told of changes of role. It must not block.
	OnEvent      func(Event)
	ServesNobody bool // as in topology.Options
	// NewMonitor, unless nil, takes the place of topology.New.
	NewMonitor func(topology.Options) Monitor
}

// A Cluster is safe for concurrent use, except that calls of Reconfigure must
// not overlap.
type Cluster struct {
	Name    string
	Changes topology.Changes

	config   atomic.Pointer[conf.Cluster]
	nodes    atomic.Pointer[[]*Node] // by index, with the removed ones; may be longer than a view's
	monitor  Monitor
	observer Observer
	onEvent  func(Event)
	admitted atomic.Pointer[admission] // the latest
	version  atomic.Int32

	passwords *link.Passwords

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each new view
}

// New returns a cluster whose nodes are down until Run has probed them.
func New(o Options, observer Observer) *Cluster {
	cl := &Cluster{Name: o.Config.Name, observer: observer, onEvent: o.OnEvent, changed: make(chan struct{}), passwords: link.NewPasswords()}
	cl.nodes.Store(new([]*Node))
	options := topology.Options{
		Config: cl.adopt(o.Config), Connect: cl.connectMonitor, ConnectAsClient: cl.connectAsClient,
		OnChange: cl.viewChanged, Logger: o.Logger, Metrics: o.Metrics, Changes: &cl.Changes, ServesNobody: o.ServesNobody,
		OnVersion: func(v topology.Version) { cl.version.Store(int32(v)) },
	}
	if o.NewMonitor != nil {
		cl.monitor = o.NewMonitor(options)
	} else {
		cl.monitor = topology.New(options)
	}
	return cl
}

// Run watches the nodes until ctx ends.
func (cl *Cluster) Run(ctx context.Context) {
	defer cl.passwords.Close()
	cl.monitor.Run(ctx)
}

// Reconfigure switches to config. A Node lasts for as long as its name and
// address stay the same.
func (cl *Cluster) Reconfigure(config *conf.Cluster) { cl.monitor.Reconfigure(cl.adopt(config)) }

// adopt matches config's nodes with ours, and returns config as the monitor
// wants it: with each node at its index, and nil for a removed one.
func (cl *Cluster) adopt(config *conf.Cluster) *conf.Cluster {
	nodes, indexed := slices.Clone(*cl.nodes.Load()), *config
	indexed.Nodes = make([]*conf.Node, len(nodes))
	for _, want := range config.Nodes {
		i := slices.IndexFunc(nodes, func(n *Node) bool {
			return !n.Removed() && n.Config().Name == want.Name && n.Config().Address == want.Address
		})
		if i < 0 {
			i = len(nodes)
			nodes, indexed.Nodes = append(nodes, &Node{cluster: cl, index: i}), append(indexed.Nodes, nil)
		}
		indexed.Nodes[i] = want
		nodes[i].config.Store(want)
		if limit := cl.observer.NodeConfigured(nodes[i]); nodes[i].limit == nil {
			nodes[i].limit = limit
		}
	}
	for i, n := range nodes {
		n.removed.Store(indexed.Nodes[i] == nil)
	}
	cl.config.Store(config)
	cl.nodes.Store(&nodes)
	return &indexed
}

// Config returns the configuration in force.
func (cl *Cluster) Config() *conf.Cluster { return cl.config.Load() }

// Nodes returns the configured nodes, in the order in which they were added.
func (cl *Cluster) Nodes() []*Node {
	return slices.DeleteFunc(slices.Clone(*cl.nodes.Load()), (*Node).Removed)
}

func (cl *Cluster) node(index int) *Node { return (*cl.nodes.Load())[index] }

// Primary returns nil unless there is exactly one.
func (cl *Cluster) Primary() *Node {
	if i := cl.monitor.View().Primary; i >= 0 {
		return cl.node(i)
	}
	return nil
}

// AnyNode returns the primary, or else a readable replica, or nil. If the cluster has only
// read-only endpoints, it is AnyReadOnlyNode.
func (cl *Cluster) AnyNode() *Node { return cl.anyNode(cl.Config().ReadOnly) }

// AnyReadOnlyNode returns the primary, or else a readable replica, or else one that is behind, or nil.
func (cl *Cluster) AnyReadOnlyNode() *Node { return cl.anyNode(true) }

func (cl *Cluster) anyNode(orBehind bool) *Node {
	view := cl.monitor.View()
	if view.Primary >= 0 {
		return cl.node(view.Primary)
	}
	i := slices.IndexFunc(view.Nodes, func(n topology.NodeState) bool { return n.Readable })
	if i < 0 && orBehind {
		i = slices.IndexFunc(view.Nodes, func(n topology.NodeState) bool { return n.Behind })
	}
	if i < 0 || !view.Settled {
		return nil
	}
	return cl.node(i)
}

// ErrNoNode means that no node has the role that is needed.
var ErrNoNode = errors.New("no node is usable")

// ErrTooOld is for a client of a cluster whose nodes are all too old. It is a Refusal.
var ErrTooOld = wire.Errorf("0A000", "%s", topology.ErrTooOld)

func (cl *Cluster) tooOld() bool {
	return !slices.ContainsFunc(cl.Nodes(), func(n *Node) bool { return !n.State().TooOld() })
}

// AwaitNode waits until pick, such as Primary or AnyNode, returns a node. It
// fails at once if every node is too old.
func (cl *Cluster) AwaitNode(ctx context.Context, pick func() *Node) (*Node, error) {
	for {
		cl.mu.Lock()
		changed := cl.changed
		cl.mu.Unlock()
		if n := pick(); n != nil {
			return n, nil
		}
		if cl.tooOld() {
			return nil, ErrTooOld
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if cl.Full() {
				return nil, fmt.Errorf("%w: %w: %s", ErrServerFull, ErrNoNode, cl.Problems())
			}
			return nil, fmt.Errorf("%w: %s", ErrNoNode, cl.Problems())
		}
	}
}

// Problems says, for people, what is wrong with the nodes.
func (cl *Cluster) Problems() string {
	var all []string
	for _, n := range cl.Nodes() {
		if problem := n.State().Problem; problem != "" {
			all = append(all, fmt.Sprintf("node %q: %s", n.Config().Name, problem))
		}
	}
	return strings.Join(all, "; ")
}

// Accept has the nodes probed, and then takes the only one that answers as a primary
// for the primary, even if it is of another system or an earlier timeline than before.
func (cl *Cluster) Accept() error {
	var probes sync.WaitGroup
	for _, n := range cl.Nodes() {
		probes.Add(1)
		n.Recheck(func(topology.NodeState) { probes.Done() })
	}
	probes.Wait() // each has a deadline
	return cl.monitor.Accept()
}

// AcceptUpgrade takes a new system identifier if all nodes had it when last probed.
func (cl *Cluster) AcceptUpgrade() { cl.monitor.AcceptUpgrade() }

// HasPeers reports whether another appliance uses the cluster, or did so recently.
func (cl *Cluster) HasPeers() bool { return cl.monitor.View().Peers }

// CountWrite counts a commit and returns the mark that covers it. It must be
// called before a client can learn of the commit. With async, the commit may not
// have been flushed.
func (cl *Cluster) CountWrite(async bool) topology.Mark { return cl.monitor.Wrote(async) }

// CountedWrites returns a mark that covers every commit counted so far.
func (cl *Cluster) CountedWrites() topology.Mark { return cl.monitor.LastWrite() }

// AllWrites returns a mark that covers every commit so far, by anyone.
func (cl *Cluster) AllWrites() topology.Mark { return cl.monitor.Now() }

// AwaitFresh is Node.AwaitFresh for whichever replica is first.
func (cl *Cluster) AwaitFresh(need topology.Mark, w topology.Waiter, token uint64) (patience time.Duration) {
	return cl.monitor.Await(need, -1, w, token)
}

func (cl *Cluster) viewChanged(before, after *topology.View) {
	var changes []Change
	for i, state := range after.Nodes {
		n, was, is := cl.node(i), roleIn(before, i), roleIn(after, i)
		if was != is {
			n.roleChanged(was, is, before.Settled)
		}
		if was != is || is == topology.Replica && !state.Readable {
			changes = append(changes, Change{n, was, is})
		}
	}
	cl.observer.NodesChanged(changes)

	cl.mu.Lock()
	defer cl.mu.Unlock()
	close(cl.changed)
	cl.changed = make(chan struct{})
}
