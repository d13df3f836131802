package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

var peerSecret = front(`peer_secret = "sixteen characters"`)

// pair starts two appliances that have each other, and those at further addresses, as peers.
func pair(t *testing.T, cluster *sandbox.Cluster, further []string, overrides ...string) (a, b *proxy) {
	t.Helper()
	var listen []string
	for range 2 {
		address := unusedAddress(t)
		listen, further = append(listen, front(fmt.Sprintf("listen = %q", address))), append(further, address)
	}
	a = startOn(t, cluster, append(overrides, admins, front(`peers = ["`+strings.Join(further, `", "`)+`"]`), listen[0])...)
	return a, a.another(listen[1])
}

func unusedAddress(t *testing.T) string {
	port, err := sandbox.FreePort()
	testkit.Must(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

func TestSignalsCrossTheFleet(t *testing.T) {
	t.Parallel()
	a, b := pair(t, shared, nil, peerSecret)
	a.setup("CREATE TABLE t ()")
	target, waiter, caller, stranger := a.connect(), a.connect(), b.connect(), b.dial(b.dsn("other"))
	target.send(query("SELECT pg_sleep(3600)"))
	a.awaitSleepers(1)
	const row = "SELECT query FROM pg_stat_activity WHERE pid = "
	testkit.WantEqual(t, "what a stranger sees", stranger.value(row+target.id()), "<insufficient privilege>")
	stranger.query("SELECT pg_cancel_backend("+target.id()+")").fails(t, "42501", "")
	testkit.WantEqual(t, "what its own user sees", caller.value(row+target.id()), "SELECT pg_sleep(3600)")
	caller.query("SELECT pg_cancel_backend("+target.id()+")").expect(t, "Columns", "Row t", "Complete", "Ready I")
	target.collect(1).fails(t, "57014", "user request")

	target.value("BEGIN; LOCK t")
	waiter.send(query("DELETE FROM t"))
	a.awaitBackends(1, "wait_event_type = 'Lock'")
	testkit.WantEqual(t, "who blocks whom", caller.value("SELECT pg_blocking_pids("+waiter.id()+")"), "{"+target.id()+"}")
	caller.value("SELECT pg_terminate_backend(" + target.id() + ")")
	target.until("EOF").fails(t, "57P01", "administrator command")
	waiter.collect(1).value(t)
}

func TestWithoutTheSecretASignalHitsNobody(t *testing.T) {
	t.Parallel()
	a, b := pair(t, shared, nil)
	var own, others []uint32
	for range 20 {
		own, others = append(own, a.connect().login.PID), append(others, b.connect().login.PID)
	}
	if slices.Max(own) > slices.Min(others) && slices.Max(others) > slices.Min(own) {
		t.Errorf("the appliances draw ids from the same range: %v and %v", own, others)
	}
	target, caller := a.connect(), b.connect()
	fails := func() {
		t.Helper()
		caller.query("SELECT pg_terminate_backend("+target.id()+")").expect(t, "Columns", "WARNING 01000", "Row f", "Complete", "Ready I")
		target.value("SELECT 1")
	}
	fails()
	b.operator().query("FLEET SHOW POOLS").fails(t, "55000", "no shared secret")

	a.reconfigure(append(a.overrides, peerSecret)...)
	b.reconfigure(append(b.overrides, front(`peer_secret = "some other characters"`))...)
	fails()
	b.operator().query("FLEET RESUME").fails(t, "08006", a.Addrs()[0].String())
}

// Its cluster is its own, because it drops databases.
func TestTheFleetLetsGoOfADatabase(t *testing.T) {
	t.Parallel()
	a, b := pair(t, ownCluster(t, sandbox.Options{}), nil, peerSecret, `database "*" { cluster = "main" }`)
	a.inspect("ALTER ROLE app CREATEDB")
	owner := b.connect()
	enter := func(name string) *client {
		c := a.dial(strings.Replace(a.dsn("app"), "/app?", "/"+name+"?", 1))
		c.value("SELECT count(*) FROM pg_class")
		return c
	}
	owner.value("CREATE DATABASE first")
	for _, step := range [][2]string{{"first", "CREATE DATABASE copied TEMPLATE first"}, {"first", "ALTER DATABASE first RENAME TO second"}, {"second", "DROP DATABASE second"}} {
		enter(step[0]).close()
		owner.value(step[1])
	}
	idle := enter("copied")
	owner.query("DROP DATABASE copied").fails(t, "55006", "being accessed by other users")
	if a.cluster.Version >= 13 { // which brought FORCE
		owner.value("DROP DATABASE copied WITH (FORCE)")
		idle.until("EOF").fails(t, "57P01", "administrator command")
	}
}

func TestTheConsoleCommandsTheFleet(t *testing.T) {
	t.Parallel()
	a, b := pair(t, shared, nil, peerSecret, block("admin", `stats_users = ["app"]`))
	console, c := a.operator(), b.connect("application_name=wanted")
	c.value("BEGIN; SELECT now()")
	console.send(query("FLEET PAUSE"))
	testkit.Until(t, "the other is paused", func() bool { return slices.Contains(b.operator().query("SHOW STATE"), "Row paused|yes") })
	c.value("COMMIT")
	console.collect(1).expect(t, "Complete PAUSE", "Ready I")
	testkit.WantEqual(t, "paused members", strings.Count(console.query("FLEET SHOW STATE").String(), "|paused|yes"), 2)
	console.value("FLEET RESUME")
	c.value("SELECT 1")

	console.value("FLEET RELOAD")
	for _, member := range []*proxy{a, b} {
		testkit.WantEqual(t, "reloads", member.metric("pgtandem_reloads_total", `result="ok"`), 1)
	}
	watcher := a.dial(strings.Replace(a.dsn("app"), "/app?", "/pgtandem?", 1))
	watcher.query("FLEET PAUSE").fails(t, "42501", "permission denied")
	clients := watcher.query("FLEET SHOW CLIENTS").with("Row " + b.Addrs()[0].String() + "/")
	testkit.MustEqual(t, "clients of the other", len(clients), 1)
	testkit.WantEqual(t, "a NULL stays one", strings.Contains(clients[0], "|NULL|"), strings.Contains(b.operator().value("SHOW CLIENTS"), "|NULL|"))
	id := clients[0][strings.LastIndexByte(clients[0], '|')+1:]
	console.query("KILL_CLIENT "+id).fails(t, "42704", "no such client")
	console.value("FLEET KILL_CLIENT " + id)
	c.until("EOF").fails(t, "57P01", "administrator command")
	console.query("FLEET KILL_CLIENT "+id).fails(t, "42704", "no such client")
	console.query("FLEET SHUTDOWN").fails(t, "0A000", "whole fleet")
}

func TestAPauseReachesAMemberThatHasNoClientsOfTheDatabase(t *testing.T) {
	t.Parallel()
	a, b := pair(t, shared, nil, peerSecret, `database "*" { cluster = "main" }`)
	enter := func(p *proxy) *client { return p.dial(strings.Replace(p.dsn("app"), "/app?", "/"+a.dbname+"?", 1)) }
	enter(a)
	console := b.operator()
	console.query("FLEET PAUSE mistyped").fails(t, "3D000", "no such database")
	console.value("FLEET PAUSE " + a.dbname)
	held := enter(b).send(query("SELECT 1"))
	testkit.Until(t, "it waits", func() bool { return strings.Contains(console.query("SHOW CLIENTS").String(), "|waiting|") })
	console.value("FLEET RESUME " + a.dbname)
	held.collect(1).value(t)
}

func TestTheConsoleNamesAMemberThatIsDown(t *testing.T) {
	t.Parallel()
	down := unusedAddress(t)
	a, _ := pair(t, shared, []string{down}, peerSecret)
	console := a.operator()
	console.query("FLEET SHOW VERSION").expect(t, "Columns appliance:25:0 version", "WARNING 08006 "+down+" did not answer", "Row", "Row", "Complete SHOW", "Ready I")
	console.query("FLEET PAUSE").fails(t, "08006", down)
	testkit.WantEqual(t, "paused members", strings.Count(console.query("FLEET SHOW STATE").String(), "|paused|yes"), 2)
}
