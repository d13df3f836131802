package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

var admins = block("admin", `users = ["other"]`)

func (p *proxy) operator() *client {
	p.t.Helper()
	return p.dial(strings.Replace(p.dsn(sandbox.OtherUser), "/app?", "/pgtandem?", 1))
}

func monitorAs(user, password string) string {
	return block(`cluster "main"`, block("monitor", fmt.Sprintf("user = %q", user), fmt.Sprintf("password = %q", password), `interval = "50ms"`))
}

func TestAChangedMonitorPasswordIsNoOutage(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 1})
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	testkit.Must(t, a.Exec(t.Context(), "postgres", "CREATE ROLE watcher LOGIN PASSWORD 'old' IN ROLE pg_monitor"))
	p := startOn(t, cluster, monitorAs("watcher", "old"))
	p.setup("CREATE TABLE t (id int)")
	c := p.connect()
	c.value("BEGIN; INSERT INTO t VALUES (1)")
	cutOff := func(change string) {
		p.inspect(change)
		p.catchUp()
		for _, n := range cluster.Nodes {
			testkit.Must(t, n.Exec(t.Context(), "postgres", "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'pgtandem monitor%'"))
		}
	}

	// With no login left to watch under, the transaction goes on all the same.
	cutOff("ALTER ROLE watcher PASSWORD 'new'; ALTER ROLE app NOLOGIN")
	testkit.Until(t, "the log says so", func() bool { return p.log.Count("cannot be watched") > 0 })
	testkit.WantEqual(t, "rows", c.value("SELECT count(*) FROM t"), "1")
	c.value("COMMIT")

	p.inspect("ALTER ROLE app LOGIN")
	testkit.Until(t, "the log says so", func() bool { return p.log.Count("watched under a client's") > 0 })
	c = p.connect()
	p.reachReplica(c, "SELECT inet_server_port() FROM t")
	testkit.WantEqual(t, "changes of role", p.log.Count("node changed role"), 0)

	testkit.Must(t, a.Kill())
	testkit.Must(t, b.Promote(t.Context()))
	p.awaitMetric(1, "pgtandem_node_role", `node="b"`, `role="primary"`)
	c.value("INSERT INTO t VALUES (2)")

	p.awaitMetric(1, "pgtandem_node_monitor_refused", `node="b"`)
	p.reconfigure(monitorAs("watcher", "new"))
	p.awaitMetric(0, "pgtandem_node_monitor_refused", `node="b"`)
}

func TestAMistakenPromotionCanBeUndone(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 1})
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	p := startOn(t, cluster, admins, monitorAs("postgres", ""))
	p.setup("CREATE TABLE t (id int)")
	operator, c := p.operator(), p.connect()
	promote := func() {
		testkit.Must(t, b.Promote(t.Context()))
		p.awaitMetric(1, "pgtandem_node_role", `node="a"`, `role="refused"`)
	}
	const write = "INSERT INTO t VALUES (1) RETURNING inet_server_port()"

	promote()
	testkit.Must(t, b.Follow(t.Context(), a))
	p.awaitMetric(1, "pgtandem_node_role", `node="a"`, `role="primary"`)
	testkit.WantEqual(t, "after a new clone", c.value(write), fmt.Sprint(a.Port))

	promote()
	testkit.Must(t, b.Kill())
	operator.query("ACCEPT CLUSTER absent").fails(t, "42704", "no such cluster")
	operator.value("ACCEPT CLUSTER main")
	testkit.WantEqual(t, "after ACCEPT", c.value(write), fmt.Sprint(a.Port))

	testkit.Must(t, a.Kill())
	operator.query("ACCEPT CLUSTER main").fails(t, "55000", "no node answers as a primary")
}

// pg_upgrade leaves the same data under a new system identifier, at the old address.
func TestResumeAcceptsAnUpgradedCluster(t *testing.T) {
	t.Parallel()
	cluster, upgraded := ownCluster(t, sandbox.Options{}), ownCluster(t, sandbox.Options{}).Nodes[0]
	a := cluster.Nodes[0]
	p := startOn(t, cluster, admins)
	operator, c := p.operator(), p.connect()
	const system = "SELECT system_identifier FROM pg_control_system()"
	before := c.value(system)
	testkit.Must(t, upgraded.Exec(t.Context(), "postgres", "CREATE DATABASE "+p.dbname))
	testkit.Must(t, upgraded.Stop(t.Context()))

	operator.value("PAUSE")
	c.send(query(system))
	testkit.Must(t, a.Stop(t.Context()))
	testkit.Must(t, os.Rename(filepath.Join(a.DataDir, "postgresql.conf"), filepath.Join(upgraded.DataDir, "postgresql.conf")))
	testkit.Must(t, os.RemoveAll(a.DataDir))
	testkit.Must(t, os.Rename(upgraded.DataDir, a.DataDir))
	testkit.Must(t, a.Start(t.Context()))
	operator.value("RESUME")
	if after := c.collect(1).value(t); after == before || after != p.inspect(system) {
		t.Errorf("the system identifier went from %s to %s", before, after)
	}
}

func TestClientsNeedNoAccessToTheControlFile(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.inspect("REVOKE ALL ON FUNCTION pg_control_system, pg_control_init, pg_control_checkpoint, pg_control_recovery FROM PUBLIC")
	p.setup("CREATE TABLE t (id int)")
	c := p.connect()
	c.value("INSERT INTO t VALUES (1)")
	p.reachReplica(c, "SELECT inet_server_port() FROM t")
}

func TestAServerWithoutRoomForTheMonitorIsNotCalledDown(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{})
	a := cluster.Nodes[0]
	p := startOn(t, cluster, monitorAs(sandbox.OtherUser, sandbox.OtherPassword))
	c := p.connect()
	p.inspect("ALTER ROLE other CONNECTION LIMIT 0")
	testkit.Must(t, a.Stop(t.Context()))
	p.awaitMetric(0, "pgtandem_node_up")
	testkit.Must(t, a.Start(t.Context()))
	p.during(front(`queue_timeout = "200ms"`), func() {
		testkit.Until(t, "a login gets 53300", func() bool { return strings.HasPrefix(tryLogin(t.Context(), p.dsn(sandbox.OtherUser)), "53300") })
		c.query("SELECT txid_current()").fails(t, "53300", "too many connections")
	})
}
