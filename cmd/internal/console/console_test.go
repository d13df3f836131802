package console

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/frontpool"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/relay"
)

// A rig is a console behind a real front. It is its own Router, which records
// the commands and never finishes pausing the database "busy".
type rig struct {
	Router
	t       *testing.T
	ctx     context.Context
	console *Console
	front   *frontpool.Front
	calls   chan string
}

func (r *rig) Open(context.Context, *pipeline.Session) ([]pipeline.Setting, error) {
	return nil, wire.Errorf("RRRRR", "reached the router")
}

func (r *rig) Pause(ctx context.Context, database string) error {
	r.calls <- "pause " + database
	if database != "busy" {
		return nil
	}
	<-ctx.Done()
	r.calls <- "gave up"
	return errCanceled
}

func (r *rig) Resume(_ context.Context, database string) error {
	r.calls <- "resume " + database
	return nil
}

func (r *rig) config(more string) *conf.Config {
	cfg, err := conf.Parse("test.hcl", []byte(`
		front {
		  listen = "127.0.0.1:0"
		  auth   = "trust"
		}
		cluster "main" {
		  node "a" { address = "127.0.0.1:1" }
		  monitor { user = "postgres" }
		}
		database "*" { cluster = "main" }
		user "boss" {}
		user "app" {}
		`+more))
	testkit.Must(r.t, err)
	return cfg
}

func start(t *testing.T) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	r := &rig{t: t, ctx: ctx, calls: make(chan string, 100)}
	cfg := r.config(`admin { users = ["boss"] }`)
	r.console = New(Options{Config: cfg, Router: r, Logger: slog.New(slog.DiscardHandler)})
	var err error
	r.front, err = frontpool.Listen(frontpool.Options{Config: cfg, Gate: r.console})
	testkit.Must(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.front.Serve(ctx)
	}()
	t.Cleanup(func() {
		cancel()
		<-done
		testkit.WantEqual(t, "sessions left", len(r.console.sessions), 0)
	})
	return r
}

func (r *rig) url(user, database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", user, r.front.Addrs()[0], database)
}

func (r *rig) connect() *pgconn.PgConn {
	r.t.Helper()
	conn, err := pgconn.Connect(r.ctx, r.url("boss", Database))
	testkit.Must(r.t, err)
	r.t.Cleanup(func() { conn.Conn().Close() })
	return conn
}

func (r *rig) exec(conn *pgconn.PgConn, sql string) (sqlstate string) {
	return testkit.SQLState(conn.Exec(r.ctx, sql).Close())
}

// called returns the commands that have reached the router since the last call.
func (r *rig) called() string {
	var calls []string
	for len(r.calls) > 0 {
		calls = append(calls, <-r.calls)
	}
	return strings.Join(calls, "|")
}

func (r *rig) await(call string) {
	r.t.Helper()
	testkit.WantEqual(r.t, "call", testkit.Await(r.t, r.calls), call)
}

// exchange sends messages, and returns the answers up to ReadyForQuery or the end.
func (r *rig) exchange(conn *pgconn.PgConn, messages ...pgproto3.FrontendMessage) string {
	for _, m := range messages {
		conn.Frontend().Send(m)
	}
	testkit.Must(r.t, conn.Frontend().Flush())
	var answers []string
	for {
		m, err := conn.ReceiveMessage(r.ctx)
		if err != nil {
			return strings.Join(append(answers, "fatal "+testkit.SQLState(err)), " ")
		}
		switch m := m.(type) {
		case *pgproto3.ReadyForQuery:
			return strings.Join(answers, " ")
		case *pgproto3.ErrorResponse:
			answers = append(answers, m.Code)
		default:
			answers = append(answers, string(wire.Append(nil, m)[:1]))
		}
	}
}

func TestCommands(t *testing.T) {
	r := start(t)
	conn := r.connect()
	for _, c := range []struct{ sql, calls, code string }{
		{"PAUSE", "pause ", ""},
		{" pause\tMy-db ;\r\nResume;;", "pause My-db|resume ", ""},
		{`PAUSE "a ""b""; c"; RESUME 'it''s'`, `pause a "b"; c|resume it's`, ""},
		{"/* why; */ RESUME -- app", "resume ", ""},
		{"", "", ""},
		{"; -- ping", "", ""},
		{"SET extra_float_digits=3; set application_name = 'a; PAUSE'", "", ""},
		{"BEGIN READ ONLY; RESUME a; ROLLBACK; DEALLOCATE ALL", "resume a", ""},
		{"PAUSE; SELECT 1", "", "42601"},
		{"PAUSE a b", "", "42601"},
		{`PAUSE ""`, "", "42601"},
		{`PAUSE "a`, "", "42601"},
		{`PAUSE /* a`, "", "42601"},
		{`"PAUSE"`, "", "42601"},
		{"SHOW", "", "42601"},
		{"SHOW HELP me", "", "42601"},
		{"\xff", "", "42601"},
		{"RESUME a; PAUSE *; RESUME b", "resume a", "3D000"},
		{"PAUSE pgtandem", "", "3D000"},
		{"KILL pgbouncer", "", "3D000"},
		{"KILL", "", "42601"},
		{"KILL_CLIENT me", "", "22023"},
		{"DRAIN NODE a b c", "", "42601"},
		{"SHOW SHAPES -1", "", "22023"},
		{"SHUTDOWN later", "", "42601"},
		{"SHOW FDS", "", "0A000"},
		{"SUSPEND", "", "0A000"},
		{"SET SESSION DateStyle TO ISO; SET TIME ZONE 'UTC'; SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "", ""},
		{"SET default_pool_size=5", "", "55P02"},
		{"SET SESSION log_connections TO 1", "", "55P02"},
		{"SET", "", "42601"},
	} {
		testkit.WantEqual(t, c.sql, r.exec(conn, c.sql), c.code)
		testkit.WantEqual(t, c.sql, r.called(), c.calls)
	}
	testkit.WantEqual(t, "a long message", r.exec(conn, strings.Repeat(" ", maxMessage)), "54000")
}

func TestManualListsEveryCommand(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/console.md")
	testkit.Must(t, err)
	for _, c := range commands() {
		if c.help != "" && !strings.Contains(string(manual), "`"+c.usage()+"`") {
			t.Errorf("docs/console.md lacks %s", c.usage())
		}
	}
}

func TestAverages(t *testing.T) {
	older := countsOf(relay.Totals{Queries: 100, QueryTime: time.Second, Sent: 1000})
	newer := countsOf(relay.Totals{Queries: 300, QueryTime: 2 * time.Second, Sent: 5000})
	if got, want := newer.since(older).averages(10*time.Second), (counts{queries: 20, queryTime: 5000, sent: 400}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := older.since(newer); got != older {
		t.Errorf("after the counts began again: got %v, want %v", got, older)
	}
}

func TestDrivers(t *testing.T) {
	r := start(t)
	for _, mode := range []string{"cache_statement", "describe_exec", "exec", "simple_protocol"} {
		conn, err := pgx.Connect(r.ctx, r.url("boss", Database)+"&default_query_exec_mode="+mode)
		testkit.Must(t, err)
		testkit.Must(t, conn.Ping(r.ctx))
		for _, format := range []int16{pgx.TextFormatCode, pgx.BinaryFormatCode} {
			var name, help string
			testkit.Must(t, conn.QueryRow(r.ctx, "show help", pgx.QueryResultFormats{format}).Scan(&name, &help))
			testkit.WantEqual(t, mode, name, "PAUSE [database]")
		}
		testkit.Must(t, pgx.BeginFunc(r.ctx, conn, func(tx pgx.Tx) error {
			testkit.WantEqual(t, "status", conn.PgConn().TxStatus(), byte('T'))
			rows, _ := tx.Query(r.ctx, "PAUSE app")
			rows.Close()
			testkit.WantEqual(t, "tag", rows.CommandTag().String(), "PAUSE")
			return rows.Err()
		}))
		testkit.WantEqual(t, mode, r.called(), "pause app")
		testkit.Must(t, conn.Close(r.ctx))
	}

	psql, err := sandbox.Bin("psql")
	testkit.Must(t, err)
	out, err := exec.CommandContext(r.ctx, psql, r.url("boss", Database), "-XAt", "-c", "RESUME;", "-c", "SHOW HELP").CombinedOutput()
	if err != nil || !strings.HasPrefix(string(out), "RESUME\nPAUSE [database]|Hold") {
		t.Errorf("psql: %s, %v", out, err)
	}
}

func TestExtendedProtocol(t *testing.T) {
	r := start(t)
	conn := r.connect()
	type messages = []pgproto3.FrontendMessage
	help, run := &pgproto3.Bind{PreparedStatement: "h"}, &pgproto3.Execute{}
	for i, c := range []struct {
		send messages
		want string
	}{
		{messages{&pgproto3.Parse{Name: "h", Query: "SHOW HELP"}, &pgproto3.Describe{ObjectType: 'S', Name: "h"}}, "1 t T"},
		{messages{help, &pgproto3.Execute{MaxRows: 1}, &pgproto3.Execute{MaxRows: 1}}, "2 D s D s"},
		{messages{run}, "34000"},
		{messages{&pgproto3.Parse{}, &pgproto3.Bind{}, &pgproto3.Describe{ObjectType: 'P'}, run}, "1 2 n I"},
		{messages{&pgproto3.Parse{Query: "RESUME"}, &pgproto3.Bind{}, run, run}, "1 2 C C"},
		{messages{&pgproto3.Parse{Name: "h"}, &pgproto3.Bind{}, run}, "42P05"},
		{messages{&pgproto3.Parse{Query: "PAUSE; RESUME"}}, "42601"},
		{messages{&pgproto3.Bind{Parameters: [][]byte{nil}}}, "08P01"},
		{messages{&pgproto3.Bind{PreparedStatement: "h", ResultFormatCodes: []int16{0, 0, 0}}}, "08P01"},
		{messages{&pgproto3.Bind{PreparedStatement: "h", ResultFormatCodes: []int16{2}}}, "22023"},
		{messages{&pgproto3.Close{ObjectType: 'S', Name: "h"}, help}, "3 26000"},
	} {
		testkit.WantEqual(t, fmt.Sprint("case ", i), r.exchange(conn, append(c.send, &pgproto3.Sync{})...), c.want)
	}
	testkit.WantEqual(t, "calls", r.called(), "resume ")

	var many messages
	for i := range maxNamed + 1 {
		many = append(many, &pgproto3.Parse{Name: fmt.Sprint(i)})
	}
	testkit.WantEqual(t, "too many", r.exchange(r.connect(), append(many, &pgproto3.Sync{})...), strings.Repeat("1 ", maxNamed)+"54000")
	testkit.WantEqual(t, "a function call", r.exchange(conn, &pgproto3.FunctionCall{}), "fatal 0A000")
}

func TestBinaryValues(t *testing.T) {
	c := call{command: &command{columns: []column{
		{"a", pgtype.Int4OID}, {"b", pgtype.Int8OID}, {"c", pgtype.NumericOID}, {"d", pgtype.TextOID}, {"e", pgtype.Int4OID},
	}}}
	columns := c.describe()
	testkit.Must(t, setFormats(columns, []int16{pgproto3.BinaryFormat}))
	got, err := row{[]byte("-2"), []byte("4294967296"), []byte("10001"), {}, nil}.encode(columns)
	want := [][]byte{{255, 255, 255, 254}, {0, 0, 0, 1, 0, 0, 0, 0}, {0, 2, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1}, {}, nil}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestWhoGetsIn(t *testing.T) {
	r := start(t)
	login := func(user, database string) string {
		_, err := pgconn.Connect(r.ctx, r.url(user, database))
		return testkit.SQLState(err)
	}
	testkit.WantEqual(t, "not an admin", login("app", Database), "42501")
	testkit.WantEqual(t, "another database", login("boss", "app"), "RRRRR")
	for _, s := range []*pipeline.Session{{Credential: pipeline.Credential{LookedUp: true}}, {Replication: pipeline.Physical}} {
		s.User, s.Database = "boss", Database
		if _, err := r.console.Open(r.ctx, s); err == nil {
			t.Fatalf("admitted %+v", s)
		}
	}
	conn := r.connect()
	r.console.Reload(r.config(`admin { users = ["boss", "app"] }`))
	testkit.WantEqual(t, "still an admin", r.exec(conn, "RESUME"), "")
	r.console.Reload(r.config(""))
	testkit.WantEqual(t, "no longer an admin", login("boss", Database), "42501")
	r.console.Reload(r.config(`database "pgtandem" { cluster = "main" }`))
	testkit.WantEqual(t, "a block of that name", login("app", Database), "RRRRR")
}

func TestAWaitingPauseEnds(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(*rig, *pgconn.PgConn)
		want string
	}{
		"cancel":   {func(r *rig, conn *pgconn.PgConn) { testkit.Must(r.t, conn.CancelRequest(r.ctx)) }, "57014"},
		"leaving":  {func(_ *rig, conn *pgconn.PgConn) { conn.Conn().Close() }, ""},
		"drain":    {func(r *rig, _ *pgconn.PgConn) { r.front.BeginDrain(nil).Finish(r.ctx) }, "fatal 57P01"},
		"demotion": {func(r *rig, _ *pgconn.PgConn) { r.console.Reload(r.config("")) }, "fatal 57P01"},
		// The write may fail, since the console hangs up.
		"too much input": {func(_ *rig, conn *pgconn.PgConn) { _, _ = conn.Conn().Write(make([]byte, maxUnanswered+1)) }, "fatal 54000"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			conn := r.connect()
			conn.Frontend().Send(&pgproto3.Query{String: "PAUSE busy; RESUME"})
			testkit.Must(t, conn.Frontend().Flush())
			r.await("pause busy")
			c.act(r, conn)
			r.await("gave up")
			if c.want != "" {
				testkit.WantEqual(t, "answer", r.exchange(conn), c.want)
			}
			if name == "cancel" {
				testkit.WantEqual(t, "the next command", r.exec(conn, "SHOW HELP"), "")
			}
			testkit.WantEqual(t, "later calls", r.called(), "")
		})
	}
}
