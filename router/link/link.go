// Package link opens connections to PostgreSQL servers and logs in to them.
package link

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// maxMessageSize bounds a message that a Link reads whole. It also catches a
// peer that does not speak the protocol.
const maxMessageSize = 64 << 20

// maxNotices bounds what a Link keeps of a login's notices.
const maxNotices = 16 << 10

// A Target says where and as whom to log in.
type Target struct {
	Address        string // host:port, or the absolute path of a Unix socket
	TLS            conf.ServerTLS
	User, Database string
	Credential     pipeline.Credential
	Settings       []pipeline.Setting // for the startup packet, applied in order

	askPassword func() (conf.Secret, error) // unless nil, it takes the place of Credential
}

// A Link is a connection that has logged in. Cancel may be called at any time
// from any goroutine; the other methods belong to the connection's reader.
type Link struct {
	Conn      *pipeline.Conn
	Params    pipeline.Settings // ParameterStatus values, as of the login or the last Query
	ProcessID uint32
	Notices   []byte // the NoticeResponse messages of the login, as far as they fit maxNotices

	ready     bool // the login is over
	cancelKey []byte
	peer      endpoint // resolved, so that a cancel reaches the same server
}

// Query runs sql as a simple query and returns the rows of all its statements,
// with NULL as the empty string. It is for use before Conn.Serve starts. After
// an error that the server raised, which wraps a *wire.Error, the link is
// usable unless the error was fatal; after any other it must be closed.
func (l *Link) Query(ctx context.Context, sql string) (rows [][]string, err error) {
	err = during(ctx, l.Conn, func() error {
		if err := send(l.Conn, &pgproto3.Query{String: sql}); err != nil {
			return err
		}
		rows, err = l.awaitReady()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("query %s: %w", l.peer.address, err)
	}
	return rows, nil
}

// awaitReady reads up to ReadyForQuery.
func (l *Link) awaitReady() (rows [][]string, refusal error) {
	for {
		kind, body, err := receive(l.Conn)
		if err != nil {
			return nil, err
		}
		switch kind {
		case 'Z':
			l.ready = true
			return rows, refusal
		case 'E':
			e, fatal := wire.ParseError(body)
			if fatal {
				return nil, e
			}
			refusal = e
		case 'D':
			var m pgproto3.DataRow
			err = m.Decode(body)
			row := make([]string, len(m.Values))
			for i, value := range m.Values {
				row[i] = string(value)
			}
			rows = append(rows, row)
		case 'S':
			var m pgproto3.ParameterStatus
			err = m.Decode(body)
			l.Params.Set(m.Name, m.Value)
		case 'K':
			var m pgproto3.BackendKeyData
			err = m.Decode(body)
			l.ProcessID, l.cancelKey = m.ProcessID, m.SecretKey
		case 'N':
			if !l.ready && len(l.Notices)+len(body) < maxNotices {
				l.Notices = append(wire.AppendHeader(l.Notices, kind, wire.HeaderSize+len(body)), body...)
			}
		case 'G':
			err = send(l.Conn, &pgproto3.CopyFail{Message: "no data to copy"})
		}
		if err != nil {
			return nil, err
		}
	}
}

// Cancel asks the server to stop what the link is running. A nil result means
// that the server has closed the cancel connection, so its signal is sent.
func (l *Link) Cancel(ctx context.Context) error {
	conn, err := l.peer.open(ctx)
	if err == nil {
		defer discard(conn)
		err = during(ctx, conn, func() error {
			if err := send(conn, &pgproto3.CancelRequest{ProcessID: l.ProcessID, SecretKey: l.cancelKey}); err != nil {
				return err
			}
			_, err := io.Copy(io.Discard, conn)
			if errors.Is(err, io.ErrUnexpectedEOF) { // closed without TLS's goodbye
				return nil
			}
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("cancel on %s: %w", l.peer.address, err)
	}
	return nil
}

// Close sends Terminate and closes the connection.
func (l *Link) Close() {
	_ = send(l.Conn, &pgproto3.Terminate{}) // a courtesy: the server may be gone
	discard(l.Conn)
}

// PgConn hands the idle connection over to pgconn. The caller closes the
// result instead of the link.
func (l *Link) PgConn() (*pgconn.PgConn, error) {
	params := make(map[string]string, len(l.Params))
	for _, p := range l.Params {
		params[p.Name] = p.Value
	}
	// Not from pgconn.ParseConfig, which would read the environment.
	config := &pgconn.Config{
		BuildFrontend: pgproto3.NewFrontend,
		BuildContextWatcherHandler: func(*pgconn.PgConn) ctxwatch.Handler {
			return &pgconn.DeadlineContextWatcherHandler{Conn: l.Conn}
		},
		OnPgError: func(_ *pgconn.PgConn, e *pgconn.PgError) bool {
			return e.SeverityUnlocalized != "FATAL" && e.SeverityUnlocalized != "PANIC"
		},
		// pgconn dials only to cancel.
		DialFunc: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := l.peer.open(ctx)
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
	}
	return pgconn.Construct(&pgconn.HijackedConn{
		Conn: l.Conn, PID: l.ProcessID, SecretKey: l.cancelKey, ParameterStatuses: params,
		TxStatus: 'I', Config: config, CustomData: map[string]any{},
	})
}

// during runs work, and hangs up conn if ctx ends first.
func during(ctx context.Context, conn *pipeline.Conn, work func() error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	stop := context.AfterFunc(ctx, conn.Hangup)
	err := work()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// discard closes conn without waiting for a server that takes no more bytes.
func discard(conn *pipeline.Conn) {
	if conn.Backlog() > 0 {
		conn.Hangup()
		_ = conn.SetWriteDeadline(time.Unix(1, 0))
		conn.Drain()
	}
	_ = conn.Close() // nothing is left to lose
}

func send(conn *pipeline.Conn, m pgproto3.FrontendMessage) error {
	packet, err := m.Encode(nil)
	if err == nil {
		_, err = conn.Write(packet)
	}
	return err
}

// receive reads one message and not a byte more.
func receive(conn *pipeline.Conn) (kind byte, body []byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return 0, nil, fmt.Errorf("read from the server: %w", err)
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size < 4 || size > maxMessageSize {
		return 0, nil, fmt.Errorf("the server sent a message of type %q and length %d, where the limit is %d", header[0], size, maxMessageSize)
	}
	body = make([]byte, size-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return 0, nil, fmt.Errorf("read from the server: %w", err)
	}
	return header[0], body, nil
}
