package e2e

import (
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestPgbench(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 3"), block(`cluster "main"`, `max_lag = "0"`))
	dsn := p.dsn("app")
	tool(t, "pgbench", "-i", "-q", dsn)
	p.catchUp()
	p.reachReplica(p.connect(), whichNode+" FROM pgbench_accounts LIMIT 1")
	for _, mode := range []string{"simple", "extended", "prepared"} {
		before := p.metric("pgtandem_routes_total", `target="replica"`)
		out := tool(t, "pgbench", "-n", "-S", "-M", mode, "-c", "20", "-t", "50", dsn)
		if !strings.Contains(out, "processed: 1000/1000") {
			t.Error(out)
		}
		if p.metric("pgtandem_routes_total", `target="replica"`) == before {
			t.Errorf("%s: no read went to a replica", mode)
		}
	}
	// Its one thread blocks on each Parse while other clients are in transactions.
	if out := tool(t, "pgbench", "-n", "-M", "prepared", "-c", "60", "-t", "5", dsn); !strings.Contains(out, "processed: 300/300") {
		t.Error(out)
	}
	testkit.MustEqual(t, "history and balances", p.connect().value(`SELECT count(*),
		sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts), sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers),
		sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches) FROM pgbench_history`), "300|t|t|t")

}
