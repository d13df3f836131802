package relay

import (
	"crypto/tls"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/memory"
	"pgtandem/router/autoprepare"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// Env is what all clients and servers of a process share.
type Env struct {
	Config     func() *conf.Config // returns the one in force
	Classifier Classifier
	Intake     pipeline.Intake
	Tasks      *pipeline.Tasks
	Log        *slog.Logger
	Stats      *Stats
	Forms      autoprepare.Cache
	Memory     memory.Shares
	Statements session.Account // counts prepared ones in Memory
	Clients    ClientCounts
	// PoolNodes, unless nil, returns the columns and the rows of SHOW POOL_NODES for a cluster, as messages.
	PoolNodes func(cluster string) []byte
	Fleet     *fleet.Fleet
	// Lingering means that the process is left with a few clients, and should keep few connections.
	Lingering atomic.Bool
}

// A Classifier finds the facts of SQL. Its methods are those of classify.Classifier.
type Classifier interface {
	Cached(sql []byte, d classify.Dialect) *classify.Query
	ClassifyWhile(sql []byte, d classify.Dialect, wanted func() bool) *classify.Query
}

// A databaseCatalog has the methods of catalog.Catalog that clients need.
type databaseCatalog interface {
	plan.Catalog
	Learn(questions []catalog.Question, done func()) (wait bool)
	autoprepare.Catalog
	Settings(words []string, superuser bool) []string
	Causes(catalog.Scope, *classify.Statement) []catalog.Cause
	Corrections() uint64
	UsesBackendID() bool
	Changes(*classify.Statement) catalog.Reach
	BeginChange(catalog.Reach)
	EndChange(catalog.Reach)
	Invalidate()
	Disconnect()
}

// A conn is a connection to a client or to a server. Its methods are those of
// pipeline.Conn, so a write never blocks.
type conn interface {
	Serve(receive func(p []byte) (settled bool)) error
	Write(p []byte) (int, error)
	Backlog() int
	Drain()
	OnDrain(func())

	Hangup()
	HungUp() bool
	PeerClosed() bool
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	Abort()
	Close() error

	LocalAddr() net.Addr
	RemoteAddr() net.Addr
	TLS() *tls.Conn
}
