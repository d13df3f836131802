package cluster

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
)

// SeeLog is the hint of an error whose cause names addresses and logins, which
// are not a client's business.
const SeeLog = "pgtandem's log has the cause."

// An Identity is whom to log in as.
type Identity struct {
	User       string
	Credential pipeline.Credential
}

// Dial logs in to a database on the node, for a connection that is soon closed
// again. It counts against the node's limit until then, and may have to wait for a
// place. If it gets none, the error is a 53300.
func (n *Node) Dial(ctx context.Context, as Identity, database string, startup ...pipeline.Setting) (*link.Link, error) {
	return n.dialCounted(ctx, false, as, database, startup)
}

// DialUncounted is Dial for a connection that a pool has counted already, or for
// a replication connection, which a server counts apart.
func (n *Node) DialUncounted(ctx context.Context, as Identity, database string, startup ...pipeline.Setting) (*link.Link, error) {
	return n.cluster.dial(ctx, n.Config(), as, database, startup...)
}

func (cl *Cluster) dial(ctx context.Context, n *conf.Node, as Identity, database string, startup ...pipeline.Setting) (*link.Link, error) {
	ctx, cancel := cl.WithConnectTimeout(ctx)
	defer cancel()
	return cl.passwords.Dial(ctx, link.Target{
		Address: n.Address, TLS: cl.Config().TLS, User: as.User, Credential: as.Credential, Database: database, Settings: startup,
	}, cl.Config().PasswordLifetime)
}

// Version returns the major version of the server that the monitor last logged in to, or 0.
func (cl *Cluster) Version() int { return int(cl.version.Load()) }

// WithConnectTimeout limits ctx to the cluster's connect_timeout.
func (cl *Cluster) WithConnectTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return pipeline.WithTimeout(ctx, cl.Config().ConnectTimeout)
}

// MonitorIdentity returns whom the monitor logs in as.
func (cl *Cluster) MonitorIdentity() Identity {
	monitor := cl.Config().Monitor
	return Identity{monitor.User, pipeline.MonitorCredential(monitor)}
}

func (cl *Cluster) connectMonitor(ctx context.Context, n *conf.Node, applicationName string) (*pgconn.PgConn, error) {
	return cl.connectWatcher(ctx, n, cl.MonitorIdentity(), cl.Config().Monitor.Database, applicationName)
}

// An admission is a login that a server has accepted.
type admission struct {
	user     Identity
	database string
}

// connectAsClient prefers the monitor's database, so as not to keep anyone from
// dropping the client's.
func (cl *Cluster) connectAsClient(ctx context.Context, n *conf.Node, applicationName string) (*pgconn.PgConn, error) {
	last := cl.admitted.Load()
	if last == nil {
		return nil, errors.New("no client has logged in")
	}
	conn, err := cl.connectWatcher(ctx, n, last.user, cl.Config().Monitor.Database, applicationName)
	if Refusal(err) != nil {
		return cl.connectWatcher(ctx, n, last.user, last.database, applicationName)
	}
	return conn, err
}

func (cl *Cluster) connectWatcher(ctx context.Context, n *conf.Node, as Identity, database, applicationName string) (*pgconn.PgConn, error) {
	l, err := cl.dial(ctx, n, as, database, pipeline.Setting{Name: "application_name", Value: applicationName})
	if err != nil {
		return nil, err
	}
	return l.PgConn()
}

// Refusal returns the error for a client, if err says that a server will not let
// this login in however long we wait. Otherwise it returns nil.
func Refusal(err error) *wire.Error {
	if errors.Is(err, link.ErrCredential) {
		return wire.Errorf("28000", "pgtandem has no credential that the server accepts for this user").
			WithHint("If the password has changed, connect again with the new one. " + SeeLog)
	}
	e, ok := errors.AsType[*wire.Error](err)
	if !ok || len(e.Code) < 2 {
		return nil
	}
	switch e.Code[:2] {
	case "08", "53", "57", "58": // connection, resources, shutting down or starting, system
		return nil
	case "28":
		return wire.Errorf(e.Code, "the server refused pgtandem's login: %s", e.Message).WithHint("Its configuration and the server may disagree about this user.")
	}
	return e
}
