package router

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/backend"
	"pgtandem/router/catalog"
	"pgtandem/router/link"
)

// unusedGroupTime is how long a group outlives its last client and connection.
const unusedGroupTime = time.Minute

type groupKey struct {
	database string
	user     string // on the servers
	retired  uint64 // not 0 in the key of a group that takes no new clients
}

// A group is the clients of one database and user, and their pool on each node.
type group struct {
	groupKey
	rules    atomic.Pointer[conf.Database] // with the user's overrides
	cluster  *cluster
	db       *database
	poolList atomic.Pointer[[]*pool] // by node
	paused   atomic.Bool
	retired  atomic.Bool

	proven      atomic.Pointer[pipeline.Credential] // the best that a client has brought; see offer
	profiles    profiles
	pinned      atomic.Int32
	holding     atomic.Int32 // servers kept for currval and lastval
	usesCurrval atomic.Bool
	nextWarning atomic.Int64
	tally       *tally

	clients  int // guarded by Router.mu
	lastUsed time.Duration
}

func (g *group) config() *conf.Database { return g.rules.Load() }

func (g *group) pools() []*pool { return *g.poolList.Load() }

func (g *group) limits() backend.Limits {
	return backend.Limits{Size: g.config().PoolSize, IdleTimeout: g.config().ServerIdleTimeout}
}

// setRules takes the database's block, and the user's unless that is nil.
func (g *group) setRules(db *conf.Database, user *conf.User) {
	if db.ServerUser != "" {
		user = nil // see overridesOf
	}
	g.rules.Store(withOverrides(db, user))
}

func withOverrides(db *conf.Database, user *conf.User) *conf.Database {
	rules := *db
	if user != nil {
		rules.Route, rules.Consistency = cmp.Or(user.Route, db.Route), cmp.Or(user.Consistency, db.Consistency)
	}
	return &rules
}

// addPools gives the group a pool on each node that has none yet.
func (g *group) addPools(r *Router) {
	pools := slices.Clone(g.pools())
	for _, n := range g.cluster.nodes()[len(pools):] {
		pools = append(pools, r.newPool(g, n))
	}
	g.poolList.Store(&pools)
}

type databaseKey struct {
	cluster *cluster
	name    string // on the servers
}

// A database is what all the users of one database share.
type database struct {
	databaseKey
	catalog *catalog.Catalog
	stop    context.CancelFunc
	client  atomic.Pointer[identity] // someone who is known to get in

	groups int // guarded by Router.mu

	mu    sync.Mutex
	feeds map[string]*feed // by client encoding
}

// join returns the group of a client, who must leave it in the end, or nil if its
// database is not served.
func (r *Router) join(s *pipeline.Session) *group {
	r.mu.Lock()
	defer r.mu.Unlock()
	config := r.config().Database(s.Database)
	if config == nil {
		return nil
	}
	key := groupKey{database: s.Database, user: cmp.Or(config.ServerUser, s.User)}
	g := r.groups[key]
	if g == nil {
		g = r.newGroupLocked(key, config)
		r.groups[key] = g
	}
	g.clients++
	g.offer(s.Credential)
	return g
}

func (r *Router) leave(g *group, c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clients, c)
	g.clients--
	g.lastUsed = pipeline.Now()
}

func (r *Router) newGroupLocked(key groupKey, config *conf.Database) *group {
	g := &group{groupKey: key, cluster: r.clusterLocked(config.Cluster), tally: r.tallyLocked(key.database)}
	g.setRules(config, r.config().Users[key.user])
	g.paused.Store(r.paused[""] || r.paused[key.database])
	dbKey := databaseKey{g.cluster, cmp.Or(config.ServerName, key.database)}
	if g.db = r.databases[dbKey]; g.db == nil {
		g.db = r.newDatabase(dbKey, config)
		r.databases[dbKey] = g.db
	}
	g.db.groups++
	g.poolList.Store(new([]*pool))
	g.addPools(r)
	return g
}

func (r *Router) newDatabase(key databaseKey, config *conf.Database) *database {
	db := &database{databaseKey: key, feeds: map[string]*feed{}}
	db.catalog = catalog.New(catalog.Options{
		Refresh: config.CatalogRefresh, SessionFunctions: config.SessionFunctions,
		Logger: r.log.With("cluster", key.cluster.name, "database", key.name),
		Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
			l, err := db.dial(ctx, key.cluster.anyNode(), pipeline.Setting{Name: "application_name", Value: "pgtandem catalog"})
			if err != nil {
				return nil, err
			}
			return l.PgConn()
		},
	})
	var ctx context.Context
	ctx, db.stop = context.WithCancel(r.tasks.Context())
	r.tasks.Go(func(context.Context) { db.catalog.Run(ctx) })
	return db
}

// dial opens a connection for our own use: as the monitor or, if that has no
// access to this database, as one of its users. n may be nil.
func (db *database) dial(ctx context.Context, n *node, startup ...pipeline.Setting) (*link.Link, error) {
	if n == nil {
		return nil, errNoNode
	}
	l, err := db.cluster.dial(ctx, n.config(), db.cluster.monitor(), db.name, startup...)
	if client := db.client.Load(); client != nil && refusal(err) != nil {
		return db.cluster.dial(ctx, n.config(), *client, db.name, startup...)
	}
	return l, err
}

func (r *Router) dropUnusedGroups(now time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, g := range r.groups {
		if g.retired.Load() {
			for _, p := range g.pools() {
				p.RetireIdle()
			}
		}
		if g.clients > 0 || now-g.lastUsed < unusedGroupTime && !g.retired.Load() || g.hasServers() {
			continue
		}
		delete(r.groups, key)
		for _, p := range g.pools() {
			p.Remove()
		}
		if g.db.groups--; g.db.groups == 0 {
			delete(r.databases, g.db.databaseKey)
			g.db.stop()
		}
	}
	r.dropTalliesLocked()
	r.clusters = slices.DeleteFunc(r.clusters, func(cl *cluster) bool {
		for key := range r.databases {
			if key.cluster == cl {
				return false
			}
		}
		if cl.removed {
			cl.stop()
		}
		return cl.removed
	})
}

func (g *group) hasServers() bool {
	for _, p := range g.pools() {
		if p.Stats().Open > 0 {
			return true
		}
	}
	return false
}

// vacate closes our idle connections to a database that someone is about to
// drop, rename or copy. PostgreSQL waits some seconds for them to go.
func (r *Router) vacate(key databaseKey) {
	for _, g := range r.allGroups() {
		if g.db.databaseKey != key {
			continue
		}
		g.profiles.expire()
		g.db.catalog.Disconnect(func() {})
		g.db.catalog.Invalidate()
		for _, p := range g.pools() {
			p.RetireIdle()
		}
	}
}
