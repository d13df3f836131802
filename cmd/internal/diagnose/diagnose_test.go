package diagnose

import (
	"fmt"
	"io/fs"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

func start(t *testing.T, options sandbox.Options) *sandbox.Cluster {
	t.Helper()
	cluster, err := sandbox.Start(t.Context(), options)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, cluster.Close()) })
	return cluster
}

// clusterBlock has nodes named a, b and so on. body may replace the monitor.
func clusterBlock(body string, addresses ...string) string {
	if !strings.Contains(body, "monitor") {
		body += "\nmonitor { user = \"postgres\" }"
	}
	if !strings.Contains(body, "connect_timeout") {
		body += "\nconnect_timeout = \"30s\""
	}
	for i, address := range addresses {
		body += fmt.Sprintf("\nnode \"%c\" { address = %q }", 'a'+i, address)
	}
	return "cluster \"main\" {\n" + body + "\n}\n"
}

func database(name string, keys ...string) string {
	return fmt.Sprintf("database %q {\ncluster = \"main\"\n%s\n}\n", name, strings.Join(keys, "\n"))
}

func user(name, password string) string {
	return fmt.Sprintf("user %q { password = %q }\n", name, password)
}

// expect runs a configuration, and passes its findings to match.
func expect(t *testing.T, hcl string, patterns ...string) []Finding {
	t.Helper()
	cfg, err := conf.Parse("test.hcl", []byte(hcl))
	testkit.Must(t, err)
	findings := Run(t.Context(), cfg)
	match(t, findings, patterns...)
	return findings
}

// match wants a line for each pattern, a pattern for each thing to fix, and no password.
func match(t *testing.T, findings []Finding, patterns ...string) {
	t.Helper()
	var report string
	for _, f := range findings {
		report += f.String() + "\n"
		if f.Level == Fix && !slices.ContainsFunc(patterns, func(p string) bool { return regexp.MustCompile(p).MatchString(f.String()) }) {
			t.Errorf("unexpected: %s", f)
		}
	}
	for _, p := range patterns {
		if !regexp.MustCompile("(?m)" + p).MatchString(report) {
			t.Errorf("no line matches %s:\n%s", p, report)
		}
	}
	if strings.Contains(report, "-secret") || strings.Contains(report, "SCRAM-SHA-256$") {
		t.Errorf("a password is in the report:\n%s", report)
	}
}

func TestAgainstServers(t *testing.T) {
	t.Parallel()
	cluster := start(t, sandbox.Options{Replicas: 2, TLS: true, HBA: []string{
		"host all barred 127.0.0.1/32 reject", "host postgres other 127.0.0.1/32 reject", "host all +crowd 127.0.0.1/32 trust",
	}})
	ctx, a, b, c := t.Context(), cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	testkit.Must(t, a.Exec(ctx, "app", `CREATE ROLE barred LOGIN; CREATE ROLE old LOGIN PASSWORD 'old-secret' VALID UNTIL '2001-01-01';
		CREATE ROLE crowd; DO $$ BEGIN FOR i IN 1..300 LOOP EXECUTE format('CREATE ROLE u%s LOGIN IN ROLE crowd', i); END LOOP; END $$;
		CREATE TABLE visits (name text)`))
	testkit.Must(t, cluster.CatchUp(ctx))
	verifiers, err := a.Query(ctx, "app", `SELECT rolpassword FROM pg_authid WHERE rolname IN ('app', 'other') ORDER BY rolname`)
	testkit.Must(t, err)
	lone, all := clusterBlock("", a.Address()), clusterBlock("", a.Address(), b.Address(), c.Address())
	db, app := database("app"), user("app", sandbox.AppPassword)
	lookUp := func(query string) string {
		return lone + database("app", `auth_user = "postgres"`, fmt.Sprintf("auth_query = %q", query))
	}
	elsewhere, err := sandbox.WriteCertificates(t.TempDir())
	testkit.Must(t, err)
	verifying := func(ca string) string {
		return clusterBlock(fmt.Sprintf("tls {\nmode = \"verify-full\"\nca_file = %q\n}", ca), a.Address()) + db
	}

	for name, tc := range map[string][]string{
		"healthy": {all + db + app, `^ok .*main/a .*: primary`, `^ok .*main/c .*: streaming replica`, `^ok +user "app" in database "app" on main/a,b,c`},
		"bad logins": {
			all + db + user("app", "wrong-secret") + user("absent", "x") + user("barred", "x") + user("old", "old-secret"),
			`^FIX +user "app".*a,b,c: wrong password;`, `^FIX .*CREATE ROLE "absent"`, `^FIX +user "barred".*pg_hba.conf`, `^FIX +user "old".*expired`,
		},
		"no database": {lone + db + database("x", `dbname = "gone"`) + app, `^FIX .*database "gone" does not exist`},
		"wildcard": {
			lone + database("*") + user("other", sandbox.OtherPassword),
			`^ok +user "other" in database "app"`, `^note +user "other" in database "postgres".*pg_hba.conf`,
		},
		"bad setting":    {lone + database("app", `settings = { no_such_setting = "1MB" }`) + app, `^FIX .*"no_such_setting"; correct the settings`},
		"console user":   {lone + db + user("operator", "x") + `admin { users = ["operator"] }`, `^ok +user "operator".*only the console`},
		"verifier":       {lone + db + user("app", verifiers[0][0]), `^note +user "app".*has the server's salt`},
		"stale verifier": {lone + db + user("app", verifiers[1][0]), `^FIX +user "app".*another salt`},
		"weak monitor":   {clusterBlock("monitor {\nuser = \"app\"\npassword = \"app-secret\"\n}", a.Address(), b.Address()) + db, `^FIX .*GRANT pg_monitor TO "app"`},
		"no monitor": {
			clusterBlock("monitor {\nuser = \"absent\"\npassword = \"x\"\n}", a.Address()) + db + app,
			`^FIX .*the monitor "absent": wrong password, or no such role`, `^ok +user "app"`,
		},
		"no primary":    {clusterBlock("", b.Address()) + db, `^FIX +cluster main: no primary`},
		"two primaries": {clusterBlock("", a.Address(), fmt.Sprintf("%s/.s.PGSQL.%d", cluster.Dir, a.Port)) + db, `^FIX .*several primaries \(a, b\)`},
		"too many":      {clusterBlock("max_connections = 301", a.Address()) + database("*"), `^FIX .*max_connections is 300, below the 301`},
		"fleet too big": {clusterBlock("max_connections = 150", a.Address()) + database("app", `auth_user = "postgres"`) + `front { peers = ["127.0.0.1:1", "127.0.0.1:2"] }`, `^note .*room for 297 .* open 310`},
		"small pools":   {clusterBlock("max_connections = 301", a.Address()) + db + app, `^ok .*primary`},
		"large pools":   {clusterBlock("max_connections = 999", a.Address()) + database("app", "pool_size = 149") + app + user("other", sandbox.OtherPassword), `^note .*room for 297 .* open 303`},
		"right CA":      {verifying(cluster.CAFile), `^ok .*primary`},
		"wrong CA":      {verifying(elsewhere.CAFile), `^FIX .*unknown authority.*ca_file`},
		"server_user": {
			lone + database("app", `server_user = "app"`) + app + user("guest", "x") + database("postgres", `server_user = "other"`, `server_password = "other-secret"`),
			`^ok +server_user "app"`, `^FIX +server_user "other".*pg_hba.conf`,
		},
		"auth_query":     {all + database("app", `auth_user = "postgres"`), `^ok +auth_user "postgres".*a,b,c: logs in, and auth_query runs`},
		"weak auth_user": {lone + database("app", `auth_user = "app"`) + app, `^FIX +auth_user "app".*permission denied`},
		"one column":     {lookUp("SELECT $1::text"), `^FIX .*a name and a password`},
		"leaky query":    {lookUp("SELECT $1::text, rolpassword::int FROM pg_authid"), `^FIX .*SQLSTATE 22P02`},
		"writing query":  {lookUp("INSERT INTO visits VALUES ($1) RETURNING name, name"), `^FIX .*SQLSTATE 25006`},
	} {
		t.Run(name, func(t *testing.T) { expect(t, tc[0], tc[1:]...) })
	}

	t.Run("order", func(t *testing.T) {
		findings := expect(t, lone+database("*")+user("a", "x")+app+user("b", "x")+`admin { users = ["a", "b"] }`)
		var subjects []string
		for _, f := range findings[1:] {
			subjects = append(subjects, strings.TrimSuffix(f.Subject, " on main/a"))
		}
		if want := []string{`user "a"`, `user "app" in database "app"`, `user "app" in database "postgres"`, `user "b"`}; !slices.Equal(subjects, want) {
			t.Errorf("got %q", subjects)
		}
	})
	t.Run("many users", func(t *testing.T) {
		hcl := clusterBlock(`tls { mode = "disable" }`, a.Address()) + database("*")
		for i := range 300 {
			hcl += user(fmt.Sprint("u", i+1), "x")
		}
		if findings := expect(t, hcl, `^ok .*database "app"`, `^ok .*database "postgres"`, `^note .*: 400 more pairs`); len(findings) != MaxLogins+2 {
			t.Errorf("%d lines", len(findings))
		}
	})
	t.Run("another cluster", func(t *testing.T) {
		stranger := start(t, sandbox.Options{}).Nodes[0].Address()
		expect(t, clusterBlock("", stranger, a.Address(), b.Address())+db, `^FIX +node main/a .*another cluster`)
		expect(t, clusterBlock(`tls { mode = "require" }`, stranger)+db, `^FIX .*does not offer TLS`)
	})

	// These spoil the cluster.
	testkit.Must(t, c.PauseReplay(ctx))
	expect(t, all+db, `^FIX +node main/c .*paused`)
	testkit.Must(t, b.Promote(ctx))
	expect(t, all+db, `^FIX +node main/a .*primary on the old timeline 1`, `^ok +node main/b .*primary.*timeline 2`, `^FIX +node main/c .*replica on the old timeline`)
	testkit.Must(t, a.Stop(ctx))
	testkit.Eventually(t, func() error {
		rows, err := c.Query(ctx, "app", "SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'")
		testkit.Must(t, err)
		return testkit.Equal("streaming receivers", len(rows), 0)
	})
	expect(t, clusterBlock("", a.Address(), c.Address())+db+app,
		`^FIX +node main/a .*connection refused`, `^FIX +node main/b .*not streaming`, `^FIX +cluster main: no primary`, `^note .*main/a: not tried`, `^ok +user "app".*main/b`)
}

func TestSilentAndAbsentServers(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer silent.Close()
	expect(t, clusterBlock(`connect_timeout = "100ms"`, silent.Addr().String())+database("app"), `^FIX .*no answer within connect_timeout`)
	expect(t, clusterBlock("", t.TempDir())+database("app"), `^FIX .*no such socket`)
}

func TestSockets(t *testing.T) {
	dir := t.TempDir()
	front := fmt.Sprintf(`front { listen = ["127.0.0.1:0", "%s/.s.PGSQL.1", "%[1]s/gone/.s.PGSQL.1"] }`, dir)
	expect(t, clusterBlock("", dir)+database("app")+front, `^FIX .*no such socket`, `^note +socket .*ReadWritePaths`, `^FIX +socket .*cannot write to .*/gone`)

	for _, tc := range []struct {
		dir    string
		access error
		root   bool
		want   Level
	}{
		{"/var/run/postgresql", fs.ErrPermission, false, Fix},
		{"/var/run/postgresql", nil, false, OK},
		{"/run/postgresql", nil, true, Note},
		{"/run/pgtandem", fs.ErrNotExist, false, Note},
	} {
		if level, text := judgeSocketDir(tc.dir, tc.access, tc.root); level != tc.want {
			t.Errorf("%v: %s %s", tc, level, text)
		}
	}
}

// A real look-up would leave this machine.
func TestUnresolvedName(t *testing.T) {
	err := fmt.Errorf("connect: %w", &net.OpError{Op: "dial", Err: &net.DNSError{Name: "db", Err: "timeout", IsTimeout: true}})
	if f := explain(err, account{}, &node{}); f.cause != causeNode || !strings.Contains(f.text, "does not resolve") {
		t.Errorf("got %+v", f)
	}
}

func TestFindingStaysOnOneLine(t *testing.T) {
	if got := (Finding{Fix, "a\nb", "\x1b[2J"}).String(); got != "FIX   a b:  [2J" {
		t.Errorf("got %q", got)
	}
}
