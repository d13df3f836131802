package cluster

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/catalog"
	"pgtandem/router/link"
)

// A Database is one database of a cluster, as all its users share it.
type Database struct {
	Cluster *Cluster
	Name    string // on the servers
	Catalog *catalog.Catalog

	admitted atomic.Pointer[Identity]
}

// NewDatabase returns a database whose Catalog the caller must run.
func (cl *Cluster) NewDatabase(name string, config *conf.Database, memory *catalog.Memory, log *slog.Logger) *Database {
	db := &Database{Cluster: cl, Name: name}
	db.Catalog = catalog.New(catalog.Options{
		Connect: db.connectCatalog, Refresh: config.CatalogRefresh, SessionFunctions: config.SessionFunctions,
		HarmlessFunctions: config.HarmlessFunctions, Memory: memory, Crowded: db.crowded,
		Logger: log.With("cluster", cl.Name, "database", name),
	})
	return db
}

// Admitted records that a server has let this user into the database.
func (db *Database) Admitted(user Identity) {
	db.admitted.Store(&user)
	db.Cluster.admitted.Store(&admission{user, db.Name})
}

// Dial opens a connection for pgtandem's own use, which may stay open for long. It
// logs in as the monitor or, if that has no access to the database, as the user who
// was admitted last. It counts as for Node.Dial. A nil n gives ErrNoNode.
func (db *Database) Dial(ctx context.Context, n *Node, startup ...pipeline.Setting) (*link.Link, error) {
	return db.dial(ctx, n, true, startup...)
}

// DialBriefly is Dial for a connection that is soon closed again.
func (db *Database) DialBriefly(ctx context.Context, n *Node) (*link.Link, error) {
	return db.dial(ctx, n, false)
}

func (db *Database) dial(ctx context.Context, n *Node, lasting bool, startup ...pipeline.Setting) (*link.Link, error) {
	if n == nil {
		return nil, ErrNoNode
	}
	l, err := n.dialCounted(ctx, lasting, db.Cluster.MonitorIdentity(), db.Name, startup)
	if user := db.admitted.Load(); user != nil && Refusal(err) != nil {
		return n.dialCounted(ctx, lasting, *user, db.Name, startup)
	}
	return l, err
}

// crowded reports whether others need the place of the catalog's connection.
func (db *Database) crowded() bool {
	n := db.Cluster.AnyNode()
	return n != nil && n.limit.Crowded()
}

func (db *Database) connectCatalog(ctx context.Context) (*pgconn.PgConn, error) {
	l, err := db.dial(ctx, db.Cluster.AnyNode(), false, pipeline.Setting{Name: "application_name", Value: "pgtandem catalog"})
	if err != nil {
		return nil, err
	}
	return l.PgConn()
}
