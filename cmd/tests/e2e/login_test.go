package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

var lookUp = database(`auth_user = "postgres"`)

// newRole makes a role whose password is "secret", and whose name no other test has.
func (p *proxy) newRole(suffix, options string) string {
	p.t.Helper()
	name := p.dbname + "_" + suffix
	p.inspect("CREATE ROLE " + name + " LOGIN PASSWORD 'secret'; ALTER ROLE " + name + " " + options)
	p.catchUp()
	return name
}

func (p *proxy) urlOf(name, password string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/app?sslmode=disable", name, password, p.Addrs()[0])
}

// tryLogin returns the SQLSTATE and message of a refusal, or "".
func tryLogin(ctx context.Context, dsn string) string {
	conn, err := pgconn.Connect(ctx, dsn)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code + " " + e.Message + e.Detail + e.Hint
	} else if err != nil {
		return err.Error()
	}
	_ = conn.Close(ctx)
	return ""
}

func (p *proxy) admits(name, password string) error {
	return testkit.Equal(name, tryLogin(p.t.Context(), p.urlOf(name, password)), "")
}

func (p *proxy) denies(name, password string) error {
	return testkit.Equal(name, tryLogin(p.t.Context(), p.urlOf(name, password)), `28P01 password authentication failed for user "`+name+`"`)
}

// saveText replaces a file in one step, since the proxy may read it at any time.
func saveText(t *testing.T, path, text string) string {
	t.Helper()
	testkit.Must(t, os.WriteFile(path+".new", []byte(text), 0o600))
	testkit.Must(t, os.Rename(path+".new", path))
	return path
}

// reconfigure reloads the base configuration with other overrides.
func (p *proxy) reconfigure(overrides ...string) {
	p.t.Helper()
	var paths []string
	for _, text := range append([]string{p.baseConfig()}, overrides...) {
		paths = append(paths, saveText(p.t, filepath.Join(p.t.TempDir(), "a.hcl"), text))
	}
	p.paths = paths
	_, err := p.Reload()
	testkit.Must(p.t, err)
}

func TestAuthQueryFollowsTheServer(t *testing.T) {
	t.Parallel()
	p := start(t, lookUp, database(`route = "primary"`))
	name := p.newRole("u", "VALID UNTIL 'infinity'")
	old := p.dial(p.urlOf(name, "secret"))
	testkit.MustEqual(t, "user", old.value("SELECT current_user"), name)
	for _, refused := range []string{
		"nobody", p.newRole("expired", "VALID UNTIL '2001-01-01'"), p.newRole("none", "PASSWORD NULL"), p.newRole("barred", "NOLOGIN"),
	} {
		testkit.Must(t, p.denies(refused, "secret"))
	}
	testkit.Must(t, p.denies(name, "wrong"))
	testkit.MustEqual(t, "not UTF-8", tryLogin(t.Context(), p.urlOf("a%ff'", "x"))[:5], "28P01")
	testkit.MustEqual(t, "console", tryLogin(t.Context(), strings.Replace(p.urlOf(name, "secret"), "/app", "/pgtandem", 1))[:5], "28P01")

	p.inspect("ALTER ROLE " + name + " PASSWORD 'changed'")
	testkit.Must(t, p.denies(name, "secret"))
	testkit.MustEqual(t, "on an open connection", old.value("SELECT 1"), "1")
	p.terminate("usename = '" + name + "'")
	p.awaitMetric(0, "pgtandem_server_connections")
	old.query("SELECT 1").fails(t, "28000", "no credential")
	fresh := p.dial(p.urlOf(name, "changed"))
	fresh.query("BEGIN; SELECT 1")
	testkit.MustEqual(t, "after the pool has grown", old.value("SELECT 2"), "2")
	fresh.query("COMMIT")

	p.reconfigure(lookUp)
	testkit.MustEqual(t, "after a reload", old.value("SELECT 3"), "3")
	configured := p.connect()
	p.reconfigure()
	testkit.MustEqual(t, "without auth_user", strings.Contains(old.until("E").String(), "57P01"), true)
	testkit.MustEqual(t, "a configured user", configured.value("SELECT 4"), "4")
}

// A login that is overtaken by a password change must not bring the old keys back.
func TestSlowLoginKeepsNewerKeys(t *testing.T) {
	t.Parallel()
	p := start(t, lookUp, front(`auth = "password"`))
	name := p.newRole("u", "LOGIN")
	config, err := pgconn.ParseConfig(p.urlOf(name, "secret"))
	testkit.Must(t, err)
	config.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		return &beforePassword{conn, func() {
			p.inspect("ALTER ROLE " + name + " PASSWORD 'changed'")
			p.catchUp()
			testkit.Must(t, p.admits(name, "changed"))
		}}, nil
	}
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	testkit.Must(t, err)
	defer conn.Close(t.Context())
	testkit.Must(t, conn.Exec(t.Context(), "SELECT 1").Close())
	testkit.Must(t, p.denies(name, "secret"))
	testkit.Must(t, p.denies("nobody", "secret"))
	testkit.Must(t, p.admits("app", sandbox.AppPassword))
}

type beforePassword struct {
	net.Conn
	do func()
}

func (c *beforePassword) Write(p []byte) (int, error) {
	if bytes.HasSuffix(p, []byte("secret\x00")) {
		c.do()
	}
	return c.Conn.Write(p)
}

func TestManualsLookupFunctionServesACrowd(t *testing.T) {
	t.Parallel()
	p := start(t)
	manual, err := os.ReadFile("../../../docs/authentication.md")
	testkit.Must(t, err)
	authUser := p.dbname + "_auth"
	p.inspect(strings.ReplaceAll(regexp.MustCompile("(?s)```sql\n(.*?)```").FindStringSubmatch(string(manual))[1], "pgtandem_auth", authUser))
	// With md5 the crowd costs no key derivations.
	p.inspect("SET password_encryption = md5; CREATE ROLE " + p.dbname + "_u LOGIN PASSWORD 'secret'")
	p.inspect("CREATE TABLE calls AS SELECT ''::text AS name, 0 AS pid LIMIT 0; GRANT ALL ON calls TO PUBLIC")
	settings := func(query string) []string {
		return []string{
			front(`auth = "md5"`), fmt.Sprintf("user %q { password = \"change me\" }", authUser),
			database(fmt.Sprintf("auth_user = %q", authUser), fmt.Sprintf("auth_query = %q", query), `server_user = "app"`, `pool_size = 1`),
		}
	}
	p.reconfigure(settings("WITH c AS (INSERT INTO calls VALUES ($1, pg_backend_pid())) SELECT l.* FROM pgtandem.lookup($1) l, pg_sleep(0.05)")...)
	p.connect().query("BEGIN; SELECT 1") // the pool is full
	const crowd = 200
	var logins sync.WaitGroup
	for i := range crowd {
		logins.Go(func() {
			err := p.admits(p.dbname+"_u", "secret")
			if i%50 == 0 {
				err = errors.Join(err, p.denies(fmt.Sprint("nobody", i), "secret"), p.denies("postgres", "secret"))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	logins.Wait()
	t.Log("look-ups and connections:", p.inspect("SELECT count(*) || ' ' || count(DISTINCT pid) FROM calls"))
	testkit.MustEqual(t, "shared look-ups", p.inspect(fmt.Sprint("SELECT count(*) < ", crowd, " AND count(DISTINCT pid) < count(*) FROM calls")), "t")
	p.awaitBackends(0, "application_name = 'pgtandem auth_query'")

	p.reconfigure(settings("SELECT * FROM absent($1)")...)
	testkit.MustEqual(t, "a broken query", tryLogin(t.Context(), p.urlOf("nobody", "x"))[:5], "08004")
	testkit.MustEqual(t, "its cause is logged", strings.Contains(p.log.String(), "absent(unknown) does not exist"), true)
}

func TestLookupsInManyDatabases(t *testing.T) {
	t.Parallel()
	p := start(t, block(`database "*"`, `cluster = "main"`, `auth_user = "postgres"`))
	name := p.newRole("u", "LOGIN")
	var logins sync.WaitGroup
	for i := range 12 {
		logins.Go(func() {
			password, want := []string{"secret", "wrong"}[i%2], []string{"3D000", "28P01"}[i%2]
			if got := tryLogin(t.Context(), strings.Replace(p.urlOf(name, password), "/app", fmt.Sprint("/absent", i), 1)); !strings.HasPrefix(got, want) {
				t.Errorf("got %q, want %s", got, want)
			}
		})
	}
	logins.Wait()
}

func TestLookupWithoutAPrimaryOrAPool(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{Replicas: 1}), lookUp, database(`consistency = "eventual"`), `admin { users = "app" }`)
	name := p.newRole("u", "LOGIN")
	console := p.dial(strings.Replace(p.dsn("app"), "/app?", "/pgtandem?", 1))
	console.query("PAUSE").expect(t, "Complete", "Ready")
	testkit.Must(t, p.admits(name, "secret"))
	console.query("RESUME").expect(t, "Complete", "Ready")
	testkit.Must(t, p.cluster.Nodes[0].Stop(t.Context()))
	testkit.Must(t, p.admits(name, "secret"))
	testkit.Must(t, p.denies(name, "wrong"))
}

func TestServerUserIsShared(t *testing.T) {
	t.Parallel()
	fixed := database(`server_user = "app"`, fmt.Sprintf("server_password = %q", sandbox.AppPassword), "pool_size = 1")
	p := start(t, lookUp, fixed, `user "other" { route = "primary" }`)
	a, b := p.dial(p.urlOf(p.newRole("u", "LOGIN"), "secret")), p.dial(p.dsn("other"))
	a.query("SET pgtandem.route = 'primary'; SET work_mem = '77MB'")
	const who = "SELECT current_user || " + realPID
	testkit.MustEqual(t, "one connection", a.value(who), b.value(who))
	testkit.MustEqual(t, "the fixed user", a.value("SELECT session_user"), "app")
	testkit.MustEqual(t, "another's setting", b.value("SHOW work_mem"), "4MB")
	a.query("RESET pgtandem.route")
	const where = "SELECT count(*) > 0 FROM generate_series(1, 1)"
	testkit.Eventually(t, func() error {
		a.value(where)
		return testkit.Equal("a replica is in use", p.metric("pgtandem_server_connections") > 1, true)
	})
	testkit.MustEqual(t, "the user's own route", b.value("SHOW pgtandem.route"), "primary")

	p.reconfigure(lookUp)
	testkit.MustEqual(t, "without server_user", strings.Contains(b.until("E").String(), "57P01"), true)
	testkit.MustEqual(t, "its own user again", p.dial(p.dsn("other")).value("SELECT session_user"), "other")
}

func TestLoginFilesChangeWithoutAReload(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	users, hba := saveText(t, dir+"/users", `"gone" "1"`), saveText(t, dir+"/hba", "host all all all md5")
	p := start(t, front(fmt.Sprintf("auth_file = %q", users), fmt.Sprintf("hba_file = %q", hba)), database(`server_user = "app"`))
	gone := p.dial(p.urlOf("gone", "1"))
	saveText(t, users, `"new" "22"`)
	saveText(t, hba, "host all other all reject\nhost all all all scram-sha-256")
	testkit.Eventually(t, func() error { return p.admits("new", "22") })
	testkit.Eventually(t, func() error {
		return testkit.Equal("rejected", strings.HasPrefix(tryLogin(t.Context(), p.dsn("other")), "28000"), true)
	})
	testkit.Must(t, p.denies("gone", "1"))
	saveText(t, users, `"new" "hunter`)
	testkit.Eventually(t, func() error { return testkit.Equal("logged", strings.Contains(p.log.String(), "users:1:"), true) })
	testkit.Must(t, p.admits("new", "22"))
	testkit.MustEqual(t, "a password in the log", strings.Contains(p.log.String(), "hunter"), false)
	testkit.MustEqual(t, "still connected", gone.value("SELECT 1"), "1")
}

// balancerFor relays connections to target behind a PROXY header, and returns its port.
func balancerFor(t *testing.T, target net.Addr, source string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	var relays sync.WaitGroup
	t.Cleanup(func() { listener.Close(); relays.Wait() })
	relays.Go(func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			if out, err := net.Dial("tcp", target.String()); err == nil {
				fmt.Fprintf(out, "PROXY TCP4 %s 127.0.0.1 1000 6432\r\n", source)
				relays.Go(func() { _, _ = io.Copy(out, in); out.Close() })
				_, _ = io.Copy(in, out)
			}
			in.Close()
		}
	})
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

func TestLibpqUnderHBARules(t *testing.T) {
	t.Parallel()
	dir := testkit.ShortDir(t)
	me, err := user.Current()
	testkit.Must(t, err)
	const role = "hba_user"
	certs, err := sandbox.WriteCertificates(dir, role, "app")
	testkit.Must(t, err)
	hba := saveText(t, dir+"/hba", `
		local   fixed       all              peer
		hostssl replication all 10.0.0.1/32  scram-sha-256
		hostssl all         app 10.0.0.0/24  cert
		hostssl all         all 10.0.0.1/32  scram-sha-256 clientcert=verify-full
		hostssl all         all 10.0.0.2/32  scram-sha-256`)
	p := start(t, lookUp, front(fmt.Sprintf(`listen = ["127.0.0.1:0", %q]`, dir), `proxy_protocol_from = "127.0.0.1"`, fmt.Sprintf("hba_file = %q", hba),
		block("tls", fmt.Sprintf("cert_file = %q\nkey_file = %q\nca_file = %q", certs.CertFile, certs.KeyFile, certs.CAFile))),
		block(`database "fixed"`, `cluster = "main"`, `dbname = "postgres"`, `server_user = "app"`), fmt.Sprintf("user %q {}", me.Username))
	p.inspect("DROP ROLE IF EXISTS " + role + "; CREATE ROLE " + role + " LOGIN REPLICATION PASSWORD 'secret'")
	p.catchUp()
	from := func(source string) string {
		return fmt.Sprintf("host=localhost hostaddr=127.0.0.1 port=%s dbname=app user=%s password=secret sslmode=verify-full sslrootcert=%s ",
			balancerFor(t, p.Addrs()[0], source), role, certs.CAFile)
	}
	as := func(name string) string {
		return fmt.Sprintf("sslcert=%s sslkey=%s ", certs.Clients[name].CertFile, certs.Clients[name].KeyFile)
	}
	one, two, local := from("10.0.0.1"), from("10.0.0.2"), "host="+dir+" port=6432 dbname=fixed user="
	psql, err := sandbox.Bin("psql")
	testkit.Must(t, err)
	binding := "channel_binding=require"
	if shared.Version < 13 { // whose psql lacks that option
		binding = ""
	}
	for dsn, want := range map[string]string{
		one + as(role) + binding:                 "I am " + role,
		one + as(role) + "password=wrong":        "password authentication failed",
		one + as("app"):                          "certificate authentication failed",
		one:                                      "requires a valid client certificate",
		one + as("app") + "user=app password=''": "I am app",
		one + as(role) + "user=app":              "certificate authentication failed",
		two + binding:                            "I am " + role,
		two + "sslmode=disable":                  `no entry in pgtandem's hba_file for host "10.0.0.2"`,
		two + "replication=database":             "I am " + role,
		two + "replication=true":                 "no entry",
		one + "replication=true dbname=app":      "cannot execute SQL commands in WAL sender",
		one + "replication=true dbname=pgtandem": "takes no replication",
		from("10.0.1.1"):                         "no entry",
		local + me.Username:                      "I am app",
		local + "other":                          "Peer authentication failed",
	} {
		out, _ := exec.CommandContext(t.Context(), psql, "-XwAtc", "SELECT 'I am ' || session_user", dsn).CombinedOutput()
		if !strings.Contains(string(out), want) {
			t.Errorf("%s\ngot %s, want %s", dsn, out, want)
		}
	}
	// libpq has direct TLS only from version 17.
	testkit.MustEqual(t, "direct TLS", tryLogin(t.Context(), strings.Replace(one, "localhost hostaddr=", "", 1)+as(role)+"sslnegotiation=direct channel_binding=require"), "")
}
