package relay

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/pipeline"
	"pgtandem/router/backend"
	"pgtandem/router/cluster"
	"pgtandem/router/topology"
)

// A Cluster is a cluster.Cluster together with the pooled connections to its
// nodes, and the clients who wait for a node. It implements cluster.Observer.
type Cluster struct {
	*cluster.Cluster
	env         *Env
	lastWriteAt atomic.Int64  // when the latest request that wrote had arrived
	lastDDL     atomic.Uint64 // the mark of the latest commit that changed a catalog or a role

	mu       sync.Mutex
	nodes    []*node // also the removed ones
	groups   []*Group
	pinned   int      // the places that their clients have taken
	parked   []ticket // requests that wait for a primary, for RESUME or for a place among the pinned
	diverted []ticket // reads that wait for a connection to the primary, for want of a replica
}

// A node is a cluster.Node together with the pooled connections to it.
type node struct {
	*cluster.Node
	slots *backend.Node[*server, ticket] // shares its connection limit among the pools
	turns *metrics.Counter

	mu      sync.Mutex
	servers map[*server]struct{}
}

// NewCluster returns a cluster that the caller must run.
func NewCluster(env *Env, o cluster.Options) *Cluster {
	cl := &Cluster{env: env}
	cl.Cluster = cluster.New(o, cl)
	return cl
}

// NodeConfigured implements cluster.Observer. It gives each group a pool on a new node.
func (cl *Cluster) NodeConfigured(n *cluster.Node) cluster.Limit {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if known := cl.findLocked(n); known != nil {
		known.slots.SetLimit(n.Config().MaxConnections)
		return known.slots
	}
	added := &node{
		Node: n, slots: backend.NewNode[*server, ticket](n.Config().MaxConnections),
		turns: cl.env.Stats.nodeTurns(n), servers: map[*server]struct{}{},
	}
	cl.nodes = append(cl.nodes, added)
	for _, g := range cl.groups {
		g.addPool(added)
	}
	return added.slots
}

func (cl *Cluster) findLocked(n *cluster.Node) *node {
	for _, known := range cl.nodes {
		if known.Node == n {
			return known
		}
	}
	return nil
}

// NodesChanged implements cluster.Observer. Every request that waits for a
// connection to one of those nodes, or for a primary, is placed again.
func (cl *Cluster) NodesChanged(changes []cluster.Change) {
	var displaced []ticket
	for _, change := range changes {
		for _, p := range cl.poolsOn(change.Node) {
			displaced = append(displaced, p.Evict()...)
		}
		cl.closeConnections(change)
		if change.Is == topology.Primary {
			cl.forgetPrimary()
		}
	}
	for _, t := range displaced {
		t.resume()
	}
	cl.Unpark()
}

// forgetPrimary drops what was learnt from earlier primaries. The new one may lack
// their last changes, or be another cluster altogether.
func (cl *Cluster) forgetPrimary() {
	for _, g := range cl.Groups() {
		g.Account.ExpireProfiles()
		g.catalog.Invalidate()
	}
}

// closeConnections ends the connections that a change has made useless.
func (cl *Cluster) closeConnections(change cluster.Change) {
	switch {
	case change.Was == change.Is:
	case change.Is == topology.Primary:
		// What runs on a promoted replica may finish. Its connections are replaced
		// as they come up for use.
	case change.Was == topology.Replica && change.Node.Removed():
		for _, p := range cl.poolsOn(change.Node) {
			p.RetireIdle() // what runs there may finish too
		}
	default:
		for _, s := range cl.servers() {
			if s.pool.node.Node == change.Node && s.role != change.Is {
				s.conn.Hangup()
			}
		}
	}
	if change.Was == topology.Primary {
		for _, g := range cl.Groups() {
			g.catalog.Disconnect()
			g.feeds.HangUp()
		}
	}
}

// park keeps t until Unpark and returns true, unless the cause has passed.
func (cl *Cluster) park(t ticket, cause func() bool) bool {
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

// Unpark places every request again that waits for a primary or for RESUME.
func (cl *Cluster) Unpark() {
	cl.mu.Lock()
	parked := cl.parked
	cl.parked = nil
	cl.mu.Unlock()
	for _, t := range parked {
		t.resume()
	}
}

// Groups returns the groups that use the cluster.
func (cl *Cluster) Groups() []*Group {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return slices.Clone(cl.groups)
}

func (cl *Cluster) allNodes() []*node {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return slices.Clone(cl.nodes)
}

func (cl *Cluster) poolsOn(n *cluster.Node) (pools []*pool) {
	for _, g := range cl.Groups() {
		if p := g.poolOn(n); p != nil {
			pools = append(pools, p)
		}
	}
	return pools
}

func (cl *Cluster) servers() (servers []*server) {
	for _, n := range cl.allNodes() {
		n.mu.Lock()
		servers = slices.AppendSeq(servers, maps.Keys(n.servers))
		n.mu.Unlock()
	}
	return servers
}

// SweepPools closes connections that have been idle for too long, and opens those
// that had to wait. It also finds replicas for reads that queue for the primary.
// Call it several times a second.
func (cl *Cluster) SweepPools() {
	for _, n := range cl.allNodes() {
		n.slots.SetRoundTrip(n.RoundTrip())
		n.slots.Sweep(pipeline.Now())
	}
	for _, g := range cl.Groups() {
		g.keepMinimum()
	}
	cl.sweepDiverted()
}

// WatchClients checks the clients that have a server, which spares each turn a
// timer. Call it every WatchInterval.
func (cl *Cluster) WatchClients() {
	for _, g := range cl.Groups() {
		g.fitPinned()
	}
	for _, s := range cl.servers() {
		if c := s.owner.lockClient(); c != nil {
			c.watch()
			c.advanceAndUnlock()
		}
	}
}

// Evacuate sends the requests that wait for a node elsewhere, and closes its idle
// connections. It returns how many are still open.
func (cl *Cluster) Evacuate(n *cluster.Node) (open int) {
	for _, p := range cl.poolsOn(n) {
		p.evict()
		p.RetireIdle()
		open += p.Stats().Open
	}
	return open
}
