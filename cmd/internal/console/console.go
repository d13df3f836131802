// Package console serves the database "pgtandem", where operators give
// commands. It needs no server, so it works while all are down or paused.
package console

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// Database is the name under which clients find the console. A database block
// of this very name takes it over; "*" does not.
const Database = "pgtandem"

var errRevoked = wire.Errorf("57P01", "terminating connection because its user was removed from admin.users")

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

// A Router serves every other database, and carries out the commands. The
// database "" means all.
type Router interface {
	pipeline.Gate
	Pause(ctx context.Context, database string) error
	Resume(ctx context.Context, database string) error
}

// A Console is a pipeline.Gate in front of a Router.
type Console struct {
	router Router
	log    *slog.Logger

	mu       sync.Mutex
	config   *conf.Config
	sessions map[*session]struct{}
}

// New returns a console. Each of its goroutines ends with its client.
func New(config *conf.Config, router Router, logger *slog.Logger) *Console {
	c := &Console{router: router, log: logger, sessions: map[*session]struct{}{}}
	c.Reload(config)
	return c
}

// Reload switches to config, and disconnects those who are no longer admins.
func (c *Console) Reload(config *conf.Config) {
	if config.Databases[Database] != nil && len(config.Admin.Users) > 0 {
		c.log.Warn("a database block hides the console; rename the block, and give it a dbname", "database", Database)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config = config
	for s := range c.sessions {
		if !slices.Contains(config.Admin.Users, s.client.User) {
			s.Terminate(errRevoked)
		}
	}
}

// Open implements pipeline.Gate.
func (c *Console) Open(ctx context.Context, client *pipeline.Session) ([]pipeline.Setting, error) {
	if !c.serves(client.Database) {
		return c.router.Open(ctx, client)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.config.Admin.Users, client.User) {
		return nil, wire.Errorf("42501", "permission denied for database %q", Database).
			WithHint("It is pgtandem's console, which is open to the users in admin.users.")
	}
	s := startSession(c, client)
	c.sessions[s] = struct{}{}
	client.Handler = s
	return greeting, nil
}

func (c *Console) serves(database string) bool {
	if database != Database {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.config.Databases[database] == nil
}

func (c *Console) forget(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.sessions, s)
}
