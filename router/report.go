package router

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/router/autoprepare"
	"pgtandem/router/classify"
	"pgtandem/router/relay"
)

// The methods in this file tell operators what the router is doing. Each result
// is sorted, and may mix moments that lie close together.

// A NodeReport describes a configured node.
type NodeReport struct {
	Cluster, Name, Address string
	Weight, MaxConnections int
	Role                   string // primary, replica, down or refused
	Readable               bool   // a replica whose identity and lag check out
	Drained                bool
	Problem                string
	Lag                    time.Duration
	LagKnown               bool
	Changed                time.Time // when it got its role
	Turns                  uint64
	relay.Occupancy
}

// Nodes reports on the nodes, by cluster and then in the order of their arrival.
func (r *Router) Nodes() (reports []NodeReport) {
	r.mu.Lock() // a reload adds a node here before the monitor knows it
	defer r.mu.Unlock()
	for _, cl := range r.clusters {
		if cl.removed {
			continue
		}
		for _, n := range cl.Nodes() {
			config, state := n.Config(), n.State()
			report := NodeReport{
				Cluster: cl.Name, Name: config.Name, Address: config.Address, Weight: config.Weight, MaxConnections: config.MaxConnections,
				Role: state.Role.String(), Readable: state.Readable, Drained: n.Drained.Load(), Problem: state.Problem, Changed: n.RoleSince(),
			}
			report.Lag, report.LagKnown = n.Lag()
			report.Occupancy, report.Turns = cl.NodeUsage(config.Name)
			reports = append(reports, report)
		}
	}
	slices.SortStableFunc(reports, func(a, b NodeReport) int { return cmp.Compare(a.Cluster, b.Cluster) })
	return reports
}

// A DatabaseReport describes a database that has a block, or has had clients.
type DatabaseReport struct {
	Name             string         // as clients give it
	Config           *conf.Database // its block, which may be "*"
	Primary          string         // the address; empty while there is none
	Paused, Disabled bool
	relay.Totals
}

// Databases reports on the databases.
func (r *Router) Databases() (reports []DatabaseReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := slices.Concat(slices.Collect(maps.Keys(r.config().Databases)), slices.Collect(maps.Keys(r.tallies)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		config, tally := r.config().Database(name), r.tallies[name]
		if config == nil || name == "*" {
			continue
		}
		report := DatabaseReport{Name: name, Config: config, Paused: r.paused[""] || r.paused[name], Disabled: r.disabled[name]}
		if tally != nil {
			report.Totals = tally.Totals()
		}
		if n := r.clusterLocked(config.Cluster).Primary(); n != nil {
			report.Primary = n.Config().Address
		}
		reports = append(reports, report)
	}
	return reports
}

// Pools reports on the pools, with one entry for each database and user. It
// looks at every client, as Clients does.
func (r *Router) Pools() (reports []relay.PoolReport) {
	byKey := map[groupKey]*relay.PoolReport{}
	for _, g := range r.allGroups() {
		key := groupKey{database: g.Database, user: g.Account.User}
		if byKey[key] == nil {
			byKey[key] = new(relay.PoolReport)
		}
		g.AddTo(byKey[key])
	}
	for _, report := range byKey {
		reports = append(reports, *report)
	}
	slices.SortFunc(reports, func(a, b relay.PoolReport) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.User, b.User))
	})
	return reports
}

// Clients reports on the clients.
func (r *Router) Clients() (reports []relay.ClientReport) {
	for _, c := range r.allClients() {
		reports = append(reports, c.Report())
	}
	slices.SortFunc(reports, func(a, b relay.ClientReport) int { return cmp.Compare(a.ID, b.ID) })
	return reports
}

// Servers reports on the pooled connections.
func (r *Router) Servers() (reports []relay.ServerReport) {
	for _, cl := range r.allClusters() {
		reports = append(reports, cl.Servers()...)
	}
	slices.SortFunc(reports, func(a, b relay.ServerReport) int { return cmp.Compare(a.ID, b.ID) })
	return reports
}

// A ShapeReport describes the statements that differ only in their literals, in
// all databases together.
type ShapeReport struct {
	Shape             string // without literals and comments
	Calls, OnReplicas uint64
	Time              time.Duration // from reaching a server to the answer, in all
	Reason            string        // of the latest route; "read" means a replica
	Prepared          uint64        // the calls that were prepared automatically
	Preparing         string        // whether the latest call was, or why not
}

// Shapes reports on the limit shapes in the cache that have taken the most time.
func (r *Router) Shapes(limit int) (reports []ShapeReport) {
	// The cache tells a literal from a parameter, and people need not.
	type sum struct {
		ShapeReport
		query *classify.Query // one of them
	}
	byText := map[string]*sum{}
	for q := range r.classifier.Used() {
		u, text := &q.Usage, strings.TrimSuffix(q.Shape, ";")
		s := byText[text]
		if s == nil {
			s = &sum{query: q}
			byText[text] = s
		}
		if calls := u.Calls.Load(); calls > s.Calls {
			s.query = q
		}
		s.Prepared += u.Prepared.Load()
		s.Calls, s.OnReplicas, s.Time = s.Calls+u.Calls.Load(), s.OnReplicas+u.OnReplicas.Load(), s.Time+time.Duration(u.Time.Load())
	}
	sums := slices.SortedFunc(maps.Values(byText), func(a, b *sum) int { return cmp.Compare(b.Time, a.Time) })
	for _, s := range sums[:min(limit, len(sums))] {
		s.Shape, s.Reason = s.query.Shown(), s.query.Usage.Route().String()
		s.Preparing = autoprepare.Outcome(s.query.Usage.Outcome.Load()).String()
		reports = append(reports, s.ShapeReport)
	}
	return reports
}

// HasWaiting reports whether a request may be waiting for a server. It locks no client.
func (r *Router) HasWaiting() bool {
	return slices.ContainsFunc(r.allClusters(), (*runningCluster).HasWaiting)
}
