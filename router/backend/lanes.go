package backend

import (
	"slices"
	"time"
)

// This file keeps quick requests to a few connections, so that they meet in batches.

// A lane is a server that runs quick requests.
type lane[S Server] struct {
	server S
	began  time.Duration
	reads  int
	waited time.Duration // by all of them together, before it began
}

// laneFreeLocked reports whether quick requests may have another connection.
func (p *Pool[S, W]) laneFreeLocked() bool { return p.freeLanesLocked() > 0 }

func (p *Pool[S, W]) freeLanesLocked() int { return max(0, p.laneLimit.get()-len(p.lanes)) }

func (p *Pool[S, W]) beginLaneLocked(s S, w W, now time.Duration) {
	p.lanes = append(p.lanes, lane[S]{s, now, 1, now - w.Since()})
}

func (p *Pool[S, W]) findLaneLocked(s S) int {
	return slices.IndexFunc(p.lanes, func(l lane[S]) bool { return l.server == s })
}

func (p *Pool[S, W]) endLaneLocked(s S, now time.Duration) {
	if i := p.findLaneLocked(s); i >= 0 {
		l := p.lanes[i]
		p.lanes = slices.Delete(p.lanes, i, i+1)
		p.laneLimit.count(l.reads, l.waited+time.Duration(l.reads)*(now-l.began), p.limits.Size, now)
	}
}

// Gather adds quick waiters that accept agrees to, from near the head of the queue, to a
// batch that has the one that Return has given s to, up to size in all.
func (p *Pool[S, W]) Gather(s S, batch []W, size int, accept func(W) bool) []W {
	p.lock()
	defer p.unlock()
	i := p.findLaneLocked(s)
	if i < 0 {
		return batch
	}
	batch = p.queues[Quick].take(batch, size, accept)
	l := &p.lanes[i]
	for _, w := range batch[1:] {
		l.reads, l.waited = l.reads+1, l.waited+l.began-w.Since()
	}
	return batch
}

// EndSlowBatch frees the lane of a batch that has taken worryingly long, and has fewer run at once.
func (p *Pool[S, W]) EndSlowBatch(s S, now time.Duration) {
	p.lock()
	defer p.unlock()
	p.laneLimit.lower()
	p.endLaneLocked(s, now)
}

// LanesTaken reports whether quick requests wait for a lane. For as long as they do, call
// FreeLanes every few milliseconds.
func (p *Pool[S, W]) LanesTaken() bool { return p.quickWaiting.Load() && !p.laneFree.Load() }

// FreeLanes frees those whose single request has run since before a time, and so was not
// quick after all.
func (p *Pool[S, W]) FreeLanes(before time.Duration) {
	p.lock()
	defer p.unlock()
	p.lanes = slices.DeleteFunc(p.lanes, func(l lane[S]) bool { return l.reads == 1 && l.began < before })
}

// SetRoundTrip tells the node's pools how long an empty request takes.
func (n *Node[S, W]) SetRoundTrip(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pools {
		p.laneLimit.roundTrip = d
		p.publishLocked()
	}
}

// Wake takes an idle server that quick waiters may now have, for the caller to pass to
// Return. Call it after each Return that gives a waiter, and whenever a lane ends otherwise.
func (p *Pool[S, W]) Wake() (s S, ok bool) {
	if !p.quickWaiting.Load() || !p.laneFree.Load() {
		return s, false
	}
	p.lock()
	defer p.unlock()
	if _, waiting := p.queues[Quick].first(); !waiting || !p.laneFreeLocked() {
		return s, false
	}
	if len(p.idle) == 0 {
		p.node.balanceLocked()
		return s, false
	}
	s = p.idle[len(p.idle)-1].server
	p.idle = slices.Delete(p.idle, len(p.idle)-1, len(p.idle))
	return s, true
}

// PutBack undoes a Borrow of class Quick that gave s, and queues w. The
// caller then passes s to Return.
func (p *Pool[S, W]) PutBack(s S, w W) {
	p.lock()
	defer p.unlock()
	p.dropLaneLocked(s)
	p.queues[Quick].push(w)
}

func (p *Pool[S, W]) dropLaneLocked(s S) {
	p.lanes = slices.DeleteFunc(p.lanes, func(l lane[S]) bool { return l.server == s })
}
