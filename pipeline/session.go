// Package pipeline holds what the front and back stages share: the channel
// that joins them, a client's Session, and the connection type that both use.
package pipeline

import (
	"context"
	"errors"
	"net"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
)

// A Session is one client that has logged in. The front fills in every field
// but Handler before Gate.Open, and nothing changes afterwards.
type Session struct {
	ProcessID   uint32 // of the client's cancel key: above any real one, and unique among live sessions
	User        string
	Database    string
	Settings    []Setting // from the startup packet, "options" taken apart, in the order that PostgreSQL applies them
	Replication Replication
	Addr        net.Addr
	Credential  Credential
	Conn        *Conn
	Handler     Handler
	Notices     []byte // NoticeResponse messages that Gate.Open wants in the greeting
}

// Block returns the database block that serves the client, or nil.
func (s *Session) Block(config *conf.Config) *conf.Database {
	if s.Replication == Physical {
		return config.ReplicationDatabase(s.Database)
	}
	return config.Database(s.Database)
}

// Replication is the kind of a replication connection, as a startup packet
// gives it. It is empty for an ordinary one.
type Replication string

// The kinds of replication connection.
const (
	Physical Replication = "true"
	Logical  Replication = "database"
)

// A Directory finds the users who are not in the configuration.
type Directory interface {
	// LookUp runs the auth_query of db, for a client that asked for database.
	// The answer is from after the call began. An error wraps ErrNoSuchUser,
	// or a *wire.Error that is meant for the client.
	LookUp(ctx context.Context, db *conf.Database, database, user string) (Credential, error)
	// LookUpForConsole is LookUp for a user of the console. While no server answers, it returns a recent answer.
	LookUpForConsole(ctx context.Context, source conf.ConsoleSource, user string) (Credential, error)
	// Roles returns the roles that user is a member of in a cluster, itself included. While no
	// server answers, it returns a recent answer. An error wraps a *wire.Error for the client.
	Roles(ctx context.Context, cluster, user string) ([]string, error)
}

// ErrNoSuchUser must look to a client like a wrong password.
var ErrNoSuchUser = errors.New("auth_query found no such user")

// A Gate is the back stage as a login sees it.
type Gate interface {
	// Open admits an authenticated client: it sets s.Handler and returns the
	// ParameterStatus values to greet it with. It writes nothing to s.Conn. An
	// error that wraps a *wire.Error is meant for the client. After a
	// successful Open, Handler.Gone must be called.
	Open(ctx context.Context, s *Session) ([]Setting, error)
}

// A Handler is the back stage's side of one client. Its methods are harmless
// after Gone.
type Handler interface {
	// Receive takes bytes that the client sent, and does not keep p. It never
	// blocks on a socket. Only the goroutine that reads the client calls it.
	Receive(p []byte) Flow
	// AwaitRoom blocks until Receive can take more, or the connection has been
	// hung up.
	AwaitRoom()
	// Route parses and routes what the client is waiting with. A worker calls it
	// once for each time that the client was put into the Intake.
	Route()
	// Cancel stops what the client is waiting for, and returns when the
	// request has reached its target or ctx ends.
	Cancel(ctx context.Context)
	// Dismiss closes the client with reason as soon as it is between turns.
	Dismiss(reason *wire.Error)
	// Terminate closes the client with reason at once.
	Terminate(reason *wire.Error)
	// Gone reports that nothing more can be read from the client. The handler
	// writes nothing afterwards.
	Gone()
}

// Flow tells the front what to do after a Receive.
type Flow struct {
	NeedsWorker bool // put the client into the Intake
	Full        bool // then call AwaitRoom before reading on
	Settled     bool // the client is owed an answer to the last thing it sent; see Conn.Serve
}

// Intake carries clients to the workers, in order of arrival. A client goes in to
// begin a turn, and within a turn to have SQL parsed. It is never in there twice.
type Intake chan *Session

// A Shrinker is a Handler that can do with less memory while its client is silent.
type Shrinker interface{ Shrink() }
