package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestClientsNeverNoticeALostReplica(t *testing.T) {
	t.Parallel()
	in := startIncident(t, noticesSilence)
	ctx, n := t.Context(), in.cluster.Nodes[1]
	restart := func() error { return n.Start(ctx) }
	for _, fault := range []struct {
		name           string
		cause, recover func() error
	}{
		{"killed", n.Kill, restart},
		{"stopped", func() error { return n.Stop(ctx) }, restart},
		{"frozen", n.Freeze, n.Thaw},
		{"cut off", func() error { in.relays[n].Cut(); return nil }, func() error { in.relays[n].Heal(); return nil }},
	} {
		t.Log(fault.name)
		in.awaitTraffic(n)
		// At this level the next read is sent to the lost replica, with no question of freshness.
		var inFlight *client
		testkit.Eventually(t, func() error {
			inFlight = in.connect("options=-cpgtandem.consistency%3Deventual%20-cpgtandem.replica_transactions%3Dread_only")
			inFlight.value("BEGIN READ ONLY")
			return testkit.Equal("node", inFlight.value(whichNode), fmt.Sprint(n.Port))
		})
		testkit.Must(t, fault.cause())
		if port := inFlight.value(whichNode); port == fmt.Sprint(n.Port) {
			t.Fatal("the lost replica answered")
		}
		inFlight.query("COMMIT").expect(t, "Complete COMMIT", "Ready I")
		in.awaitRole(n, "down")
		in.await(20, 5)
		testkit.Must(t, fault.recover())
		in.awaitTraffic(n)
		in.noticed()
	}
}

func TestAReplicaOfWeightZeroComesAndGoesUnnoticed(t *testing.T) {
	t.Parallel()
	in := startIncident(t, block(`cluster "main"`, `node "c" { weight = 0 }`))
	n := in.cluster.Nodes[2]
	testkit.Must(t, n.Stop(t.Context()))
	in.awaitRole(n, "down")
	in.await(20, 5)
	testkit.Must(t, n.Start(t.Context()))
	in.awaitMetric(1, "pgtandem_node_readable", label(n))
	in.await(20, 5)
	in.noticed()
	testkit.MustEqual(t, "its turns", in.turns(n), 0)
}

func TestAFailoverFailsOnlyTurnsInFlight(t *testing.T) {
	t.Parallel()
	in := startIncident(t, database("pool_size = 12"))
	old := in.primary
	in.setup("CREATE TABLE t (id int)")
	idle, open, running, pinned, listener := in.connect(), in.connect(), in.connect(), in.connect(), in.connect()
	idle.value("SET work_mem = '7MB'")
	idle.do(parse("add", "INSERT INTO t VALUES ($1) RETURNING current_setting('work_mem')"), syncMsg)
	open.value("BEGIN; INSERT INTO t VALUES (1)")
	running.send(query("INSERT INTO t SELECT 2 FROM pg_sleep(600)"))
	in.awaitBackends(1, "wait_event = 'PgSleep'")
	pinned.value("CREATE TEMP TABLE mine (id int)")
	listener.value("LISTEN news")
	locker, setter := in.connect(), in.connect()
	setter.value("BEGIN; SET work_mem = '7MB'; COMMIT; BEGIN")
	locker.value("BEGIN; SELECT pg_advisory_lock(1)")

	testkit.Must(t, old.Kill())
	locker.until("EOF").fails(t, "08006", "session state")
	setter.until("EOF").fails(t, "08006", "session state")
	running.collect(1).fails(t, "08007", "may or may not")
	pinned.until("EOF").fails(t, "08006", "session state")
	listener.until("EOF").fails(t, "08006", "notifications")
	in.awaitRole(old, "down")
	testkit.MustEqual(t, "a read without a primary", idle.value("SELECT count(*) FROM t"), "0")
	idle.send(bind("add", "3"), execute, syncMsg)
	testkit.MustEqual(t, "/readyz without a primary", in.get("/readyz").Status, http.StatusOK)

	in.failOver()
	testkit.MustEqual(t, "the waiting write's setting", idle.collect(1).value(t), "7MB")
	open.query("COMMIT").expect(t, "ERROR 40001", "Ready I")
	testkit.MustEqual(t, "rows", running.value("SELECT string_agg(id::text, ',') FROM t"), "3")
	in.connect("target_session_attrs=read-write").value("INSERT INTO t VALUES (4)")
	in.await(20, 5)
	in.noticed("40001", "08007")

	// It comes back unfenced, and then as a standby.
	turns := in.turns(old)
	testkit.Must(t, old.Start(t.Context()))
	in.awaitRole(old, "refused")
	in.await(20, 5)
	testkit.MustEqual(t, "the old primary's turns", in.turns(old), turns)
	testkit.Must(t, old.Follow(t.Context(), in.primary))
	in.awaitTraffic(old)
	in.await(20, 5)
	in.noticed()
}

func TestASilentPrimaryIsLeftForItsSuccessor(t *testing.T) {
	t.Parallel()
	in := startIncident(t, noticesSilence)
	for _, frozen := range []bool{true, false} {
		old := in.primary
		if frozen {
			testkit.Must(t, old.Freeze())
		} else {
			in.relays[old].Cut()
		}
		in.failOver()
		in.await(20, 5)
		in.noticed("40001", "08007")

		turns := in.turns(old)
		testkit.Must(t, old.Thaw())
		in.relays[old].Heal()
		in.awaitRole(old, "refused")
		in.await(20, 5)
		testkit.MustEqual(t, "the old primary's turns", in.turns(old), turns)
		testkit.Must(t, old.Follow(t.Context(), in.primary))
		in.awaitTraffic(old)
		in.noticed()
	}
}

func TestASwitchoverInAPauseCausesNoError(t *testing.T) {
	t.Parallel()
	in := startIncident(t)
	old := in.primary
	console, open, listener := in.dial(strings.Replace(in.dsn("app"), "/app?", "/pgtandem?", 1)), in.connect(), in.connect()
	listener.value("LISTEN news")
	open.value("BEGIN; CREATE TABLE t (id int)")

	console.send(query("PAUSE"))
	testkit.Eventually(t, func() error { return testkit.Equal("paused", strings.Contains(in.log.String(), "paused=true"), true) })
	open.value("INSERT INTO t VALUES (1); COMMIT")
	console.collect(1).value(t)
	open.send(query("NOTIFY news, 'moved'"))
	testkit.Must(t, old.Stop(t.Context()))
	in.failOver()
	console.value("RESUME")

	open.collect(1).value(t)
	listener.until("Notification").expect(t, "Notification news moved")
	testkit.MustEqual(t, "rows", open.value("SELECT count(*) FROM t"), "1")
	in.connect("target_session_attrs=primary").value("INSERT INTO t VALUES (2)")
	in.await(20, 5)
	in.noticed()
}

func TestADrainEndsTurnsThatAPauseHolds(t *testing.T) {
	t.Parallel()
	p := start(t, block("admin", `users = ["app"]`), block(`database "*"`, `cluster = "main"`), front(`drain_timeout = "0"`))
	console, held := p.dial(strings.Replace(p.dsn("app"), "/app?", "/pgtandem?", 1)), p.connect()
	console.query("PAUSE App").fails(t, "3D000", "App")
	console.value("PAUSE app")
	held.send(query("SELECT 1"))
	p.awaitMetric(1, "pgtandem_database_waiting_clients")
	p.Drain(t.Context())
	held.until("EOF").fails(t, "57P01", "")
	p.drained = true
}

func TestARestartOfThePrimaryKeepsClientsConnected(t *testing.T) {
	t.Parallel()
	in := startIncident(t)
	open := in.connect()
	open.value("BEGIN; CREATE TABLE t (id int)")
	testkit.Must(t, in.primary.Stop(t.Context()))
	testkit.Must(t, in.primary.Start(t.Context()))
	open.query("INSERT INTO t VALUES (1)").expect(t, "ERROR 40001", "Ready E")
	open.query("ROLLBACK").expect(t, "Complete ROLLBACK", "Ready I")
	in.await(20, 5)
	in.noticed("40001", "08007")
}

func TestAWriteThatPassedForAReadIsNotSentTwice(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup(`CREATE SEQUENCE s; CREATE FUNCTION draw(regclass) RETURNS bigint STABLE STRICT LANGUAGE sql AS $$SELECT 0::bigint$$`)
	p.inspect(`CREATE OR REPLACE FUNCTION draw(regclass) RETURNS bigint STABLE STRICT LANGUAGE internal AS 'nextval_oid'`)
	p.catchUp()
	c := p.connect()
	testkit.Eventually(t, func() error { return testkit.Equal("on a replica", p.nodeAt(c.value(whichNode)) != "a", true) })
	c.send(query("SELECT draw('s'), pg_sleep(600)"))
	p.awaitBackends(1, "wait_event = 'PgSleep'")
	testkit.MustEqual(t, "retries", p.metric("pgtandem_read_retries_total"), 1)
	p.inspect("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
	c.until("EOF").fails(t, "57P01", "")
	testkit.MustEqual(t, "draws", p.inspect("SELECT last_value FROM s"), "1")
}

func TestAPasswordSetAgainStillLogsIn(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}))
	a := p.connect()
	a.value("BEGIN; SELECT 1")
	p.inspect(fmt.Sprintf("ALTER ROLE app PASSWORD '%s'", sandbox.AppPassword)) // with a new salt
	if b := p.connect(); b.value("SELECT "+realPID) == a.value("SELECT "+realPID) {
		t.Fatal("the pool did not grow")
	}
}
