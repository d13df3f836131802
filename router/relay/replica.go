package relay

import (
	"math/rand/v2"
	"slices"

	"pgtandem/conf"
	"pgtandem/router/classify"
	"pgtandem/router/login"
	"pgtandem/router/topology"
)

// This file chooses among the replicas.

// nextShare spreads a group's clients evenly over the range of a uint16, however few they
// are, by steps of the golden ratio.
func nextShare(n uint32) uint16 { return uint16(n * 40503 & 0xffff) }

// application returns the block that the client's present application_name matches, or nil.
func (c *Client) application() *conf.Application {
	config := c.env.Config()
	if config.Applications == nil {
		return nil
	}
	name := c.ex.session.Parameter("application_name")
	if config.Front.AddClientHost {
		name = login.WithoutHost(name)
	}
	return config.Application(name)
}

// replicaNodes are the names of the replicas that a client may use. nil means those that have a weight.
type replicaNodes []string

func (c *Client) replicaNodes() replicaNodes {
	if app := c.application(); app != nil && app.ReplicaNodes != nil {
		return app.ReplicaNodes
	}
	rules := c.group.rules()
	if rules.ServerUser != "" { // whose clients have rules of their own
		if u := c.env.Config().Users[c.front.User]; u != nil && u.ReplicaNodes != nil {
			return u.ReplicaNodes
		}
	}
	return rules.ReplicaNodes
}

// share returns the weight of n among them, whatever its health. A node that is named needs no weight of its own.
func (names replicaNodes) share(n *node) int {
	switch config := n.Config(); {
	case n.Drained.Load():
	case names == nil:
		return config.Weight
	case slices.Contains(names, config.Name):
		return max(1, config.Weight)
	}
	return 0
}

// weight is share for a replica that is fit for reads, and 0 for any other node.
func (names replicaNodes) weight(n *node) int {
	if !n.State().Readable {
		return 0
	}
	return names.share(n)
}

func (c *Client) hasReplica() bool {
	nodes := c.replicaNodes()
	return slices.ContainsFunc(c.group.pools(), func(p *pool) bool { return nodes.weight(p.node) > 0 })
}

// home returns the replica that the client's share falls to by weight, or nil. Staying with
// one keeps a row that it has seen from vanishing again.
func (c *Client) home(nodes replicaNodes) *pool {
	total := 0
	for _, p := range c.group.pools() {
		total += nodes.weight(p.node)
	}
	place := total * int(c.share) >> 16
	for _, p := range c.group.pools() {
		if place -= nodes.weight(p.node); place < 0 {
			return p
		}
	}
	return nil
}

func (c *Client) mayRead(p *pool, nodes replicaNodes) bool {
	return nodes.weight(p.node) > 0 && p.node != c.req.attempts.avoid && !p.failedLately()
}

// keepOrder raises what a replica must have replayed, for a request that is about to choose one.
func (c *Client) keepOrder() {
	cl, p := c.group.Cluster, &c.req.plan
	if p.EachRead || p.ChangesSettings { // which could not be run again as unproved, and may name a new role
		c.req.need = max(c.req.need, topology.Mark(cl.lastDDL.Load()))
	}
	if last := c.turn.replica; last != nil && !c.mayRead(last, c.replicaNodes()) {
		c.turn.replica, c.turn.seen = nil, cl.AllWrites()
		c.req.need = max(c.req.need, c.turn.seen)
	}
}

// pickReplica takes the replica of the transaction's last read, or else the client's home if that has a
// connection to spare. Otherwise it chooses by weight among those that have one, and by load for its
// weight when all are busy. If there is none, it says why.
func (c *Client) pickReplica() (*pool, classify.Reason) {
	size, nodes := c.group.rules().PoolSize, c.replicaNodes()
	if p := c.home(nodes); c.turn.replica == nil && p != nil && c.mayRead(p, nodes) && p.node.Fresh(c.req.need) && p.Load() < size {
		return p, classify.Read
	}
	var free, busy *pool
	var freeWeight, busyLoad int
	reason := classify.NoReplica
	for _, p := range c.group.pools() {
		if !c.mayRead(p, nodes) || c.turn.replica != nil && p != c.turn.replica {
			continue
		}
		if !p.node.Fresh(c.req.need) {
			reason = classify.Stale
			continue
		}
		weight := max(p.node.Config().Weight, 1)
		if load := p.Load(); load < size {
			if freeWeight += weight; rand.IntN(freeWeight) < weight {
				free = p
			}
		} else if busy == nil || load*max(busy.node.Config().Weight, 1) < busyLoad*weight {
			busy, busyLoad = p, load
		}
	}
	if free != nil {
		return free, classify.Read
	}
	return busy, reason
}
