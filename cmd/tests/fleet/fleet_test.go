package fleet

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const (
	primaryUp       = `pgtandem_node_up{cluster="main",node="a"}`
	replicaReadable = `pgtandem_node_readable{cluster="main",node="b"}`
	replicaReads    = `pgtandem_routes_total{target="replica",reason="read"}`
	peerSeen        = "present=true"
)

// counter makes a table with one row of 0, which the replicas have too.
func counter(t *testing.T, table string) {
	t.Helper()
	testkit.Must(t, cluster.Nodes[0].Exec(bounded(t), sandbox.Database,
		fmt.Sprintf("SET ROLE app; DROP TABLE IF EXISTS %[1]s; CREATE TABLE %[1]s AS SELECT 0 AS n", table)))
	testkit.Must(t, cluster.CatchUp(bounded(t)))
}

// awaitReplicaRead repeats a read until m has sent one to the replica.
func awaitReplicaRead(m *member, conn *pgconn.PgConn, sql string) {
	m.t.Helper()
	testkit.Eventually(m.t, func() error {
		value(m.t, conn, sql)
		return testkit.Equal("reads go to the replica", m.metric(replicaReads) != 0, true)
	})
}

func TestLogsShowTheRealClient(t *testing.T) {
	t.Parallel()
	for version, proxy := range map[string]string{"v1": "send-proxy", "v2": ""} {
		t.Run(version, func(t *testing.T) {
			f := start(t, options{proxy: proxy})
			m := f.a
			testkit.MustEqual(t, "answer", value(t, f.connectTo(m), "SELECT 1"), "1")

			config, err := pgconn.ParseConfig(f.dsn())
			testkit.Must(t, err)
			config.Password, config.DialFunc = "wrong", fromClientHost.DialContext
			_, err = pgconn.ConnectConfig(bounded(t), config)
			testkit.MustEqual(t, "a wrong password", testkit.SQLState(err), "28P01")
			m.awaitLog("login refused")
			for line := range strings.Lines(m.log()) {
				if strings.Contains(line, "user=app") && strings.Contains(line, "client=") && !strings.Contains(line, "client="+clientHost+":") {
					t.Errorf("not the client's address: %s", line)
				}
			}
		})
	}
}

func TestChecksPassQuietly(t *testing.T) {
	t.Parallel()
	for check, passed := range map[string]string{"http": "L7OK", "tcp": "L4OK", "pgsql": "L7OK"} {
		t.Run(check, func(t *testing.T) {
			t.Parallel()
			f := start(t, options{check: check})
			for _, m := range f.members() {
				m.awaitMetric(replicaReadable, 1)
				f.lb.awaitFreshCheck(m)
				f.lb.await(m, "check_status", passed)
				for line := range strings.Lines(m.log()) {
					// Finding the nodes and the peer is all that there is to tell.
					aboutCluster := strings.Contains(line, " level=INFO ") && strings.Contains(line, " cluster=main")
					if !aboutCluster && !strings.Contains(line, " level=DEBUG ") {
						t.Errorf("%s logged: %s", m.name, line)
					}
				}
			}
			testkit.MustEqual(t, "answer", value(t, f.connect(), "SELECT 1"), "1")

			f.a.Close()
			f.lb.await(f.a, "status", "DOWN")
		})
	}
}

func TestCancelsReachTheirOwnerThroughEitherAppliance(t *testing.T) {
	t.Parallel()
	f := start(t, options{})
	for _, owner := range f.members() {
		conn := f.connectTo(owner)
		for _, receiver := range f.members() {
			sql := fmt.Sprintf("SELECT pg_sleep(600) AS %s_through_%s", owner.name, receiver.name)
			sleep := conn.Exec(bounded(t), sql)
			testkit.Eventually(t, func() error {
				sleepers := 0
				for _, n := range cluster.Nodes {
					rows, err := n.Query(bounded(t), "postgres", "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query = '"+sql+"'")
					testkit.Must(t, err)
					sleepers += len(rows)
				}
				return testkit.Equal("sleepers", sleepers, 1)
			})
			f.steer(receiver)
			before := f.lb.stat(receiver, "stot")
			testkit.Must(t, conn.CancelRequest(bounded(t)))
			testkit.MustEqual(t, sql, testkit.SQLState(sleep.Close()), "57014")
			testkit.MustEqual(t, "the cancel went to "+receiver.name, f.lb.stat(receiver, "stot") != before, true)
			testkit.MustEqual(t, "the next answer", value(t, conn, "SELECT 1"), "1")
		}
	}
}

func TestAReadSeesAWriteThroughTheOtherAppliance(t *testing.T) {
	for name, o := range map[string]options{"peers configured": {}, "peers discovered": {noPeers: true}} {
		t.Run(name, func(t *testing.T) {
			const read = "SELECT n FROM fresh"
			counter(t, "fresh")
			f := start(t, o)
			var conns []*pgconn.PgConn
			for _, m := range f.members() {
				conn := f.connectTo(m)
				conns = append(conns, conn)
				if o.noPeers {
					m.awaitLog(peerSeen)
				}
				awaitReplicaRead(m, conn, read)
			}
			for _, replica := range cluster.Nodes[1:] {
				testkit.Must(t, replica.PauseReplay(bounded(t)))
				t.Cleanup(func() { testkit.Must(t, replica.ResumeReplay(context.Background())) })
			}

			// The reader has written nothing, so its own writes cannot be what keeps it fresh.
			for range 10 {
				written := value(t, conns[0], "UPDATE fresh SET n = n + 1 RETURNING n")
				testkit.MustEqual(t, "the read", value(t, conns[1], read), written)
			}
			rows, err := cluster.Nodes[1].Query(bounded(t), sandbox.Database, read)
			testkit.Must(t, err)
			testkit.MustEqual(t, "on the paused replica", rows[0][0], "0")
		})
	}
}

func TestLosingThePrimaryKeepsBothAppliancesUp(t *testing.T) {
	const read = "SELECT n FROM survivor"
	counter(t, "survivor")
	f := start(t, options{})
	for _, m := range f.members() {
		awaitReplicaRead(m, f.connectTo(m), read)
	}
	primary := cluster.Nodes[0]
	testkit.Must(t, primary.Kill())
	t.Cleanup(func() {
		testkit.Must(t, primary.Start(context.Background()))
		testkit.Must(t, cluster.CatchUp(context.Background()))
	})
	for _, m := range f.members() {
		m.awaitMetric(primaryUp, 0)
		testkit.MustEqual(t, "a new client's read", value(t, f.connectTo(m), read), "0")
	}
	for _, m := range f.members() {
		testkit.MustEqual(t, "times that "+m.name+" went down", f.lb.stat(m, "chkdown"), "0")
		f.lb.awaitFreshCheck(m)
	}
}

func TestADrainLeavesHAProxyBeforeItClosesAnything(t *testing.T) {
	t.Parallel()
	f := start(t, options{drainDelay: "1h"})
	conn := f.connectTo(f.a)
	f.lb.setWeight(f.b, 1)

	ctx, cancel := context.WithCancel(t.Context())
	var drain sync.WaitGroup
	defer drain.Wait()
	defer cancel()
	drain.Go(func() { f.a.Drain(ctx) })
	f.lb.await(f.a, "status", "DOWN")
	f.lb.await(f.a, "check_code", "503")
	testkit.MustEqual(t, "an old client's answer", value(t, conn, "SELECT 1"), "1")
	for range 3 {
		f.b.awaitLog("client=" + f.connect().Conn().LocalAddr().String() + " ")
	}
}
