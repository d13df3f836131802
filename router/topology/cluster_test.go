package topology

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

func TestDiscovery(t *testing.T) {
	r := healthy(t, servers)
	last := r.LastWrite()
	if now := r.Now(); last == 0 || now <= last || r.LastWrite() != last || r.Fresh(1, now) || r.Fresh(0, 0) || !r.Fresh(1, 0) {
		t.Errorf("marks %d and %d, or their freshness, are wrong", last, now)
	}
	// A replica lags for a moment whenever the server writes a record of its own.
	testkit.Eventually(t, func() error {
		for i := range 3 {
			r.recheck(i)
		}
		var text strings.Builder
		r.metrics.WritePrometheus(&text)
		for _, line := range []string{
			`pgtandem_node_up{cluster="main",node="c"} 1`,
			`pgtandem_node_role{cluster="main",node="a",role="primary"} 1`,
			`pgtandem_node_role{cluster="main",node="b",role="primary"} 0`,
			`pgtandem_node_lag_seconds{cluster="main",node="b"} 0`,
		} {
			if !strings.Contains(text.String(), line) {
				return fmt.Errorf("no %s in\n%s", line, &text)
			}
		}
		return nil
	})
	if logs := r.logged.String(); strings.Count(logs, "found node") != 3 || strings.Contains(logs, "pg_monitor") {
		t.Errorf("logs:\n%s", logs)
	}
}

func TestPeers(t *testing.T) {
	first := watch(t, servers)
	first.until("settled", func(v *View) bool { return v.Settled })
	second := healthy(t, servers)
	first.recheck(0)
	if !first.View().Peers || !second.View().Peers {
		t.Fatal("two appliances do not see each other")
	}
	second.stop()
	if first.recheck(0); !first.View().Peers {
		t.Fatal("a peer was forgotten at once")
	}
	first.stop()
	first.until("the monitors are gone", func(*View) bool {
		rows, err := servers.Nodes[0].Query(t.Context(), sandbox.Database, "SELECT FROM pg_stat_activity WHERE usename = 'other'")
		return err == nil && len(rows) == 0
	})
	if healthy(t, servers).View().Peers {
		t.Fatal("an appliance took itself for a peer")
	}
}

func TestPausedReplicas(t *testing.T) {
	r := healthy(t, servers, func(c *conf.Cluster) { c.Nodes[2].Weight = 0 })
	resume := r.pause(1)
	need := r.write()
	r.catchUp(2, need)
	r.until("waiting is pointless", func(*View) bool { return r.Await(need, -1, make(bell, 1), 0) == 0 })
	if r.Fresh(1, need) || !r.Fresh(1, 0) {
		t.Fatal("a paused replica must serve eventual reads only")
	}
	resume()
	r.catchUp(1, need)

	woken := make(bell, 1)
	if r.Await(need, -1, woken, 7) == 0 || testkit.Await(t, woken) != 7 {
		t.Fatal("a wait for what is already fresh was lost")
	}
}

func TestLagLimit(t *testing.T) {
	r := healthy(t, servers, func(c *conf.Cluster) {
		c.MaxLag, c.Monitor.Interval = 100*time.Millisecond, 20*time.Millisecond
	})
	resume := r.pause(1)
	need := r.write()
	r.recheck(0) // so that no earlier lag of a busy machine is taken for this one
	r.recheck(1)
	r.until("the lag is too much", func(v *View) bool { return v.Nodes[1].Problem == problemLag })
	if lag, known := r.Lag(1); !known || lag <= 100*time.Millisecond || r.Fresh(1, 0) {
		t.Fatalf("lag %v, %v", lag, known)
	}
	resume()
	r.until("probes alone make it fresh", func(*View) bool { return r.Fresh(1, need) })
}

func TestNoStaleReads(t *testing.T) {
	r := healthy(t, servers)
	var group sync.WaitGroup
	for client, mode := range []string{"sync", "sync", "async", "global"} {
		node := 1 + client%2
		primary, replica := r.connect(0, sandbox.Superuser), r.connect(node, sandbox.Superuser)
		group.Go(func() {
			rounds, commit := 100, "on"
			if mode != "sync" {
				rounds, commit = 4, "off"
			}
			for i := range rounds {
				id := 1000*(client+1) + i
				if _, err := primary(t.Context(), fmt.Sprintf("SET synchronous_commit = %s; INSERT INTO t VALUES (%d)", commit, id)); err != nil {
					t.Error(err)
					return
				}
				var need Mark
				if mode == "global" {
					need = r.Now()
				} else {
					need = r.Wrote(mode == "async")
				}
				for end := time.Now().Add(testkit.Patience); !r.Fresh(node, need) && time.Now().Before(end); {
					woken := make(bell, 1)
					select {
					case <-time.After(max(time.Millisecond, r.Await(need, node, woken, 0))):
					case <-woken:
					}
				}
				rows, err := replica(t.Context(), fmt.Sprintf("SELECT id FROM t WHERE id = %d", id))
				if err != nil || len(rows) == 0 || !r.Fresh(node, need) {
					t.Errorf("%s write %d: rows %v, error %v", mode, id, rows, err)
					return
				}
			}
		})
	}
	group.Wait()
	r.exec(0, "TRUNCATE t")
}

func TestInsertPositionComesWithinReach(t *testing.T) {
	r := healthy(t, servers)
	nudgedAt := func() time.Time {
		r.Cluster.mu.Lock()
		defer r.Cluster.mu.Unlock()
		return r.state.trail.nudgedAt
	}
	// An open transaction leaves WAL unflushed. The server's own periodic
	// record may flush it first, but not every time.
	open := r.connect(0, sandbox.Superuser)
	r.until("the primary was nudged", func(*View) bool {
		_, err := open(t.Context(), "BEGIN; INSERT INTO t VALUES (0)")
		testkit.Must(t, err)
		r.catchUp(1, r.Now())
		return !nudgedAt().IsZero()
	})

	// After a switch the insert position lies behind a segment's header.
	r.exec(0, "SELECT pg_switch_wal()")
	r.recheck(0)
	r.Cluster.mu.Lock()
	insert := r.state.nodes[0].last.insert
	r.Cluster.mu.Unlock()
	if insert%testGeometry.segment == 40 {
		t.Errorf("insert position %X includes the header", insert)
	}
	r.catchUp(1, r.Now())
}

func TestVet(t *testing.T) {
	r := healthy(t, servers)
	for node, role := range []Role{Primary, Replica} {
		query := r.connect(node, sandbox.AppUser)
		testkit.Must(t, r.Vet(t.Context(), node, role, query))
		// The other node's address now leads here.
		if err := r.Vet(t.Context(), 1-node, Primary+Replica-role, query); err == nil {
			t.Errorf("a %s passed for the other role", role)
		}
		r.recheck(1 - node)
	}

	// A connection to a replica that is behind stands in for one that restarted.
	r.pause(2)
	need := r.write()
	r.catchUp(1, need)
	behind := r.connect(2, sandbox.AppUser)
	testkit.Must(t, servers.Nodes[1].Freeze())
	err := r.Vet(t.Context(), 1, Replica, behind)
	stillFresh := r.Fresh(1, need)
	testkit.Must(t, servers.Nodes[1].Thaw())
	if err == nil || stillFresh {
		t.Fatalf("error %v, still fresh %v", err, stillFresh)
	}
	r.until("the probe restores the evidence", func(*View) bool { return r.Fresh(1, need) })
}

func TestLostMonitorConnectionIsNotDeath(t *testing.T) {
	r := healthy(t, servers)
	r.recheck(0)
	before := len(r.seen())
	terminate := func(node int) { testkit.Must(t, servers.Nodes[node].Terminate(t.Context(), "usename = 'other'")) }
	for node := range 2 {
		terminate(node)
		r.recheck(node)
	}
	if len(r.seen()) != before {
		t.Fatalf("the view changed:\n%s", r.logged.String())
	}

	r.exec(0, "ALTER ROLE other CONNECTION LIMIT 0")
	defer r.exec(0, "ALTER ROLE other CONNECTION LIMIT -1")
	terminate(0)
	if n := r.recheck(0); n.Role != Primary || !strings.Contains(n.Problem, "53300") {
		t.Fatalf("a full primary is %+v", n)
	}
}

func TestFrozenReplica(t *testing.T) {
	r := healthy(t, servers)
	hasty := healthy(t, servers, func(c *conf.Cluster) {
		c.Monitor.Interval, c.Monitor.Timeout = 20*time.Millisecond, 500*time.Millisecond
	})
	testkit.Must(t, servers.Nodes[1].Freeze())
	defer func() { testkit.Must(t, servers.Nodes[1].Thaw()) }()

	outcome := make(chan NodeState, 2)
	r.Recheck(1, func(n NodeState) { outcome <- n })
	r.catchUp(2, r.write())
	if len(outcome) != 0 {
		t.Fatal("the other replica's evidence waited for the frozen one")
	}
	r.stop()
	if len(outcome) != 1 || r.Fresh(2, 0) {
		t.Fatal("shutdown must answer rechecks and end freshness")
	}
	r.recheck(1)

	hasty.until("it is down", func(v *View) bool { return v.Nodes[1] == NodeState{Problem: "no answer within 500ms"} })
	testkit.Must(t, servers.Nodes[1].Thaw())
	hasty.until("it is back", func(v *View) bool { return v.Nodes[1].Readable })
}

func TestMonitorWithoutPrivileges(t *testing.T) {
	r := healthy(t, servers, func(c *conf.Cluster) { c.Monitor.User = sandbox.AppUser })
	r.catchUp(1, r.write())
	if logs := r.logged.String(); strings.Count(logs, "pg_monitor") != 1 {
		t.Fatalf("want one warning:\n%s", logs)
	}
}

func TestNodeOfAnotherClusterAndFailover(t *testing.T) {
	own, err := startServers()
	testkit.Must(t, err)
	t.Cleanup(func() { own.Close() })
	a, b, c := own.Nodes[0], own.Nodes[1], own.Nodes[2]
	ctx := t.Context()

	mixed := watch(t, &sandbox.Cluster{Nodes: []*sandbox.Node{servers.Nodes[0], b, c}})
	mixed.until("the stranger is refused", func(v *View) bool { return v.Nodes[0] == NodeState{Role: Refused, Problem: problemForeign} })
	mixed.stop()

	r := healthy(t, own)
	r.catchUp(2, r.write())
	r.pause(2)
	need := r.write()
	r.catchUp(1, need)
	testkit.Must(t, a.Kill())
	if n := r.recheck(0); n.Role != Down {
		t.Fatalf("a dead primary is %+v", n)
	}
	r.until("only the advanced replica serves", func(v *View) bool { return v.Primary < 0 && r.Fresh(1, r.Now()) && !v.Nodes[2].Readable })

	late := watch(t, own)
	late.until("an appliance that starts now agrees", func(v *View) bool { return late.Fresh(1, late.Now()) && !v.Nodes[2].Readable })
	late.stop()

	testkit.Must(t, c.ResumeReplay(ctx))
	testkit.Must(t, b.Promote(ctx))
	r.until("the promotion is seen", func(v *View) bool { return v.Primary == 1 && v.Nodes[2].Problem == problemOldLine })
	if r.LastWrite() <= need {
		t.Error("the new primary needs no sample")
	}

	testkit.Must(t, c.Follow(ctx, b))
	r.exec(1, "INSERT INTO t VALUES (1)")
	r.catchUp(2, r.Wrote(false))

	testkit.Must(t, a.Start(ctx))
	if n := r.recheck(0); n.Role != Refused || r.Vet(ctx, 0, Primary, r.connect(0, sandbox.AppUser)) == nil {
		t.Fatalf("the old primary is %+v, or passes Vet", n)
	}
	r.recheck(2)
	if seen := r.seen(); !seen[len(seen)-1].routesLike(r.View()) {
		t.Errorf("OnChange last saw %+v, not %+v", seen[len(seen)-1], r.View())
	}
}

// BenchmarkReadAfterWrite reports how long evidence takes on a quiet cluster.
func BenchmarkReadAfterWrite(b *testing.B) {
	r := healthy(b, servers)
	primary := r.connect(0, sandbox.Superuser)
	var waited time.Duration
	missed := 0
	for b.Loop() {
		_, err := primary(b.Context(), "INSERT INTO t VALUES (0)")
		testkit.Must(r.t, err)
		start, woken := time.Now(), make(bell, 1)
		select {
		case <-time.After(r.Await(r.Wrote(false), -1, woken, 0)):
			missed++
		case <-woken:
		}
		waited += time.Since(start)
	}
	b.ReportMetric(float64(waited.Microseconds())/float64(b.N), "µs-waited/op")
	b.ReportMetric(float64(missed)/float64(b.N), "missed/op")
}
