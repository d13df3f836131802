package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgtandem/bench/checked"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// An incident is a proxy under checked load, before a cluster that replicates
// synchronously, so that a lost write would be the proxy's fault. Each node is
// behind a relay that can be cut.
type incident struct {
	*proxy
	primary *sandbox.Node
	relays  map[*sandbox.Node]*checked.Relay
	load    *checked.Load
}

// noticesSilence is for a test that waits until a silent node is given up. The
// timeout is long enough that a busy machine does not pass for a dead one.
var noticesSilence = block(`cluster "main"`, block("monitor", `timeout = "10s"`))

// startIncident verifies the load when the test ends.
func startIncident(t *testing.T, overrides ...string) *incident {
	t.Helper()
	cluster := ownCluster(t, sandbox.Options{Replicas: 2, Synchronous: true})
	in := &incident{primary: cluster.Nodes[0], relays: map[*sandbox.Node]*checked.Relay{}}
	lines := []string{block("monitor", `interval = "100ms"`)}
	for _, n := range cluster.Nodes {
		relay, err := checked.NewRelay(n.Address())
		testkit.Must(t, err)
		t.Cleanup(relay.Close)
		in.relays[n] = relay
		lines = append(lines, fmt.Sprintf("node %q { address = %q }", n.Name, relay.Address()))
	}
	base := block(`cluster "main"`, lines...) + database("pool_size = 6") + front(`queue_timeout = "80s"`) + block("admin", `users = ["app"]`)
	in.proxy = startOn(t, cluster, append([]string{base}, overrides...)...)
	testkit.Must(t, checked.Prepare(t.Context(), in.dsn("app")))
	var err error
	in.load, err = checked.Start(context.Background(), checked.Options{DSNs: []string{in.dsn("app")}, Clients: 16, Plain: 12, Seed: 1, Think: 40 * time.Millisecond})
	testkit.Must(t, err)
	t.Cleanup(func() {
		testkit.Must(t, in.load.Verify(context.Background(), in.primary.DSN(sandbox.AppUser, in.dbname)))
	})
	in.await(20, 5)
	return in
}

// await waits for so many more successful reads and writes.
func (in *incident) await(reads, writes int) {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(in.t.Context(), testkit.Patience)
	defer cancel()
	testkit.Must(in.t, in.load.Await(ctx, reads, writes))
}

// noticed fails if, since its last call, a client lost its connection, a read
// failed, or a write failed with another SQLSTATE than those allowed.
func (in *incident) noticed(allowed ...string) checked.Stats {
	in.t.Helper()
	testkit.Must(in.t, in.load.Settle(in.t.Context()))
	s := in.load.Lap()
	unexpected := slices.ContainsFunc(slices.Collect(maps.Keys(s.WriteErrors)), func(code string) bool { return !slices.Contains(allowed, code) })
	if unexpected || len(s.ReadErrors) > 0 || s.Disconnects > 0 {
		in.t.Fatalf("clients saw: %v", s)
	}
	return s
}

func label(n *sandbox.Node) string { return fmt.Sprintf("node=%q", n.Name) }

func (in *incident) turns(n *sandbox.Node) int {
	in.t.Helper()
	return in.metric("pgtandem_node_turns_total", label(n))
}

// awaitTraffic waits until the node takes another turn.
func (in *incident) awaitTraffic(n *sandbox.Node) {
	in.t.Helper()
	before := in.turns(n)
	testkit.Eventually(in.t, func() error { return testkit.Equal("traffic on "+n.Name, in.turns(n) > before, true) })
}

func (in *incident) awaitRole(n *sandbox.Node, role string) {
	in.t.Helper()
	in.awaitMetric(1, "pgtandem_node_role", label(n), fmt.Sprintf("role=%q", role))
}

// failOver promotes a replica in place of the primary.
func (in *incident) failOver() {
	in.t.Helper()
	promoted, err := in.cluster.Failover(in.t.Context(), in.primary)
	testkit.Must(in.t, err)
	in.primary = promoted
}
