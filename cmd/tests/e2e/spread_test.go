package e2e

import (
	"strconv"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

const whichNode = "SELECT inet_server_port()"

// nodeAt returns the name of the node that answers whichNode with port.
func (p *proxy) nodeAt(port string) string {
	for _, n := range p.cluster.Nodes {
		if strconv.Itoa(n.Port) == port {
			return n.Name
		}
	}
	return "unknown port " + port
}

func TestReadsSpread(t *testing.T) {
	t.Parallel()
	const reads = 400
	for name, test := range map[string]struct {
		override string
		shares   map[string]int
	}{
		"evenly":           {"", map[string]int{"b": 200, "c": 200}},
		"by weight":        {node("b", "weight = 3"), map[string]int{"b": 300, "c": 100}},
		"weight 0":         {node("b", "weight = 0"), map[string]int{"c": reads}},
		"no weight at all": {block(`cluster "main"`, `node "b" { weight = 0 }`, `node "c" { weight = 0 }`), map[string]int{"a": reads}},
		"route primary":    {database(`route = "primary"`), map[string]int{"a": reads}},
		"a user's route":   {`user "app" { route = "primary" }`, map[string]int{"a": reads}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, test.override, database(`consistency = "eventual"`), block(`cluster "main"`, `max_lag = "0"`))
			c := p.connect()
			for name := range test.shares { // the catalog and the replicas take a moment to be known
				testkit.Eventually(t, func() error { return testkit.Equal("node", p.nodeAt(c.value(whichNode)), name) })
			}
			got := map[string]int{}
			for range reads {
				got[p.nodeAt(c.value(whichNode))]++
			}
			for name, n := range got {
				// 70 is seven standard deviations of a random choice.
				if want := test.shares[name]; want == 0 || n < want-70 || n > want+70 {
					t.Errorf("got %v, want about %v", got, test.shares)
				}
			}
			testkit.MustEqual(t, "node of a write", p.nodeAt(c.value("CREATE TABLE t (); "+whichNode)), "a")
		})
	}
}
