package relay

import (
	"math/rand/v2"

	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// This file chooses among the replicas.

// nextShare spreads a group's clients evenly over the range of a uint16, however few they
// are, by steps of the golden ratio.
func nextShare(n uint32) uint16 { return uint16(n * 40503 & 0xffff) }

// home returns the replica that the client's share falls to by weight, or nil. Staying with
// one keeps a row that it has seen from vanishing again.
func (c *Client) home() *pool {
	total := 0
	for _, p := range c.group.pools() {
		if p.node.TakesReads() {
			total += p.node.Config().Weight
		}
	}
	place := total * int(c.share) >> 16
	for _, p := range c.group.pools() {
		if !p.node.TakesReads() {
			continue
		}
		if place -= p.node.Config().Weight; place < 0 {
			return p
		}
	}
	return nil
}

func (c *Client) mayRead(p *pool) bool {
	return p.node.TakesReads() && p.node != c.req.attempts.avoid && !p.failedLately()
}

// keepOrder raises what a replica must have replayed, for a request that is about to choose one.
func (c *Client) keepOrder() {
	cl, p := c.group.Cluster, &c.req.plan
	if p.EachRead || p.ChangesSettings { // which could not be run again as unproved, and may name a new role
		c.req.need = max(c.req.need, topology.Mark(cl.lastDDL.Load()))
	}
	if last := c.turn.replica; last != nil && !c.mayRead(last) {
		c.turn.replica, c.turn.seen = nil, cl.AllWrites()
		c.req.need = max(c.req.need, c.turn.seen)
	}
}

// pickReplica takes the replica of the transaction's last read, or else the client's home if that has a
// connection to spare. Otherwise it chooses by weight among those that have one, and by load for its
// weight when all are busy. If there is none, it says why.
func (c *Client) pickReplica() (*pool, classify.Reason) {
	size := c.group.rules().PoolSize
	if p := c.home(); c.turn.replica == nil && p != nil && c.mayRead(p) && p.node.Fresh(c.req.need) && p.Load() < size {
		return p, classify.Read
	}
	var free, busy *pool
	var freeWeight, busyLoad int
	reason := classify.NoReplica
	for _, p := range c.group.pools() {
		if !c.mayRead(p) || c.turn.replica != nil && p != c.turn.replica {
			continue
		}
		if !p.node.Fresh(c.req.need) {
			reason = classify.Stale
			continue
		}
		weight := max(p.node.Config().Weight, 1) // a reload may just have made it 0
		if load := p.Load(); load < size {
			if freeWeight += weight; rand.IntN(freeWeight) < weight {
				free = p
			}
		} else if busy == nil || load*busy.node.Config().Weight < busyLoad*weight {
			busy, busyLoad = p, load
		}
	}
	if free != nil {
		return free, classify.Read
	}
	return busy, reason
}
