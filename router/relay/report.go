package relay

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
)

// Occupancy counts server connections and the requests that wait for one.
type Occupancy struct{ Active, Idle, Opening, Queued int }

// add counts p, and returns how many of its connections are active.
func (o *Occupancy) add(p *pool) (active int) {
	s := p.Stats()
	active = s.Open - s.Opening - s.Idle
	*o = Occupancy{o.Active + active, o.Idle + s.Idle, o.Opening + s.Opening, o.Queued + s.Waiting}
	return active
}

// NodeUsage returns the connections to the node of that name, and how many turns it has run.
func (cl *Cluster) NodeUsage(name string) (o Occupancy, turns uint64) {
	for _, n := range cl.allNodes() {
		if n.Config().Name != name {
			continue
		}
		turns = n.turns.Get() // nodes of one name share the counter
		for _, p := range cl.poolsOn(n.Node) {
			o.add(p)
		}
	}
	return o, turns
}

// HasWaiting reports whether a request is in a pool's queue, or waits for a node or for RESUME.
func (cl *Cluster) HasWaiting() bool {
	cl.mu.Lock()
	parked := slices.ContainsFunc(cl.parked, ticket.Live)
	cl.mu.Unlock()
	return parked || slices.ContainsFunc(cl.Groups(), func(g *Group) bool {
		return slices.ContainsFunc(g.pools(), func(p *pool) bool { return p.Stats().Waiting > 0 })
	})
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

// AddTo counts the group in a report. It locks each client in turn.
func (g *Group) AddTo(report *PoolReport) {
	rules := g.rules()
	if report.Size == 0 || !g.Retired() {
		report.Database, report.User, report.Mode, report.Size = g.Database, g.Account.User, rules.PoolMode, rules.PoolSize
	}
	for _, p := range g.pools() {
		share := float64(report.add(p)) / float64(p.size())
		report.Saturation = max(report.Saturation, min(1, share))
	}
	for _, c := range g.Clients() {
		c.mu.Lock()
		waited, pinned := c.waitingFor(), c.ex.session.Pins != 0
		c.mu.Unlock()
		report.Clients++
		report.LongestWait = max(report.LongestWait, waited)
		if waited > 0 {
			report.Waiting++
		}
		if pinned {
			report.Pinned++
		}
	}
}

// waitingFor returns how long the request has waited for a server, or 0.
func (c *Client) waitingFor() time.Duration {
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
	PinCause    string // the function, view, policy or trigger, if there is one
	Backend     uint32 // the process ID of the server in Link
}

// ID returns the number that the client has in reports.
func (c *Client) ID() uint64 { return c.id }

// Report describes the client.
func (c *Client) Report() ClientReport {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reportLocked()
}

func (c *Client) reportLocked() ClientReport {
	s := c.front
	report := ClientReport{Waiting: c.waitingFor(), Connection: Connection{
		ID: c.id, Database: s.Database, User: s.User, Remote: s.Addr, Local: c.conn.LocalAddr(), TLS: tlsState(c.conn.TLS()), ProcessID: s.ProcessID,
		Connected: pipeline.TimeOf(c.connected), Request: pipeline.TimeOf(max(c.timer.heard, c.connected)), Statements: c.ex.session.Statements.Len(),
	}}
	report.Application, _ = c.ex.session.Settings.Lookup("application_name")
	if s := cmp.Or(c.server, c.held.server); s != nil {
		report.Link, report.Node, report.Backend = s.id, s.pool.node.Config().Name, s.processID
	}
	if pins := c.ex.session.Pins; pins != 0 {
		report.Pins, report.PinnedSince = slices.Collect(pins.Labels()), pipeline.TimeOf(c.pinnedAt)
		if c.server != nil {
			report.PinCause = c.server.state.pinCause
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

// Servers reports on the cluster's pooled connections.
func (cl *Cluster) Servers() (reports []ServerReport) {
	for _, s := range cl.servers() {
		reports = append(reports, s.report())
	}
	return reports
}

func (s *server) report() ServerReport {
	g, conn := s.pool.group, s.conn
	owner, _ := s.owner.get()
	report := ServerReport{
		Active: owner == ownedByClient || owner == ownedByBatch, Closing: owner == closing || !s.keepsRole() || s.outdated(),
		Connection: Connection{
			ID: s.id, Node: s.pool.node.Config().Name, Database: g.Database, User: g.Account.User,
			Remote: conn.RemoteAddr(), Local: conn.LocalAddr(), TLS: tlsState(conn.TLS()), ProcessID: s.processID,
			Connected: pipeline.TimeOf(s.opened), Request: pipeline.TimeOf(time.Duration(s.usedAt.Load())),
		},
	}
	if c := s.owner.lockClient(); c != nil {
		report.Link, report.Statements = c.id, len(s.state.prepared.shared)
		report.Application, _ = s.state.settings.Lookup("application_name")
		c.mu.Unlock()
	}
	return report
}
