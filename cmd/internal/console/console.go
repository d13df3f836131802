// Package console serves the database "pgtandem", where operators give
// commands. It needs no server, so it works while all are down or paused.
package console

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/wire"
	"pgtandem/router"
	"pgtandem/router/relay"
)

// Database is the name under which clients find the console. A database block
// of this very name takes it over; "*" does not.
const Database = "pgtandem"

// alias is where tools made for PgBouncer look.
const alias = "pgbouncer"

var errRevoked = wire.Errorf("57P01", "terminating connection because its user may no longer use the console")

// greeting holds what drivers insist on. The version is one that none finds too
// old or too new.
var greeting = []pipeline.Setting{
	{Name: "server_version", Value: "14.0 (pgtandem console)"},
	{Name: "server_encoding", Value: "UTF8"},
	{Name: "client_encoding", Value: "UTF8"},
	{Name: "DateStyle", Value: "ISO, MDY"},
	{Name: "TimeZone", Value: "UTC"},
	{Name: "integer_datetimes", Value: "on"},
	{Name: "standard_conforming_strings", Value: "on"},
}

// A Router serves every other database, and carries out the commands. It is a
// *router.Router, which has the contracts.
type Router interface {
	pipeline.Gate
	Pause(ctx context.Context, database string) error
	Resume(ctx context.Context, database string) error
	WaitClose(ctx context.Context, database string) error
	Reconnect(database string) error
	Kill(database string) error
	KillClient(id uint64) error
	Disable(database string, disabled bool) error
	DrainNode(ctx context.Context, cluster, name string) error
	AttachNode(cluster, name string) error
	AcceptCluster(name string) error
	Vouch(database string)

	PausedAll() bool
	Nodes() []router.NodeReport
	Databases() []router.DatabaseReport
	Pools() []relay.PoolReport
	Clients() []relay.ClientReport
	Activity(ctx context.Context) ([]relay.Doing, error)
	Servers() []relay.ServerReport
	Shapes(limit int) []router.ShapeReport
}

// A Shutdown is a way to stop.
type Shutdown int

// The ways to stop.
const (
	AtOnce     Shutdown = iota + 1 // open transactions roll back
	DrainNow                       // transactions may finish
	DrainLater                     // the same, after front.drain_delay
)

// Options are what a Console is made from.
type Options struct {
	Config  *conf.Config
	Router  Router
	Logger  *slog.Logger
	Version string
	// Reread loads the configuration anew, and returns the keys that need a restart.
	Reread func() (needRestart []string, err error)
	// Shutdown must not wait for the process to stop.
	Shutdown func(Shutdown)
	Fleet    *fleet.Fleet // may be nil
	// Census counts the clients that have logged in, and those that are doing so.
	Census func() (clients, logins int)
}

// A Console is a pipeline.Gate in front of a Router.
type Console struct {
	router  Router
	log     *slog.Logger
	options Options
	config  atomic.Pointer[conf.Config]
	samples atomic.Pointer[[2]sample] // the older first

	mu       sync.Mutex
	sessions map[*session]struct{}
}

// New returns a console. Each of its goroutines ends with its client.
func New(o Options) *Console {
	c := &Console{router: o.Router, log: o.Logger, options: o, sessions: map[*session]struct{}{}}
	start := sample{at: time.Now()}
	c.samples.Store(&[2]sample{start, start})
	c.Reload(o.Config)
	if o.Fleet != nil {
		orderTopic.Handle(o.Fleet, c.obey)
	}
	return c
}

// Reload switches to config, and disconnects those whom it does not admit.
func (c *Console) Reload(config *conf.Config) {
	for _, name := range []string{Database, alias} {
		if config.Databases[name] != nil && len(config.Admin.Users)+len(config.Admin.StatsUsers) > 0 {
			c.log.Warn("a database block hides the console; rename the block, and give it a dbname", "database", name)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config.Store(config)
	for s := range c.sessions {
		if !c.admits(s.client.User) {
			s.Terminate(errRevoked)
		}
	}
}

// Open implements pipeline.Gate.
func (c *Console) Open(ctx context.Context, client *pipeline.Session) ([]pipeline.Setting, error) {
	if !c.serves(client.Database) {
		if client.Credential.ForConsole {
			return nil, wire.Errorf("57P03", "a reload has given the name %q to a database; connect again", client.Database)
		}
		return c.router.Open(ctx, client)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// During a reload, the front may have taken the name for a database's, and
	// judged the client by that block's auth_query or by the rules for replication.
	if !c.admits(client.User) || client.Credential.LookedUp && !client.Credential.ForConsole || client.Replication != "" {
		return nil, wire.Errorf("42501", "permission denied for database %q", client.Database).
			WithHint("It is pgtandem's console, which is open to the users in admin.users and admin.stats_users.")
	}
	s := startSession(c, client)
	c.sessions[s] = struct{}{}
	client.Handler = s
	return greeting, nil
}

func (c *Console) admits(user string) bool { return c.config.Load().Admin.Admits(user) }

func (c *Console) serves(database string) bool { return c.config.Load().IsConsole(database) }

func (c *Console) forget(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.sessions, s)
}
