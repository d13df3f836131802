package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/session"
)

// A batched read may run twice, and DDL can turn it into a write at any moment. A
// replica refuses that by itself. A connection to the primary is made read-only for
// a batch, and stays so until a single client gets it, so a busy one pays nothing.
// Its settings and parameters go on describing it as it will be then.

// forbidWrites queues what makes the server read-only, and reports whether it had to.
func (s *serverState) forbidWrites() (queued bool) {
	if !s.primary || s.readOnly {
		return false
	}
	s.out, s.readOnly = wire.Append(s.out, &pgproto3.Query{String: session.ForbidWritesSQL}), true
	return true
}

// receiveGuard takes from p a piece of the answer to forbidWrites, and returns the rest.
func (s *server) receiveGuard(p []byte) (rest []byte, err error) {
	kind, piece, rest, err := s.state.framer.Next(p, false)
	switch {
	case piece == nil:
		return nil, err
	case kind == wire.ErrorResponse:
		return nil, errNotARead
	case kind == wire.ReadyForQuery:
		s.batch.guarded = false
	}
	return rest, nil
}

// showsSessionChange takes a piece of a batch's answers, and reports whether it shows
// that a read has left something in the session.
func (s *serverState) showsSessionChange(kind byte, piece []byte) bool {
	switch kind {
	case wire.ParameterStatus:
		return s.parameters.announce(piece) == session.ReadOnlySetting // whose present value parameters lacks
	case wire.ReadyForQuery:
		return piece[len(piece)-1] != wire.Idle || len(s.parameters.settle()) > 0
	}
	return false
}

// allowWrites returns the statement that undoes forbidWrites, if the server needs it.
func (ex *exchange) allowWrites() (sql []string) {
	s := ex.server
	if !s.readOnly {
		return nil
	}
	s.readOnly = false
	if _, announced := s.parameters.Lookup(session.ReadOnlySetting); announced {
		s.parameters.said.Set(session.ReadOnlySetting, "on")
	}
	return []string{session.AllowWritesSQL(s.settings)}
}
