package e2e

import (
	"fmt"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func (p *proxy) consoleURL(name, password string) string {
	return strings.Replace(p.urlOf(name, password), "/app", "/pgtandem", 1)
}

func TestGroupsAndConsoleUsersOutlastTheServers(t *testing.T) {
	t.Parallel()
	own := ownCluster(t, sandbox.Options{})
	testkit.Must(t, own.Nodes[0].Exec(t.Context(), "postgres", `CREATE ROLE "the staff"; CREATE ROLE team IN ROLE "the staff"; CREATE ROLE banned; CREATE SEQUENCE lookups;
		CREATE ROLE boss LOGIN PASSWORD 'secret' IN ROLE team; CREATE ROLE former LOGIN PASSWORD 'secret' IN ROLE team;
		CREATE ROLE ann LOGIN PASSWORD 'secret' IN ROLE team; CREATE ROLE root LOGIN SUPERUSER PASSWORD 'secret'`))
	hba := saveText(t, t.TempDir()+"/hba", "host all +banned all reject\nhost all +\"the staff\" all scram-sha-256")
	counted := database(`auth_dbname = "postgres"`, `auth_query = "SELECT rolname, rolpassword FROM pg_authid, nextval('lookups') WHERE rolname = $1 AND rolcanlogin"`)
	p := startOn(t, own, lookUp, counted, front(fmt.Sprintf("hba_file = %q", hba)), block("admin", `users = ["boss"]`, `stats_users = ["former"]`))
	console := func(name, password string) string { return tryLogin(t.Context(), p.consoleURL(name, password)) }
	testkit.Until(t, "both of the console's users are looked up before they log in", func() bool {
		rows, err := own.Nodes[0].Query(t.Context(), "postgres", "SELECT FROM lookups WHERE last_value >= 2")
		return err == nil && len(rows) > 0
	})
	testkit.Must(t, p.admits("ann", "secret"))
	wantText(t, tryLogin(t.Context(), p.urlOf("root", "secret")), "28000 no entry")
	wantText(t, tryLogin(t.Context(), p.urlOf("+the%20staff", "secret")), "28000 no entry")
	wantText(t, console("ann", "secret"), "28P01")
	testkit.WantEqual(t, "a stats user", console("former", "secret"), "")
	p.inspect("GRANT banned TO ann; ALTER ROLE former NOLOGIN")
	wantText(t, console("former", "secret"), "28P01")
	testkit.Until(t, "the new membership counts", func() bool { return strings.Contains(tryLogin(t.Context(), p.urlOf("ann", "secret")), "rejects") })

	testkit.Must(t, own.Nodes[0].Kill())
	p.reconfigure(append(p.overrides, front(`queue_timeout = "50ms"`))...)
	testkit.WantEqual(t, "an admin during an outage", console("boss", "secret"), "")
	wantText(t, console("boss", "wrong"), "28P01")
	wantText(t, console("former", "secret"), "57P03")
	wantText(t, console("stranger", "secret"), "08004")
}

func TestAUserBlockMayHoldOnlyLimits(t *testing.T) {
	t.Parallel()
	p := start(t)
	name := p.newRole("u", "LOGIN")
	limits := fmt.Sprintf("user %q { pool_size = 2 }\nuser \"absent\" { pool_size = 2 }", name)
	for _, method := range []string{"scram-sha-256", "md5", "password"} {
		p.reconfigure(lookUp, limits, front(fmt.Sprintf("auth = %q", method)))
		testkit.Must(t, p.admits(name, "secret"))
		testkit.Must(t, p.denies(name, ""))
		testkit.Must(t, p.denies("absent", ""))
	}
	p.reconfigure(lookUp, limits, front(`auth = "trust"`), database(`server_user = "app"`))
	testkit.Must(t, p.admits(name, ""))
	testkit.Must(t, p.denies("absent", ""))
}

func TestServerPasswordsFromACommand(t *testing.T) {
	t.Parallel()
	p := start(t)
	dir := t.TempDir()
	name, monitor := p.newRole("u", "PASSWORD 'token-1'"), p.newRole("m", "PASSWORD 'token-1'")
	p.inspect("GRANT pg_monitor TO " + monitor)
	p.catchUp()
	for _, role := range []string{name, monitor} {
		saveText(t, dir+"/"+role, "token-1\r\n")
	}
	command := fmt.Sprintf(`["/bin/sh", "-c", "cd $1; echo $PGTANDEM_USER@$PGTANDEM_HOST:$PGTANDEM_PORT >>runs; echo token-0 >&2; cat $PGTANDEM_USER", "token-9", %q]`, dir)
	overrides := []string{
		database(`route = "primary"`),
		block(`cluster "main"`, block("monitor", fmt.Sprintf("user = %q", monitor), "password_command = "+command)),
		block(fmt.Sprintf("user %q", name), `password = "own"`, "password_command = "+command),
	}
	runs := func() int {
		return strings.Count(testkit.ReadFile(t, dir+"/runs"), name+"@"+shared.Nodes[0].Address()+"\n")
	}
	// grow holds one more server connection, so that the next call needs a new one.
	grow := func() { p.dial(p.urlOf(name, "own")).query("BEGIN; SELECT txid_current()") }

	p.reconfigure(overrides...)
	testkit.Must(t, p.denies(name, "token-1"))
	grow()
	grow()
	testkit.MustEqual(t, "runs for several connections", runs(), 1)
	report := p.check(overrides...)
	wantText(t, report, fmt.Sprintf("user %q in database %q on main/a,b,c: logs in", name, p.dbname))
	testkit.WantEqual(t, report, strings.Contains(report, "FIX   node"), false)

	before := runs()
	p.inspect("ALTER ROLE " + name + " PASSWORD 'token-2'")
	saveText(t, dir+"/"+name, "token-2")
	newLogin := func(n int) error {
		return testkit.Equal("a login", tryLogin(t.Context(), p.urlOf(name, "own")+fmt.Sprintf("&options=-c%%20work_mem%%3D%d", 1000+n)), "")
	}
	testkit.Eventually(t, func() error { return newLogin(0) })
	testkit.MustEqual(t, "runs after a refusal", runs(), before+1)

	p.reconfigure(append(overrides, `cluster "main" { password_lifetime = "50ms" }`)...)
	logins := 0
	testkit.Until(t, "it is renewed without a refusal", func() bool {
		logins++
		testkit.Must(t, newLogin(logins))
		return runs() > before+1
	})

	p.reconfigure(database(fmt.Sprintf("server_user = %q", name), "server_password_command = "+command, `route = "primary"`))
	testkit.MustEqual(t, "server_user", p.connect().value("SELECT current_user"), name)
	p.reconfigure(block(`user "app"`, `password_command = ["/bin/sh", "-c", "echo token-3; exit 3"]`))
	wantText(t, tryLogin(t.Context(), p.dsn("app")), "28000")
	wantText(t, p.log.String(), "the password command /bin/sh failed: exit status 3")
	testkit.WantEqual(t, "secrets in the log or the report", p.log.Count("token-")+strings.Count(report, "token-"), 0)
}

func TestAnEmptyUserBlockIsNeverLookedUp(t *testing.T) {
	t.Parallel()
	p := start(t)
	name := p.newRole("u", "LOGIN")
	hba := front(fmt.Sprintf("hba_file = %q", saveText(t, t.TempDir()+"/hba", "local all all peer\nhost all all all scram-sha-256")))
	p.reconfigure(lookUp, hba)
	testkit.Must(t, p.admits(name, "secret"))
	p.reconfigure(lookUp, hba, fmt.Sprintf("user %q {}", name))
	testkit.Must(t, p.denies(name, "secret"))
}
