package topology

import (
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

func TestWhichLoadTimesTellOfAReload(t *testing.T) {
	w := changeWatch{changes: new(Changes)}
	for _, c := range []struct {
		what                    string
		loadTime                int64
		newConnection, reloaded bool
	}{
		{"the first", 100, true, false},
		{"the same", 100, false, false},
		{"a later one", 201, false, true},
		{"the postmaster's of that reload", 200, true, false},
		{"a reload between two connections", 300, true, true},
		{"a clock that was set back", 50, false, true},
	} {
		testkit.MustEqual(t, c.what, w.sawLoadTime(c.loadTime, c.newConnection), c.reloaded)
	}
	testkit.MustEqual(t, "reloads", w.changes.Reloads(), 3)
}

func TestAMonitorWithoutPrivilegesNoticesChanges(t *testing.T) {
	changes := healthy(t, servers, func(c *conf.Cluster) { c.Monitor.Interval = 10 * time.Millisecond }).opts.Changes
	testkit.Until(t, "there is a fingerprint", func() bool { return changes.CheckedWithin(time.Hour) })
	for _, sql := range []string{
		"CREATE ROLE passing", "ALTER ROLE passing LOGIN", "ALTER ROLE passing PASSWORD 'x'", "ALTER ROLE passing SET work_mem = 999",
		"GRANT app TO passing", "ALTER DATABASE template1 CONNECTION LIMIT -1", "DROP ROLE passing",
	} {
		before := changes.Logins()
		testkit.Must(t, servers.Nodes[0].Exec(t.Context(), sandbox.Database, sql))
		testkit.Until(t, sql+" is noticed", func() bool { return changes.Logins() > before })
	}
}
