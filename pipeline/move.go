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
	// Halt makes the client stop as soon as it has nothing on a server, and then interrupts its Conn.
	// With endIfPinned, a pinned client is dismissed instead of being waited for.
	Halt(endIfPinned bool)
	// Depart must be called by the client's reader after that interruption.
	Depart() Departure
	// CancelHere waits for the outcome of any move, and then acts like Cancel. It reports
	// false if the client has moved to another process.
	CancelHere(ctx context.Context) bool
}

// A Departure is a client that has halted. The last call must be Stay or Moved.
type Departure interface {
	// State returns the session, for Adopt.
	State() ([]byte, error)
	// Cut is called after the other process has adopted the client. It returns the bytes that
	// are on their way in either direction. The handler writes nothing more, unless Stay is called.
	Cut(ctx context.Context) (Remainder, error)
	// Stay lets the client go on here.
	Stay()
	// Moved forgets the client. It reports whether something has ended the client meanwhile, which
	// the other process does not know.
	Moved() (ended bool)
}

// A Remainder is what a client has sent that has not been handled, and what it has yet to be sent.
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
	// Await is called after Cut in the other process. After an error the client must not be started.
	Await(ctx context.Context) error
	// Start may be called only once the other process is sure to let go.
	Start(rest Remainder)
}
