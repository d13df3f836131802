package relay

import (
	"slices"

	"pgtandem/router/classify"
)

// A read is diverted when it goes to the primary only for want of a fresh replica.
// If it has to queue there, it joins a replica's queue too as soon as one can serve
// it. Its one ticket stands in both, so the first server to come ends both waits.

// diverts reports whether reason leaves a request free to run on a fresh replica.
func diverts(reason classify.Reason) bool {
	return reason == classify.Stale || reason == classify.NoReplica
}

// noteDiverted has the next sweeps look for a replica for the holder of t.
func (cl *Cluster) noteDiverted(t ticket) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.diverted = append(cl.diverted, t)
}

// sweepDiverted looks for replicas for the diverted reads. Most leave the primary's
// queue before a sweep sees them, and so cost the monitor nothing.
func (cl *Cluster) sweepDiverted() {
	cl.mu.Lock()
	cl.diverted = slices.DeleteFunc(cl.diverted, func(t ticket) bool { return !t.Live() })
	diverted := slices.Clone(cl.diverted)
	cl.mu.Unlock()
	for _, t := range diverted {
		if t.lock() {
			if t.client.tryReplica() == classify.Stale {
				cl.AwaitFresh(t.client.req.need, divertedRead{t.client}, t.waitID)
			}
			t.client.advanceAndUnlock()
		}
	}
}

// A divertedRead is a client as it waits for a replica from the primary's queue.
type divertedRead struct{ client *Client }

// Wake implements topology.Waiter.
func (d divertedRead) Wake(waitID uint64) {
	if (ticket{client: d.client, waitID: waitID}).lock() {
		d.client.tryReplica()
		d.client.advanceAndUnlock()
	}
}

// tryReplica asks a replica's pool for a server, without leaving the primary's
// queue. It returns Read if that is done, and otherwise why it cannot be.
func (c *Client) tryReplica() classify.Reason {
	defer c.contain()
	if c.req.pool.node.Node != c.group.Cluster.Primary() || c.group.Paused.Load() {
		return classify.Read // it has asked already, or is about to be placed again
	}
	replica, reason := c.pickReplica()
	if replica == nil {
		return reason
	}
	c.wait = notWaiting // and the ticket stays live
	c.borrow(replica, c.req.reason)
	if c.wait == notWaiting {
		c.stopWaiting()
	}
	return classify.Read
}
