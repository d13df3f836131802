package relay

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgproto3"
)

// Counts is the traffic of some connections, apart from their first message.
type Counts struct {
	// Statements is counted by the servers' answers, so that each statement of
	// a Query counts, and a Parse alone does not.
	Statements int64
	// Writes is how often bytes arrived for a server. Writes that follow each
	// other faster than the relay reads count as one.
	Writes int64
}

// Since returns what was added after an earlier reading.
func (c Counts) Since(earlier Counts) Counts {
	return Counts{c.Statements - earlier.Statements, c.Writes - earlier.Writes}
}

type counter struct{ statements, writes atomic.Int64 }

func (c *counter) load() Counts { return Counts{c.statements.Load(), c.writes.Load()} }

// count passes on a connection's first message, which says whose it is, and
// returns readers that count the rest.
func (r *Relay) count(client, server net.Conn) (requests, answers io.Reader, err error) {
	// A client sends nothing more before it is answered, so this cannot read too far.
	backend := pgproto3.NewBackend(client, client)
	for {
		message, err := backend.ReceiveStartupMessage()
		if err != nil {
			return nil, nil, err
		}
		c := &r.other
		switch m := message.(type) {
		case *pgproto3.SSLRequest, *pgproto3.GSSEncRequest:
			if _, err := client.Write([]byte{'N'}); err != nil {
				return nil, nil, err
			}
			continue
		case *pgproto3.StartupMessage:
			if r.options.Pooled(m.Parameters) {
				c = &r.pooled
			}
		}
		first, err := message.Encode(nil)
		if err == nil {
			_, err = server.Write(first)
		}
		return writeCounter{client, &c.writes}, io.TeeReader(server, &statementCounter{count: &c.statements}), err
	}
}

type writeCounter struct {
	from  io.Reader
	count *atomic.Int64
}

func (w writeCounter) Read(p []byte) (int, error) {
	n, err := w.from.Read(p)
	if n > 0 {
		w.count.Add(1)
	}
	return n, err
}

// A statementCounter is written a server's messages, cut anywhere.
type statementCounter struct {
	count  *atomic.Int64
	header [5]byte
	filled int // bytes of the header
	left   int // bytes of the body
}

func (s *statementCounter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		skipped := min(s.left, len(rest))
		copied := copy(s.header[s.filled:], rest[skipped:])
		rest, s.left, s.filled = rest[skipped+copied:], s.left-skipped, s.filled+copied
		if s.filled < len(s.header) {
			continue
		}
		s.filled, s.left = 0, max(0, int(binary.BigEndian.Uint32(s.header[1:]))-4)
		switch s.header[0] {
		case 'C', 'E', 'I': // CommandComplete, ErrorResponse, EmptyQueryResponse
			s.count.Add(1)
		}
	}
	return len(p), nil
}
