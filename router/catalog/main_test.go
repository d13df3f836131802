package catalog

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/router/classify"
)

var (
	cluster    *sandbox.Cluster
	classifier = classify.New(1 << 20)
)

func TestMain(m *testing.M) {
	var err error
	cluster, err = sandbox.Start(context.Background(), sandbox.Options{Replicas: 1})
	if err != nil {
		log.Fatal(err)
	}
	// The monitor has no rights on the users' objects, and settings that would get in the way.
	err = cluster.Nodes[0].Exec(context.Background(), sandbox.Database, `grant pg_monitor to other;
		alter role other set default_transaction_isolation = serializable; alter role other set search_path = public, pg_catalog;
		create table public.pg_rewrite ()`)
	code := 1
	if err == nil {
		code = m.Run()
	}
	if closeErr := cluster.Close(); err != nil || closeErr != nil {
		log.Fatal(err, closeErr)
	}
	os.Exit(code)
}

func exec(t testing.TB, sql string) {
	t.Helper()
	testkit.Must(t, cluster.Nodes[0].Exec(t.Context(), sandbox.Database, sql))
}

// schema runs sql in a schema that lasts as long as the test.
func schema(t testing.TB, sql string) {
	t.Helper()
	exec(t, "create schema s; set search_path = s; "+sql)
	t.Cleanup(func() { cleanUp(t, "drop schema s cascade") })
}

// skipWithoutSyntaxOf14 skips a case whose SQL has a RETURN body or statistics on an expression.
func skipWithoutSyntaxOf14(t *testing.T, sql string) {
	t.Helper()
	if regexp.MustCompile(`(^|stable )return |^create statistics`).MatchString(sql) {
		testkit.SkipBefore(t, cluster.Version, 14, "this syntax")
	}
}

// cleanUp is exec for when the test's context has ended.
func cleanUp(t testing.TB, sql string) {
	t.Helper()
	testkit.Must(t, cluster.Nodes[0].Exec(context.Background(), sandbox.Database, sql))
}

// createExtensions makes them in the test's schema.
func createExtensions(names ...string) (sql string) {
	for _, name := range names {
		sql += `create extension "` + name + `" schema s;`
	}
	return sql
}

func connector(node int, database string) func(context.Context) (*pgconn.PgConn, error) {
	return func(ctx context.Context) (*pgconn.PgConn, error) {
		return pgconn.Connect(ctx, cluster.Nodes[node].DSN(sandbox.OtherUser, database))
	}
}

// start runs a catalog that by default never refreshes. Stop is optional.
func start(t testing.TB, o Options) (c *Catalog, stop func()) {
	if o.Connect == nil {
		o.Connect = connector(0, sandbox.Database)
	}
	if o.Refresh == 0 {
		o.Refresh = time.Hour
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	c = New(o)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.Run(ctx)
	}()
	stop = func() { cancel(); <-ended }
	t.Cleanup(stop)
	return c, stop
}

func statement(sql string) *classify.Statement {
	return &classifier.Classify([]byte(sql), classify.Dialect{}).Statements[0]
}

// usual is the scope of a client that uses the test's schema.
var usual = Scope{SearchPath: `"$user", s, public`, Role: "app"}

func learn(c *Catalog, scope Scope, statements ...*classify.Statement) {
	var questions []Question
	for _, s := range statements {
		questions = append(questions, Question{Scope: scope, Statement: s})
	}
	done := make(chan struct{})
	if c.Learn(questions, func() { close(done) }) {
		<-done
	}
}

// judge judges as the router does.
func judge(c *Catalog, scope Scope, sql string) (v Verdict, known bool) {
	s := statement(sql)
	if _, known := c.Judge(scope, s); !known {
		learn(c, scope, s)
	}
	return c.Judge(scope, s)
}

func describe(v Verdict, known bool) string {
	text := v.Reason.String()
	for bit, name := range strings.Fields("temp hold lock listens releases opaque advances currval ddl unknown-local cursor chains unproved freezes unflushed") {
		if v.Effects.Flags&(1<<bit) != 0 {
			text += " " + name
		}
	}
	if len(v.Effects.Settings) > 0 {
		text += fmt.Sprint(" ", v.Effects.Settings)
	}
	if !known {
		text += "?"
	}
	return text
}

// expect checks a verdict in the usual scope. A question mark in want means that it is not known.
func expect(t *testing.T, c *Catalog, sql, want string) {
	t.Helper()
	expectIn(t, c, usual, sql, want)
}

func expectIn(t *testing.T, c *Catalog, scope Scope, sql, want string) {
	t.Helper()
	if got := describe(judge(c, scope, sql)); got != want {
		t.Errorf("%s: got %q, want %q", sql, got, want)
	}
}
