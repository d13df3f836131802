package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/login"
	"pgtandem/router/notify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// unusedGroupTime is how long a group outlives its last client.
const unusedGroupTime = time.Minute

// A Group is the clients of one database and user, and their pool on each node.
type Group struct {
	Database string // as clients name it
	Account  *login.Account
	Cluster  *Cluster
	// Paused holds new turns. Whoever clears it must call Cluster.Unpark.
	Paused atomic.Bool

	catalog  databaseCatalog
	connect  func(context.Context, *cluster.Node, topology.Role) (serverLink, error)
	feeds    *notify.Feeds
	tally    *Tally
	poolList atomic.Pointer[[]*pool] // only grows, under Cluster.mu
	retired  atomic.Bool
	keeping  atomic.Bool // its idle connections have no timeout
	limiting sync.Mutex  // makes the last limits win; taken before a node's lock
	refresh  refresh

	pinned      atomic.Int32 // places that are taken; changes under Cluster.mu
	extra       atomic.Int32 // connections to the primary beyond pool_size
	holding     atomic.Int32 // servers kept for currval and lastval
	nextWarning atomic.Int64
	unlogged    atomic.Int64  // warnings since the last one that was logged
	admitted    atomic.Uint32 // clients so far

	mu       sync.Mutex
	clients  map[*Client]struct{}
	logins   int // under way
	lastUsed time.Duration
}

// NewGroup adds a group to the cluster. Its work is counted in tally.
func (cl *Cluster) NewGroup(database string, account *login.Account, feeds *notify.Feeds, tally *Tally) *Group {
	g := &Group{
		Database: database, Account: account, Cluster: cl,
		catalog: account.Database.Catalog, feeds: feeds, tally: tally, clients: map[*Client]struct{}{},
	}
	g.connect = g.logIn
	account.SetPools(g)
	g.poolList.Store(new([]*pool))
	cl.mu.Lock()
	defer cl.mu.Unlock()
	for _, n := range cl.nodes {
		g.addPool(n)
	}
	cl.groups = append(cl.groups, g)
	return g
}

func (g *Group) logIn(ctx context.Context, n *cluster.Node, role topology.Role) (serverLink, error) {
	l, origin, err := g.Account.Connect(ctx, n, role)
	if err != nil {
		return serverLink{}, err
	}
	return serverLink{conn: l.Conn, processID: l.ProcessID, parameters: l.Params, sendCancel: l.Cancel, origin: origin}, nil
}

func (g *Group) rules() *conf.Database { return g.Account.Rules() }

// readOnly reports whether the group is that of a read-only endpoint.
func (g *Group) readOnly() bool { return g.Account.ReadOnly }

func (g *Group) pools() []*pool { return *g.poolList.Load() }

func (g *Group) addPool(n *node) {
	pools := append(slices.Clone(g.pools()), newPool(g, n))
	g.poolList.Store(&pools)
}

// poolOn returns the group's pool on a node of its cluster, or nil if n is nil.
func (g *Group) poolOn(n *cluster.Node) *pool {
	for _, p := range g.pools() {
		if p.node.Node == n {
			return p
		}
	}
	return nil
}

// keepMinimum opens a connection in each pool that has fewer than min_pool_size, while the group has
// clients. Without any it opens none, so that the database can be dropped.
func (g *Group) keepMinimum() {
	rules := g.rules()
	if rules.MinPoolSize == 0 || !g.hasClients() || g.Paused.Load() || g.Retired() || g.Account.LockedOut() || g.Cluster.env.Lingering.Load() {
		return
	}
	usesReplicas := session.NoSettings.Route(rules, nil) != conf.RoutePrimary
	for _, p := range g.pools() {
		if p.node.Role() == topology.Primary && !g.readOnly() || usesReplicas && replicaNodes(rules.ReplicaNodes).weight(p.node) > 0 {
			p.Grow(rules.MinPoolSize)
		}
	}
}

// ApplyLimits passes a change of the limits on to the pools.
func (g *Group) ApplyLimits() {
	g.limiting.Lock()
	defer g.limiting.Unlock()
	for _, p := range g.pools() {
		p.SetLimits(p.limits())
	}
}

// Reconfigure takes the database's new block, and the user's unless that is nil.
func (g *Group) Reconfigure(db *conf.Database, user *conf.User) {
	g.Account.SetRules(db, user)
	g.ApplyLimits()
}

// Retire is for a group whose database or user now leads elsewhere. It starts no
// more turns.
func (g *Group) Retire() {
	g.retired.Store(true)
	g.CloseIdle()
}

// Retired reports whether Retire has been called, or the group's role is gone.
func (g *Group) Retired() bool { return g.retired.Load() || g.Account.Replaced() }

var errRoleReplaced = wire.Errorf("57P01", "terminating connection because its role was dropped or renamed, and another role has that name")

// retirement returns the error for the clients of a retired group.
func (g *Group) retirement() *wire.Error {
	if g.Account.Replaced() {
		return errRoleReplaced
	}
	return ErrReconfigured
}

// BeginLogin keeps the group in use until EndLogin.
func (g *Group) BeginLogin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.logins++
}

// EndLogin follows BeginLogin, whether or not the client was admitted.
func (g *Group) EndLogin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.logins--
	g.lastUsed = pipeline.Now()
}

func (g *Group) addClient(c *Client) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.clients[c] = struct{}{}
}

func (g *Group) removeClient(c *Client) {
	g.Cluster.env.Clients.Remove(c.front)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.clients, c)
	g.lastUsed = pipeline.Now()
}

// Clients returns the group's clients.
func (g *Group) Clients() []*Client {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.clients))
}

// RemoveIfUnused takes the group off its cluster if it has no connections and
// has had no clients for a while. It must not overlap with BeginLogin.
func (g *Group) RemoveIfUnused() (removed bool) {
	g.mu.Lock()
	used := g.logins > 0 || len(g.clients) > 0 || pipeline.Now()-g.lastUsed < unusedGroupTime && !g.Retired()
	g.mu.Unlock()
	if used || g.HasServers() {
		return false
	}
	cl := g.Cluster
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.groups = slices.DeleteFunc(cl.groups, func(other *Group) bool { return other == g })
	for _, p := range g.pools() {
		p.Remove()
	}
	return true
}

// HasServers reports whether any of the group's pools has a connection.
func (g *Group) HasServers() bool {
	return slices.ContainsFunc(g.pools(), func(p *pool) bool { return p.Stats().Open > 0 })
}

// CloseIdle closes the connections that no client is using.
func (g *Group) CloseIdle() {
	for _, p := range g.pools() {
		p.RetireIdle()
	}
}

// Evacuate is CloseIdle, after the requests that wait for a connection have been placed again.
func (g *Group) Evacuate() {
	for _, p := range g.pools() {
		p.evict()
	}
	g.CloseIdle()
}

// Reconnect has each of the group's connections closed when it is next free.
func (g *Group) Reconnect() {
	g.Account.ExpireProfiles()
	for _, p := range g.pools() {
		p.renewedAt.Store(int64(pipeline.Now()))
	}
	g.CloseIdle()
}
