package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/pipeline/wire"
)

// A scriptedConn collects what is written to it, and delivers what the test gives it.
type scriptedConn struct {
	ended   chan struct{}
	end     func()
	receive atomic.Pointer[func([]byte) bool]

	mu      sync.Mutex
	written []byte
	writes  int
}

func newScriptedConn() *scriptedConn {
	c := &scriptedConn{ended: make(chan struct{})}
	c.end = sync.OnceFunc(func() { close(c.ended) })
	return c
}

func (c *scriptedConn) Serve(receive func([]byte) bool) error {
	c.receive.Store(&receive)
	<-c.ended
	return net.ErrClosed
}

func (c *scriptedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written, c.writes = append(c.written, p...), c.writes+1
	return len(p), nil
}

// take returns what was written since the last call, and in how many writes. The
// bytes are valid until the next write.
func (c *scriptedConn) take() (p []byte, writes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, writes = c.written, c.writes
	c.written, c.writes = c.written[:0], 0
	return p, writes
}

func (c *scriptedConn) HungUp() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// SetReadDeadline follows a Terminate, on which a server closes.
func (c *scriptedConn) SetReadDeadline(time.Time) error { return c.Close() }

func (*scriptedConn) SetWriteDeadline(time.Time) error { return nil }

func (c *scriptedConn) Close() error {
	c.end()
	return nil
}

func (c *scriptedConn) Hangup()            { c.end() }
func (c *scriptedConn) Abort()             { c.end() }
func (*scriptedConn) Backlog() int         { return 0 }
func (*scriptedConn) Drain()               {}
func (*scriptedConn) OnDrain(func())       {}
func (*scriptedConn) PeerClosed() bool     { return false }
func (*scriptedConn) LocalAddr() net.Addr  { return nil }
func (*scriptedConn) RemoteAddr() net.Addr { return nil }
func (*scriptedConn) TLS() *tls.Conn       { return nil }

// A scriptedClient stands for the front stage and the application behind it.
type scriptedClient struct {
	rig    *rig
	client *Client
	conn   *scriptedConn
}

func (c *scriptedClient) write(p []byte) {
	if c.client.Receive(p).NeedsWorker {
		c.rig.env.Intake <- c.client.front
	}
	c.rig.settle()
}

func (c *scriptedClient) send(messages ...pgproto3.Message) { c.write(encode(messages...)) }

func (c *scriptedClient) query(sql string) { c.send(&pgproto3.Query{String: sql}) }

// cancel sends a cancel request, and does not wait for it to arrive at a server.
func (c *scriptedClient) cancel() {
	c.rig.env.Tasks.Go(c.client.Cancel)
	c.rig.settle()
}

// expect checks all that the client was sent since the last call.
func (c *scriptedClient) expect(want ...string) {
	c.rig.t.Helper()
	p, _ := c.conn.take()
	testkit.MustEqual(c.rig.t, "the client was sent", strings.Join(describeReplies(p), ", "), strings.Join(want, ", "))
}

// A scriptedServer answers only as the test says.
type scriptedServer struct {
	rig           *rig
	node          string
	conn          *scriptedConn
	cancels       atomic.Int32 // that were sent, whether or not they have arrived
	cancelArrives chan error
}

func (s *scriptedServer) takeCancel(ctx context.Context) error {
	s.cancels.Add(1)
	if s.conn.HungUp() {
		return nil
	}
	select {
	case err := <-s.cancelArrives:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// receiveCancel lets the cancel request that is on its way arrive, or fail with err.
func (s *scriptedServer) receiveCancel(err error) {
	s.cancelArrives <- err
	s.rig.settle()
}

func (s *scriptedServer) write(p []byte) {
	if !s.conn.HungUp() {
		(*s.conn.receive.Load())(p)
	}
	s.rig.settle()
}

func (s *scriptedServer) reply(messages ...pgproto3.Message) { s.write(encode(messages...)) }

// lose breaks the connection.
func (s *scriptedServer) lose() {
	s.conn.end()
	s.rig.settle()
}

// expect checks all that the server was sent since the last call, and returns how
// many writes that took. A wanted line that ends in "..." is a prefix.
func (s *scriptedServer) expect(want ...string) (writes int) {
	s.rig.t.Helper()
	p, writes := s.conn.take()
	got := describeRequests(p)
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		prefix, isPrefix := strings.CutSuffix(want, "...")
		return got == want || isPrefix && strings.HasPrefix(got, prefix)
	}) {
		s.rig.t.Fatalf("the server was sent %q, want %q", got, want)
	}
	return writes
}

// confirmPreamble checks that the server was sent one write, with a preamble of those
// statements and then the request. It confirms the preamble.
func (s *scriptedServer) confirmPreamble(statements []string, request ...string) {
	t := s.rig.t
	t.Helper()
	p, writes := s.conn.take()
	testkit.MustEqual(t, "writes", writes, 1)
	var ran []string
	var replies []pgproto3.Message
	unnamed := ""
	for m := range wire.Messages(p) {
		switch p = p[m.Size:]; m.Kind {
		case wire.Close:
			replies = append(replies, &pgproto3.CloseComplete{})
		case wire.Parse:
			unnamed, replies = string(m.SQL()), append(replies, &pgproto3.ParseComplete{})
		case wire.Bind:
			sql := unnamed
			if _, name, _, _ := m.Bind(); len(name) > 0 {
				sql = keptSQL[slices.Index(keptNames, string(name))]
			}
			ran, replies = append(ran, sql), append(replies, &pgproto3.BindComplete{})
		default:
			replies = append(replies, complete("SET"))
		}
		if m.Kind == wire.Execute && ran[len(ran)-1] == commitSQL {
			break
		}
	}
	testkit.MustEqual(t, "the preamble", strings.Join(ran, "; "), beginSQL+"; "+strings.Join(statements, "; ")+"; "+commitSQL)
	testkit.MustEqual(t, "the request", strings.Join(describeRequests(p), ", "), strings.Join(request, ", "))
	s.reply(replies...)
}

// run has a Query of the client's arrive at the server, and gives it a good answer.
func (s *scriptedServer) run(c *scriptedClient, sql, tag string, status byte) {
	s.rig.t.Helper()
	c.query(sql)
	s.answer(c, sql, tag, status)
}

// answer is run for a Query that the client has sent already.
func (s *scriptedServer) answer(c *scriptedClient, sql, tag string, status byte) {
	s.rig.t.Helper()
	s.expect("Query " + sql)
	s.reply(complete(tag), ready(status))
	c.expect(tag, "Ready "+string(status))
}

func encode(messages ...pgproto3.Message) (p []byte) {
	for _, m := range messages {
		p = wire.Append(p, m)
	}
	return p
}

func row(value string) pgproto3.Message    { return &pgproto3.DataRow{Values: [][]byte{[]byte(value)}} }
func complete(tag string) pgproto3.Message { return &pgproto3.CommandComplete{CommandTag: []byte(tag)} }
func ready(status byte) pgproto3.Message   { return &pgproto3.ReadyForQuery{TxStatus: status} }

func failure(code string) pgproto3.Message {
	return &pgproto3.ErrorResponse{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: code}
}

func fatal(code string) pgproto3.Message {
	return &pgproto3.ErrorResponse{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: code}
}

// extended is a request that runs sql as the unnamed statement.
func extended(sql string) []pgproto3.Message {
	return []pgproto3.Message{&pgproto3.Parse{Query: sql}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{}}
}

func describeRequests(p []byte) (lines []string) {
	names := map[byte]string{
		wire.Query: "Query", wire.Parse: "Parse", wire.Bind: "Bind", wire.Describe: "Describe", wire.Execute: "Execute",
		wire.Close: "Close", wire.Sync: "Sync", wire.Flush: "Flush", wire.Terminate: "Terminate",
	}
	for m := range wire.Messages(p) {
		line := names[m.Kind]
		if m.HasSQL() {
			line += " " + string(m.SQL())
		}
		lines = append(lines, line)
	}
	return lines
}

// describeReplies gives lines such as "Row 1", "SELECT 1", "ERROR 57014" and "Ready I".
func describeReplies(p []byte) (lines []string) {
	names := map[byte]string{
		wire.ParseComplete: "Parsed", wire.BindComplete: "Bound", wire.CloseComplete: "Closed", wire.NoData: "NoData",
		wire.ParameterDescription: "Types", wire.NoticeResponse: "Notice",
	}
	for m := range wire.Messages(p) {
		p = p[m.Size:]
		line := names[m.Kind]
		switch body := m.Body(); m.Kind {
		case wire.DataRow:
			line = fmt.Sprintf("Row %.20s", firstColumn(body))
		case wire.CommandComplete:
			line = strings.TrimSuffix(string(body), "\x00")
		case wire.ReadyForQuery:
			line = "Ready " + string(body)
		case wire.ErrorResponse:
			e, isFatal := wire.ParseError(body)
			line = map[bool]string{false: "ERROR ", true: "FATAL "}[isFatal] + e.Code
		}
		lines = append(lines, line)
	}
	if len(p) > 0 {
		lines = append(lines, "part of a message")
	}
	return lines
}
