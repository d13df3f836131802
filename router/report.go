package router

import (
	"cmp"
	"crypto/tls"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/classify"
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
	Occupancy
}

// Occupancy counts server connections and the requests that wait for one.
type Occupancy struct{ Active, Idle, Opening, Queued int }

// add counts p, and returns its own active connections.
func (o *Occupancy) add(p *pool) (active int) {
	s := p.Stats()
	active = s.Open - s.Opening - s.Idle
	*o = Occupancy{o.Active + active, o.Idle + s.Idle, o.Opening + s.Opening, o.Queued + s.Waiting}
	return active
}

// Nodes reports on the nodes, by cluster and then in the order of their arrival.
func (r *Router) Nodes() (reports []NodeReport) {
	r.mu.Lock()
	clusters := slices.DeleteFunc(slices.Clone(r.clusters), func(cl *cluster) bool { return cl.removed })
	r.mu.Unlock()
	for _, cl := range clusters {
		for i, state := range cl.topology.View().Nodes {
			n, config := cl.nodes()[i], cl.config().Nodes[i]
			if config == nil {
				continue
			}
			report := NodeReport{
				Cluster: cl.name, Name: config.Name, Address: config.Address, Weight: config.Weight, MaxConnections: config.MaxConnections,
				Role: state.Role.String(), Readable: state.Readable, Drained: n.drained.Load(), Problem: state.Problem,
				Changed: pipeline.TimeOf(time.Duration(n.changedAt.Load())), Turns: n.turns.Get(),
			}
			report.Lag, report.LagKnown = cl.topology.Lag(i)
			for _, p := range cl.poolsOn(n) {
				report.add(p)
			}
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
	Totals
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
			report.Totals = tally.totals()
		}
		if n := r.clusterLocked(config.Cluster).primary(); n != nil {
			report.Primary = n.config().Address
		}
		reports = append(reports, report)
	}
	return reports
}

// A PoolReport describes the clients of one database and user, and their server
// connections on all nodes together.
type PoolReport struct {
	Database, User string
	Mode           conf.PoolMode
	Size           int // on each node
	Clients        int
	Waiting        int // of Clients: for a connection, a node or RESUME
	Pinned         int // of Clients
	LongestWait    time.Duration
	// Saturation is the share of Size that is in use, from 0 to 1, on the node where
	// that is highest. A sum would hide a full primary among idle replicas.
	Saturation float64
	Occupancy
}

// Pools reports on the pools, with one entry for each database and user. It
// looks at every client, as Clients does.
func (r *Router) Pools() (reports []PoolReport) {
	type key struct{ database, user string }
	byKey, byGroup := map[key]*PoolReport{}, map[*group]*PoolReport{}
	for _, g := range r.allGroups() {
		k := key{g.database, g.user}
		if byKey[k] == nil {
			byKey[k] = &PoolReport{Database: g.database, User: g.user, Mode: g.config().PoolMode, Size: g.config().PoolSize}
		}
		byGroup[g] = byKey[k]
		for _, p := range g.pools() {
			share := float64(byKey[k].add(p)) / float64(g.config().PoolSize)
			byKey[k].Saturation = max(byKey[k].Saturation, min(1, share))
		}
	}
	for _, c := range r.allClients() {
		if report := byGroup[c.group]; report != nil {
			c.mu.Lock()
			report.Clients++
			report.Waiting += boolToInt(c.waitingFor() > 0)
			report.Pinned += boolToInt(c.pins != 0)
			report.LongestWait = max(report.LongestWait, c.waitingFor())
			c.mu.Unlock()
		}
	}
	for _, report := range byKey {
		reports = append(reports, *report)
	}
	slices.SortFunc(reports, func(a, b PoolReport) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.User, b.User))
	})
	return reports
}

// waitingFor returns how long the request has waited for a server, or 0.
func (c *client) waitingFor() time.Duration {
	if !c.queued() && c.wait != forResume {
		return 0
	}
	return max(pipeline.Now()-c.req.arrived, 1)
}

// A Connection is what the reports on clients and on servers share.
type Connection struct {
	ID                 uint64 // unique in this process
	Link               uint64 // the ID of the server or client that it is working with, or 0
	Node               string // that server's
	Database, User     string
	Application        string
	Remote, Local      net.Addr
	TLS                *tls.ConnectionState // nil without
	ProcessID          uint32               // a client's cancel key has it; a server's is its backend's
	Connected, Request time.Time            // Request is when it was last used
	Statements         int                  // prepared ones
}

// A ClientReport describes a client.
type ClientReport struct {
	Connection
	Waiting     time.Duration // for a server; 0 if it is not
	Pins        []string      // the reasons
	PinnedSince time.Time
	Backend     uint32 // the process ID of the server in Link
}

// Clients reports on the clients.
func (r *Router) Clients() (reports []ClientReport) {
	for _, c := range r.allClients() {
		c.mu.Lock()
		reports = append(reports, c.report())
		c.mu.Unlock()
	}
	slices.SortFunc(reports, func(a, b ClientReport) int { return cmp.Compare(a.ID, b.ID) })
	return reports
}

func (c *client) report() ClientReport {
	s := c.session
	report := ClientReport{Waiting: c.waitingFor(), Connection: Connection{
		ID: c.id, Database: s.Database, User: s.User, Remote: s.Addr, Local: s.Conn.LocalAddr(), TLS: tlsState(s.Conn.TLS()), ProcessID: s.ProcessID,
		Connected: pipeline.TimeOf(c.connected), Request: pipeline.TimeOf(max(c.heard, c.connected)), Statements: len(c.statements),
	}}
	report.Application, _ = c.settings.Lookup("application_name")
	if s := cmp.Or(c.server, c.held); s != nil {
		report.Link, report.Node, report.Backend = s.id, s.pool.node.config().Name, s.link.ProcessID
	}
	for _, kind := range pinKinds {
		if c.pins&kind.pin != 0 {
			report.Pins, report.PinnedSince = append(report.Pins, kind.label), pipeline.TimeOf(c.pinnedAt)
		}
	}
	return report
}

func tlsState(conn *tls.Conn) *tls.ConnectionState {
	if conn == nil {
		return nil
	}
	return new(conn.ConnectionState())
}

// A ServerReport describes a pooled connection. Application and Statements are
// known only while it has a Link.
type ServerReport struct {
	Connection
	Active  bool // it has a client or runs a batch
	Closing bool // it will not be lent again
}

// Servers reports on the pooled connections.
func (r *Router) Servers() (reports []ServerReport) {
	for _, cl := range r.allClusters() {
		for _, n := range cl.nodes() {
			for _, s := range n.allServers() {
				reports = append(reports, s.report())
			}
		}
	}
	slices.SortFunc(reports, func(a, b ServerReport) int { return cmp.Compare(a.ID, b.ID) })
	return reports
}

func (s *server) report() ServerReport {
	g, conn := s.pool.group, s.link.Conn
	report := ServerReport{
		Active: s.Live() && s.owner.Load() != nil, Closing: !s.Live() || !s.current(),
		Connection: Connection{
			ID: s.id, Node: s.pool.node.config().Name, Database: g.database, User: g.user,
			Remote: conn.RemoteAddr(), Local: conn.LocalAddr(), TLS: tlsState(conn.TLS()), ProcessID: s.link.ProcessID,
			Connected: pipeline.TimeOf(s.opened), Request: pipeline.TimeOf(time.Duration(s.usedAt.Load())),
		},
	}
	if c := s.lockOwner(); c != nil {
		report.Link, report.Statements = c.id, len(s.prepared.shared)
		report.Application, _ = s.settings.Lookup("application_name")
		c.mu.Unlock()
	}
	report.Closing = report.Closing || s.outdated()
	return report
}

// A ShapeReport describes the statements that differ only in their literals, in
// all databases together.
type ShapeReport struct {
	Shape             string // without literals and comments
	Calls, OnReplicas uint64
	Time              time.Duration // from reaching a server to the answer, in all
	Reason            string        // of the latest route; "read" means a replica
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
		s.Calls, s.OnReplicas, s.Time = s.Calls+u.Calls.Load(), s.OnReplicas+u.OnReplicas.Load(), s.Time+time.Duration(u.Time.Load())
	}
	sums := slices.SortedFunc(maps.Values(byText), func(a, b *sum) int { return cmp.Compare(b.Time, a.Time) })
	for _, s := range sums[:min(limit, len(sums))] {
		s.Shape, s.Reason = shownShape(s.query), s.query.Usage.Route().String()
		reports = append(reports, s.ShapeReport)
	}
	return reports
}

var (
	// A setting's value may be written as a name. Group 1 is what precedes it.
	settingValue = regexp.MustCompile(`((?:^|; )(?:alter (?:role|user|system|database) [^;]*?)?set [^;=]+? (?:=|to) )(?:"[^"]*"?|[^;"])+`)
	// After a quoting mistake, parts of a literal pass for names.
	firstLiteral = regexp.MustCompile(`(?s)(\?|\bpassword\b).+`)
)

// shownShape hides the values that the lexer cannot tell from names.
func shownShape(q *classify.Query) string {
	shape := settingValue.ReplaceAllString(q.Shape, "${1}?")
	if q.Unparsed {
		return firstLiteral.ReplaceAllString(shape, "${1} ...")
	}
	return shape
}
