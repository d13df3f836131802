package e2e

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// configuredRole makes a role that is in the proxy's configuration, so that only
// the server can refuse it.
func (p *proxy) configuredRole(options string) (name, dsn string) {
	p.t.Helper()
	name = p.newRole("u", options)
	p.reconfigure(append(p.overrides, fmt.Sprintf(`user %q { password = "secret" }`, name))...)
	return name, p.urlOf(name, "secret")
}

// logInTogether returns the outcomes of simultaneous logins, as tryLogin gives them.
func logInTogether(t *testing.T, count int, dsn func(i int) string) []string {
	outcomes := make([]string, count)
	var logins sync.WaitGroup
	for i := range outcomes {
		logins.Go(func() { outcomes[i] = tryLogin(t.Context(), dsn(i)) })
	}
	logins.Wait()
	return outcomes
}

// Its cluster is its own, because any change to any role makes logins ask a server.
func TestRevokedLogins(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}), database("pool_size = 2"))
	name, dsn := p.configuredRole("LOGIN")
	connected := p.dial(dsn)
	connected.value("SELECT 1")
	for _, c := range []struct{ revoke, grant, code string }{
		{"ALTER ROLE $u NOLOGIN", "ALTER ROLE $u LOGIN", "28000"},
		{"REVOKE CONNECT ON DATABASE $d FROM PUBLIC", "GRANT CONNECT ON DATABASE $d TO PUBLIC", "42501"},
		{"ALTER ROLE $u VALID UNTIL '2001-01-01'", "ALTER ROLE $u VALID UNTIL 'infinity'", "28P01"},
		{"ALTER ROLE $u PASSWORD 'changed'", "ALTER ROLE $u PASSWORD 'secret'", "28P01"},
		{"ALTER ROLE $u CONNECTION LIMIT 0", "ALTER ROLE $u CONNECTION LIMIT -1", "53300"},
		{"ALTER DATABASE $d CONNECTION LIMIT 0", "ALTER DATABASE $d CONNECTION LIMIT -1", "53300"},
	} {
		names := strings.NewReplacer("$u", name, "$d", p.dbname)
		p.inspect(names.Replace(c.revoke))
		testkit.Must(t, untilRefused(t, dsn))
		for _, outcome := range logInTogether(t, 6, func(int) string { return dsn }) {
			testkit.MustEqual(t, c.revoke, fmt.Sprintf("%.5s", outcome), c.code)
		}
		testkit.MustEqual(t, "a connected client", connected.value("SELECT 2"), "2")
		p.inspect(names.Replace(c.grant))
		testkit.MustEqual(t, c.grant, tryLogin(t.Context(), dsn), "")
	}

	p.inspect("DO $$BEGIN EXECUTE format('ALTER ROLE " + name + " VALID UNTIL %L', clock_timestamp() + interval '1.5 s'); END$$")
	testkit.Until(t, "the password has expired", func() bool {
		tryLogin(t.Context(), dsn)
		return p.inspect("SELECT rolvaliduntil < now() FROM pg_roles WHERE rolname = '"+name+"'") == "t"
	})
	testkit.MustEqual(t, "when the time has passed", fmt.Sprintf("%.5s", tryLogin(t.Context(), dsn)), "28P01")
}

// untilRefused gives up long before a cached login has grown too old by itself.
func untilRefused(t *testing.T, dsn string) error {
	for deadline := time.Now().Add(testkit.Patience / 3); tryLogin(t.Context(), dsn) == ""; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("logins still succeed")
		}
	}
	return nil
}

func TestRoleOfTheSameName(t *testing.T) {
	t.Parallel()
	p := start(t, lookUp)
	name := p.newRole("u", "LOGIN")
	const whoAmI = "SELECT oid FROM pg_roles WHERE rolname = session_user"
	old, bystander := p.dial(p.urlOf(name, "secret")), p.connect()
	old.value(whoAmI)
	old.value("BEGIN; " + whoAmI + "; COMMIT")
	const backend = "BEGIN; SELECT " + realPID + "; COMMIT"
	pid := bystander.value(backend)

	p.inspect("ALTER ROLE " + name + " RENAME TO " + name + "_old")
	p.newRole("u", "LOGIN")
	want, fresh := p.inspect("SELECT '"+name+"'::regrole::oid"), p.dial(p.urlOf(name, "secret"))
	testkit.MustEqual(t, "in a read", fresh.value(whoAmI), want)
	testkit.MustEqual(t, "on the primary", fresh.value("BEGIN; "+whoAmI+"; COMMIT"), want)
	old.send(query(whoAmI)).until("FATAL").fails(t, "57P01", "another role has that name")
	p.awaitBackends(0, "usename = '"+name+"_old'")
	testkit.MustEqual(t, "another user's connection", bystander.value(backend), pid)
}

func TestLoginsFollowChangesToTheirRole(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	name, dsn := p.configuredRole("SUPERUSER")
	testkit.MustEqual(t, "at first", p.dial(dsn).value("SHOW is_superuser"), "on")
	for _, c := range []struct{ change, setting, want string }{
		{"NOSUPERUSER", "is_superuser", "off"},
		{"SET work_mem = '77MB'", "work_mem", "77MB"},
	} {
		p.inspect("ALTER ROLE " + name + " " + c.change)
		testkit.Eventually(t, func() error {
			fresh := p.dial(dsn)
			defer fresh.close()
			return testkit.Equal(c.setting, fresh.value("SHOW "+c.setting), c.want)
		})
	}
}

func TestLoginWhenThePoolFillsTheRolesLimit(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2", `route = "primary"`))
	_, dsn := p.configuredRole("CONNECTION LIMIT 2")
	a, b := p.dial(dsn), p.dial(dsn)
	a.value("BEGIN; SELECT 1")
	b.value("BEGIN; SELECT 1")
	b.value("COMMIT")
	testkit.MustEqual(t, "a new setting", p.dial(dsn+"&work_mem=5MB").value("SHOW work_mem"), "5MB")
	a.value("COMMIT")
}

func TestLoginsWithDifferentSettingsRunSideBySide(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.connect()
	// The server needs this catalog to check the setting.
	locker := p.dial(p.cluster.Nodes[0].DSN("postgres", p.dbname))
	locker.value("BEGIN; LOCK pg_ts_config")
	done := make(chan []string)
	go func() {
		done <- logInTogether(t, 12, func(i int) string {
			return fmt.Sprintf("%s&default_text_search_config=german&work_mem=%d", p.dsn(sandbox.AppUser), 1000+i)
		})
	}()
	err := testkit.Poll(func() error {
		return testkit.Equal("logins at the server", locker.value("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'pg_ts_config'::regclass"), "8")
	})
	locker.value("COMMIT")
	testkit.MustEqual(t, "refusals", strings.Join(<-done, ""), "")
	testkit.Must(t, err)
}

func TestClientsKeepTheirConnectionsWhenThePasswordChanges(t *testing.T) {
	t.Parallel()
	p := start(t, lookUp, database(`route = "primary"`))
	name := p.newRole("u", "LOGIN")
	a, b := p.dial(p.urlOf(name, "secret")), p.dial(p.urlOf(name, "secret"))
	pid := a.value("BEGIN; SELECT " + realPID)
	p.inspect("ALTER ROLE " + name + " PASSWORD 'secret'")
	b.send(query("SELECT " + realPID))
	testkit.Until(t, "the pool has tried to grow", func() bool { return strings.Contains(p.log.String(), "cannot connect to a server") })
	p.reconfigure(lookUp, database(`route = "primary"`, `server_idle_timeout = "1ms"`))
	a.value("COMMIT")
	testkit.MustEqual(t, "the waiting client's connection", b.collect(1).value(t), pid)

	// Another user's idle connection shows when the timeout has struck.
	for range 2 {
		p.connect().value("SELECT 1")
		p.awaitBackends(0, "usename = 'app'")
	}
	testkit.MustEqual(t, "after the idle timeout", a.value("SELECT "+realPID), pid)
	a.close()
	b.close()
	p.awaitBackends(0, "usename = '"+name+"'")
}
