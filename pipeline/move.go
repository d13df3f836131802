package pipeline

import (
	"context"
	"errors"
)

// This file has what the two stages need of each other to move a client to another process.

// MoveFormat is the version of all that passes between the two processes. Raise it with any change
// that an older reader would not be right to ignore, such as new state in a session.
const MoveFormat = 1

// ErrNotServed means that the configuration has no place for a client, so there is no use in offering it again.
var ErrNotServed = errors.New("its user or its database is not served as before")

// ErrClientGone means that a client has ended while it was being moved.
var ErrClientGone = errors.New("the client has gone")

// A Mover is a Handler whose client can move.
type Mover interface {
	// Halt has the client stop as soon as it has nothing on a server, and then interrupt its Conn.
	// The reader must then call Depart. With endIfPinned, a pinned client is dismissed instead of being waited for.
	Halt(endIfPinned bool)
	Depart() Departure
	// CancelHere is Cancel, once any move is settled. It reports false if another process has the client.
	CancelHere(ctx context.Context) bool
}

// A Departure is a client that has halted. The last call must be Stay or Moved.
type Departure interface {
	// State returns the session, for Adopt.
	State() ([]byte, error)
	// Cut follows Adopt. It returns what the client has sent and is yet to be sent. The
	// handler writes nothing more, unless Stay is called.
	Cut(ctx context.Context) (Remainder, error)
	// Stay lets the client go on here.
	Stay()
	// Moved forgets the client. It reports whether something has ended the client meanwhile, which
	// the other process does not know.
	Moved() (ended bool)
}

// A Remainder is the bytes that lie between a client and its session.
type Remainder struct{ Unread, Unsent []byte }

// An Adopter is the back stage as a move sees it.
type Adopter interface {
	// Expect gets ready for the clients of one user and database, or says why it cannot take them.
	Expect(ctx context.Context, s *Session) error
	// Adopt is like Gate.Open for a client that is moving here. The client does nothing until it is started.
	// ctx must end with the move.
	Adopt(ctx context.Context, s *Session, state []byte) (Arrival, error)
}

// An Arrival is a client that has been adopted.
type Arrival interface {
	// Await follows the other side's Cut. After an error the client must not be started.
	Await(ctx context.Context) error
	// Start may be called only once the other process is sure to let go.
	Start(rest Remainder)
}
