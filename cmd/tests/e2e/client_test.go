package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// A client speaks the protocol message by message. It fails the test on any
// trouble, so only the test's own goroutine may use it.
type client struct {
	t       *testing.T
	conn    net.Conn
	login   *pgconn.HijackedConn
	queued  []byte
	history transcript // everything collected so far
	exact   bool       // each line ends with the bytes of its message
	// These are the latest ParameterStatus values, and those as of the last ReadyForQuery.
	// They are nil unless the servers are older than PostgreSQL 14; see asFrom14.
	announced, told map[string]string
}

// dial logs in at a URL. The connection ends with the test.
func (p *proxy) dial(dsn string) *client {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testkit.Patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, dsn)
	testkit.Must(p.t, err)
	testkit.Must(p.t, conn.SyncConn(ctx))
	login, err := conn.Hijack()
	testkit.Must(p.t, err)
	login.Frontend = pgproto3.NewFrontend(login.Conn, login.Conn)
	c := &client{t: p.t, conn: login.Conn, login: login}
	if p.cluster.Version < 14 {
		c.announced, c.told = map[string]string{}, maps.Clone(login.ParameterStatuses)
	}
	p.clients = append(p.clients, c)
	return c
}

type (
	message  = pgproto3.FrontendMessage
	messages = []message
)

var (
	syncMsg  = &pgproto3.Sync{}
	flushMsg = &pgproto3.Flush{}
	copyDone = &pgproto3.CopyDone{}
	execute  = &pgproto3.Execute{}
)

func query(sql string) message       { return &pgproto3.Query{String: sql} }
func parse(name, sql string) message { return &pgproto3.Parse{Name: name, Query: sql} }
func describe(name string) message   { return &pgproto3.Describe{ObjectType: 'S', Name: name} }
func closeStmt(name string) message  { return &pgproto3.Close{ObjectType: 'S', Name: name} }
func copyData(data string) message   { return &pgproto3.CopyData{Data: []byte(data)} }

// bind makes the unnamed portal of a statement and parameters in text form.
func bind(name string, params ...string) message {
	m := &pgproto3.Bind{PreparedStatement: name}
	for _, param := range params {
		m.Parameters = append(m.Parameters, []byte(param))
	}
	return m
}

// extended is the Parse, Bind and Execute of an unnamed statement, without a Sync.
func extended(sql string, params ...string) messages {
	return messages{parse("", sql), bind("", params...), execute}
}

// queue adds messages to the next send.
func (c *client) queue(msgs ...message) *client {
	c.t.Helper()
	for _, m := range msgs {
		var err error
		c.queued, err = m.Encode(c.queued)
		testkit.Must(c.t, err)
	}
	return c
}

// send writes what is queued, and then msgs, at once.
func (c *client) send(msgs ...message) *client {
	c.t.Helper()
	c.queue(msgs...).write(c.queued)
	c.queued = nil
	return c
}

func (c *client) write(raw []byte) {
	c.t.Helper()
	testkit.Must(c.t, c.conn.SetWriteDeadline(time.Now().Add(testkit.Patience)))
	_, err := c.conn.Write(raw)
	testkit.Must(c.t, err)
}

// until collects up to the first line that begins with prefix, or to the end of
// the connection, which adds the line "EOF".
func (c *client) until(prefix string) (lines transcript) {
	c.t.Helper()
	testkit.Must(c.t, c.conn.SetReadDeadline(time.Now().Add(testkit.Patience)))
	for {
		line := "EOF"
		m, err := c.login.Frontend.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.t.Fatalf("no %s after:\n%v", prefix, c.history[max(0, len(c.history)-12):])
		} else if err == nil {
			parameters, held := c.asFrom14(m)
			if held {
				continue
			}
			lines, c.history = append(lines, parameters...), append(c.history, parameters...)
			if line = render(m); c.exact {
				line += " " + c.quoteBytes(m)
			}
		}
		lines, c.history = lines.add(line), c.history.add(line)
		if err != nil || strings.HasPrefix(line, prefix) {
			return lines
		}
	}
}

// asFrom14 holds back the ParameterStatus messages of older servers, which announce every
// change at once. At a ReadyForQuery it returns a line for each value that has changed,
// which is what later servers and the proxy send.
func (c *client) asFrom14(m pgproto3.BackendMessage) (lines transcript, held bool) {
	if c.announced == nil {
		return nil, false
	}
	switch m := m.(type) {
	case *pgproto3.ParameterStatus:
		c.announced[m.Name] = m.Value
		return nil, true
	case *pgproto3.ReadyForQuery:
		for _, name := range slices.Sorted(maps.Keys(c.announced)) {
			if value := c.announced[name]; value != c.told[name] {
				c.told[name] = value
				lines = append(lines, render(&pgproto3.ParameterStatus{Name: name, Value: value}))
			}
		}
	}
	return lines, false
}

// quoteBytes leaves out only the OIDs of tables, which differ whenever a table is made again.
func (c *client) quoteBytes(m pgproto3.BackendMessage) string {
	if description, ok := m.(*pgproto3.RowDescription); ok {
		for i := range description.Fields {
			description.Fields[i].TableOID = min(description.Fields[i].TableOID, 1)
		}
	}
	raw, err := m.Encode(nil)
	testkit.Must(c.t, err)
	return strconv.Quote(string(raw))
}

// collect reads up to the nth ReadyForQuery.
func (c *client) collect(n int) (lines transcript) {
	c.t.Helper()
	for range n {
		lines = append(lines, c.until("Ready")...)
	}
	return lines
}

// do sends messages and collects up to one ReadyForQuery.
func (c *client) do(msgs ...message) transcript {
	c.t.Helper()
	return c.send(msgs...).collect(1)
}

// query runs a simple query, which may fail.
func (c *client) query(sql string) transcript {
	c.t.Helper()
	return c.do(query(sql))
}

// value runs a simple query that must succeed, and returns its last row, if any.
func (c *client) value(sql string) string {
	c.t.Helper()
	return c.query(sql).value(c.t)
}

// cancel sends a cancel request, and waits until it has been dealt with.
func (c *client) cancel() {
	c.t.Helper()
	conn, err := net.Dial(c.conn.RemoteAddr().Network(), c.conn.RemoteAddr().String())
	testkit.Must(c.t, err)
	defer conn.Close()
	c.cancelOn(conn)
}

func (c *client) cancelOn(conn net.Conn) {
	c.t.Helper()
	packet, err := (&pgproto3.CancelRequest{ProcessID: c.login.PID, SecretKey: c.login.SecretKey}).Encode(nil)
	testkit.Must(c.t, err)
	testkit.Must(c.t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = conn.Write(packet)
	testkit.Must(c.t, err)
	_, err = io.Copy(io.Discard, conn)
	testkit.Must(c.t, err)
}

// close says goodbye and waits for the other side to hang up. Closing twice is harmless.
func (c *client) close() {
	if c.conn.SetDeadline(time.Now().Add(testkit.Patience)) == nil {
		_, _ = c.conn.Write([]byte("X\x00\x00\x00\x04")) // the other side may be gone
		_, _ = io.Copy(io.Discard, c.conn)
	}
	c.drop()
}

// drop vanishes, as a killed client does.
func (c *client) drop() { c.conn.Close() }

// A transcript is a server's messages, one line each, without what differs
// between connections. See render.
type transcript []string

func (tr transcript) String() string { return "  " + strings.Join(tr, "\n  ") }

// add appends a line. It sorts parameters that follow each other, because their order means
// nothing, and from PostgreSQL 16 on it depends on the history of the server's session.
func (tr transcript) add(line string) transcript {
	i := len(tr)
	for i > 0 && strings.HasPrefix(line, "Parameter ") && strings.HasPrefix(tr[i-1], "Parameter ") && tr[i-1] > line {
		i--
	}
	return slices.Insert(tr, i, line)
}

// expect fails unless each line begins with the prefix in its place.
func (tr transcript) expect(t *testing.T, prefixes ...string) {
	t.Helper()
	if !slices.EqualFunc(tr, prefixes, strings.HasPrefix) {
		t.Fatalf("got:\n%v\nwant:\n%v", tr, transcript(prefixes))
	}
}

// with returns the rest of each line that begins with prefix.
func (tr transcript) with(prefix string) (rests []string) {
	for _, line := range tr {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			rests = append(rests, rest)
		}
	}
	return rests
}

// value fails if there was an error, and returns the last row, if any.
func (tr transcript) value(t *testing.T) string {
	t.Helper()
	if len(tr.with("ERROR"))+len(tr.with("FATAL"))+len(tr.with("EOF")) > 0 {
		t.Fatalf("failed:\n%v", tr)
	}
	if rows := tr.with("Row "); len(rows) > 0 {
		return rows[len(rows)-1]
	}
	return ""
}

// fails checks that there was just one error, with an SQLSTATE and some words.
func (tr transcript) fails(t *testing.T, code, words string) {
	t.Helper()
	all := append(tr.with("ERROR "), tr.with("FATAL ")...)
	if len(all) != 1 || !strings.HasPrefix(all[0], code) || !strings.Contains(all[0], words) {
		t.Fatalf("want one error %s with %q, got:\n%v", code, words, tr)
	}
}

// render gives lines such as "Row 1|NULL", "Complete SELECT 1", "Ready I",
// "ERROR 22012 division by zero" and "ParseComplete".
func render(m pgproto3.BackendMessage) string {
	switch m := m.(type) {
	case *pgproto3.ReadyForQuery:
		return "Ready " + string(m.TxStatus)
	case *pgproto3.CommandComplete:
		return "Complete " + string(m.CommandTag)
	case *pgproto3.ErrorResponse:
		return strings.TrimSuffix(fmt.Sprintf("%s %s %s @%d", m.Severity, m.Code, m.Message, m.Position), " @0")
	case *pgproto3.NoticeResponse:
		return fmt.Sprintf("%s %s %s", m.Severity, m.Code, m.Message)
	case *pgproto3.ParameterStatus:
		return "Parameter " + m.Name + "=" + m.Value
	case *pgproto3.NotificationResponse:
		return "Notification " + m.Channel + " " + m.Payload
	case *pgproto3.RowDescription:
		line := "Columns"
		for _, f := range m.Fields {
			line += fmt.Sprintf(" %s:%d:%d", f.Name, f.DataTypeOID, f.Format)
		}
		return line
	case *pgproto3.ParameterDescription:
		return "Types " + brief(fmt.Append(nil, m.ParameterOIDs))
	case *pgproto3.DataRow:
		values := slices.Clone(m.Values)
		for i, v := range values {
			if v == nil {
				values[i] = []byte("NULL")
			}
		}
		return "Row " + brief(bytes.Join(values, []byte("|")))
	case *pgproto3.CopyData:
		return "CopyData " + brief(m.Data)
	case *pgproto3.FunctionCallResponse:
		return "Result " + brief(m.Result)
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", m), "*pgproto3.")
}

// brief stands in for long data with its length and hash.
func brief(data []byte) string {
	if len(data) > 1000 {
		return fmt.Sprintf("%d bytes, %x", len(data), sha256.Sum256(data))
	}
	return string(data)
}
