package main

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

func TestExplain(t *testing.T) {
	ctx := t.Context()
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	testkit.Must(t, err)
	defer cluster.Close()
	node := cluster.Nodes[0]
	testkit.Must(t, node.Exec(ctx, sandbox.Database, `ALTER ROLE other SET default_transaction_isolation = serializable; SET ROLE app;
		CREATE TABLE t (id int); CREATE UNLOGGED TABLE loose (); CREATE FUNCTION f() RETURNS int LANGUAGE sql AS $$SELECT 1$$`))
	file := writeFile(t, fmt.Sprintf(`
		front { listen = "127.0.0.1:0" }
		admin { listen = "127.0.0.1:0" }
		cluster "main" {
		  node "a" { address = %q }
		  connect_timeout = "30s"
		  monitor {
		    user    = "postgres"
		    timeout = "30s"
		  }
		}
		database "app" { cluster = "main" }
		database "absent" { cluster = "main" }
		user "app" { password = %q }
		user "other" { password = %q }`, node.Address(), sandbox.AppPassword, sandbox.OtherPassword))
	explain := func(args ...string) (code int, output string) {
		var out strings.Builder
		code = dispatch(ctx, append([]string{"explain", "-config", file}, args...), &out, &out)
		return code, out.String()
	}

	toPrimary := writeFile(t, `user "app" { route = "primary" }`)
	down := writeConfig(t, "127.0.0.1:0", "")
	brief := writeFile(t, `cluster "main" { connect_timeout = "200ms" }`)
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"-database", "app", "TABLE t"}, 0, "target: replica\nreason: read ("},
		{[]string{"-database", "app", "BEGIN READ ONLY"}, 0, "target: replica"},
		{[]string{"-database", "app", "/* pgtandem: replica */ TABLE t"}, 0, `"eventual"`},
		{[]string{"-database", "app", "TABLE t; INSERT INTO t VALUES (1)"}, 0, "Statement 2 by itself: write."},
		{[]string{"-database", "app", "SET work_mem = '5MB'"}, 0, "follow the client: work_mem."},
		{[]string{"-database", "app", "SELECT pg_advisory_lock(1)"}, 0, "may pin"},
		{[]string{"-database", "app", "-user", "other", "TABLE t"}, 0, "reason: transaction"},
		{[]string{"-config", toPrimary, "-database", "app", "-user", "app", "TABLE t"}, 0, "reason: configured"},
		{[]string{"-config", toPrimary, "-database", "app", "TABLE t"}, 0, "reason: read"},
		{[]string{"TABLE t"}, 2, "-database NAME is required"},
		{[]string{"-database", "app"}, 2, "one quoted argument"},
		{[]string{"-database", "app", "TABLE", "t"}, 2, "one quoted argument"},
		{[]string{"-database", "typo", "TABLE t"}, 1, `database "typo" is not in the configuration`},
		{[]string{"-database", "app", "-user", "typo", "TABLE t"}, 1, `user "typo" is not in the configuration`},
		{[]string{"-database", "absent", "TABLE t"}, 1, `"absent" does not exist`},
		{[]string{"-config", down, "-config", brief, "-database", "app", "TABLE t"}, 1, `node "a"`},
	} {
		if code, out := explain(c.args...); code != c.code || !strings.Contains(out, c.want) {
			t.Errorf("explain %q: exit %d\n%s\nwant exit %d and %q", c.args, code, out, c.code, c.want)
		}
	}
	rows, err := node.Query(ctx, sandbox.Database, "TABLE t")
	testkit.Must(t, err)
	if len(rows) > 0 {
		t.Error("explain ran its INSERT")
	}

	// Each reason that explain prints labels the same statement in a running appliance.
	cfg, err := conf.Load(file)
	testkit.Must(t, err)
	running, err := appliance.Start(ctx, appliance.Options{Config: cfg, Logger: slog.New(slog.DiscardHandler)})
	testkit.Must(t, err)
	defer running.Close()
	conn, err := pgconn.Connect(ctx, fmt.Sprintf("postgres://app:%s@%s/app", sandbox.AppPassword, running.Addrs()[0]))
	testkit.Must(t, err)
	defer conn.Close(ctx)
	for _, c := range []struct{ sql, reason string }{
		{"DELETE FROM t", "write"},
		{"CHECKPOINT", "utility"},
		{"SELECT f()", "volatile_function"},
		{"TABLE loose", "primary_relation"},
		{"SHOW in_hot_standby", "node_local"},
		{"LISTEN news", "session_state"},
		{"TABLE missing", "unknown_name"},
		{"SELEC 1", "unparsed"},
		{"BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t; END", "transaction"},
		{"/* pgtandem: primary */ TABLE t", "hint"},
	} {
		if code, out := explain("-database", "app", c.sql); code != 0 || !strings.HasPrefix(out, "target: primary\nreason: "+c.reason+" (") {
			t.Errorf("explain %q: exit %d\n%s\nwant reason %s", c.sql, code, out, c.reason)
		}
		_, _ = conn.Exec(ctx, c.sql).ReadAll() // a statement that fails is routed too
		page := testkit.Get(t, "http://"+running.AdminAddr().String()+"/metrics")
		testkit.WantEqual(t, "turns after "+c.sql, testkit.Sum(t, page.Body, "pgtandem_routes_total", fmt.Sprintf("reason=%q", c.reason)), 1)
	}
}
