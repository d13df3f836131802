package backend

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func granted(c *Claim) bool {
	select {
	case <-c.Granted:
		return true
	default:
		return false
	}
}

// filled returns a pool whose clients hold all of its node's connections.
func filled(t *testing.T, limit int) (*stepped, []*server) {
	p := newStepped(t, newNode(limit), Limits{Size: limit})
	var servers []*server
	for range limit {
		servers = append(servers, p.open(p.queue(0, false)))
	}
	return p, servers
}

func TestAClaimAtTheLimitClosesAnIdleConnection(t *testing.T) {
	p, servers := filled(t, 4)
	p.give(servers[0], 1, nil)
	p.give(servers[1], 2, nil)
	testkit.MustEqual(t, "granted", granted(p.node.Claim(false)), true)
	testkit.WantEqual(t, "the longest idle is live", servers[0].Live(), false)
	testkit.WantEqual(t, "the other is live", servers[1].Live(), true)
}

func TestAClaimGoesAheadOfAPoolsQueue(t *testing.T) {
	p, servers := filled(t, 4)
	first, second := p.queue(1, false), p.queue(2, false)
	claim := p.node.Claim(false)
	p.give(servers[0], 3, nil)
	p.Closed(servers[0])
	p.opening()
	p.give(servers[1], 3, first)
	p.node.Release(claim)
	p.node.Release(claim)
	p.opening(false)
	p.open(second)
}

func TestOnlyTheMarginExceedsTheLimit(t *testing.T) {
	p, servers := filled(t, 10)
	n := p.node
	testkit.MustEqual(t, "the first listener", granted(n.Claim(true)), true)
	listener := n.Claim(true)
	testkit.MustEqual(t, "the second listener", granted(listener), false)
	for range Margin - 1 {
		testkit.MustEqual(t, "a login", granted(n.Claim(false)), true)
	}
	late := n.Claim(false)
	for i, next := range []*Claim{listener, late} {
		testkit.MustEqual(t, "granted beyond the margin", granted(next), false)
		p.give(servers[i], 0, nil)
		p.Closed(servers[i])
		testkit.MustEqual(t, "granted in its turn", granted(next), true)
	}
}

func TestClaimsLeaveHalfOfTheLimitToThePools(t *testing.T) {
	n := newNode(4)
	for i := range 3 {
		testkit.MustEqual(t, "a listener", granted(n.Claim(true)), true)
		testkit.MustEqual(t, "crowded", n.Crowded(), i == 2)
	}
	testkit.MustEqual(t, "one listener too many", n.Claim(true), nil)
	for i := range 10 {
		testkit.MustEqual(t, "a login", granted(n.Claim(false)), i < Margin-1)
	}
	p := newStepped(t, n, Limits{Size: 4})
	for range 4 {
		p.queue(0, false)
	}
	p.opening(false, false)
}

func TestLoginsGoOnAfterTheLimitIsLowered(t *testing.T) {
	p, _ := filled(t, 10)
	p.node.SetLimit(2)
	testkit.MustEqual(t, "granted", granted(p.node.Claim(false)), true)
}
