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

func TestClientsSpreadOverTheReplicasAndKeepTheirs(t *testing.T) {
	t.Parallel()
	const clients = 40
	for name, test := range map[string]struct {
		override string
		shares   map[string]int
	}{
		"evenly":           {"", map[string]int{"b": 20, "c": 20}},
		"by weight":        {node("b", "weight = 3"), map[string]int{"b": 30, "c": 10}},
		"weight 0":         {node("b", "weight = 0"), map[string]int{"c": clients}},
		"no weight at all": {block(`cluster "main"`, `node "b" { weight = 0 }`, `node "c" { weight = 0 }`), map[string]int{"a": clients}},
		"route primary":    {database(`route = "primary"`), map[string]int{"a": clients}},
		"a user's route":   {`user "app" { route = "primary" }`, map[string]int{"a": clients}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, test.override, database(`consistency = "eventual"`), block(`cluster "main"`, `max_lag = "0"`))
			for name := range test.shares { // the catalog and the replicas take a moment to be known
				testkit.Eventually(t, func() error {
					c := p.connect()
					defer c.close()
					return testkit.Equal("node", p.nodeAt(c.value(whichNode)), name)
				})
			}
			got := map[string]int{}
			for range clients {
				c := p.connect()
				first := c.value(whichNode)
				for range 5 {
					testkit.MustEqual(t, "the client's node", c.value(whichNode), first)
				}
				got[p.nodeAt(first)]++
			}
			for name, n := range got {
				if want := test.shares[name]; want == 0 || n < want-3 || n > want+3 {
					t.Errorf("got %v, want about %v", got, test.shares)
				}
			}
			c := p.connect()
			testkit.MustEqual(t, "node of a write", p.nodeAt(c.value("CREATE TABLE t (); "+whichNode)), "a")
		})
	}
}
