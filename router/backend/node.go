// Package backend keeps account of server connections: which pool may open one,
// and who gets it next. It does no I/O, and calls back only to start opening or
// closing a connection. Times are readings of one monotonic clock.
package backend

import (
	"math"
	"sync"
	"time"
)

// A Server is an open connection.
type Server interface {
	comparable
	// Retire starts closing the connection, which Pool.Closed reports later. It
	// is called with the node locked, and must not block.
	Retire()
	// Live is false once the connection is closing.
	Live() bool
}

// A Waiter is a place in a queue.
type Waiter interface {
	// Live reports whether the waiter still wants a server. One that gives up
	// need not tell the pool.
	Live() bool
	// Since returns when it began to wait.
	Since() time.Duration
}

// A Node shares one PostgreSQL server's connection limit among its pools and its
// claims. One spare connection may exceed the limit, and so may Margin claims.
type Node[S Server, W Waiter] struct {
	mu       sync.Mutex // also guards the pools
	limit    int
	open     int // in the pools, including those being opened or closed
	spares   int // among those
	yielding int // being closed to make room for others
	claims   claims
	starved  bool
	// spareWanted is when the oldest brief request that cannot have a spare began
	// to wait, or 0.
	spareWanted time.Duration
	pools       []*Pool[S, W]
}

// NewNode returns a node that allows limit connections.
func NewNode[S Server, W Waiter](limit int) *Node[S, W] { return &Node[S, W]{limit: limit} }

// SetLimit changes the limit. Connections beyond it close as they are returned.
func (n *Node[S, W]) SetLimit(limit int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.limit = limit
	n.balanceLocked()
}

// Sweep does what depends on time: it closes idle connections, opens spare ones
// and ends pauses after failed attempts.
func (n *Node[S, W]) Sweep(now time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.spareWanted = 0
	for _, p := range n.pools {
		p.sweepLocked(now)
	}
	for _, p := range n.pools {
		if n.spareWanted != 0 {
			p.retireIdleLocked(math.MinInt64, math.MaxInt64)
		}
	}
	n.balanceLocked()
}

// excessLocked reports whether the pools keep more connections than they have room for.
func (n *Node[S, W]) excessLocked() bool {
	return n.open-n.yielding-min(n.spares, 1) > n.roomLocked()
}

// balanceLocked grants claims, and then opens connections for the pools that want
// them, the neediest first. At the limit it closes idle ones to make room.
func (n *Node[S, W]) balanceLocked() {
	for n.excessLocked() && n.yieldIdleLocked() {
	}
	for _, p := range n.pools {
		for p.needsLocked() > 0 && p.makeRoomUnderCapsLocked() {
		}
	}
	n.grantLocked()
	for n.open < n.roomLocked() {
		p := n.neediestLocked()
		if p == nil {
			n.starved = false
			return
		}
		p.openLocked(false)
	}
	wanted := 0
	for _, p := range n.pools {
		wanted += p.wantsLocked()
	}
	n.starved = wanted > 0
	for n.yielding < wanted && n.yieldIdleLocked() {
	}
}

func (n *Node[S, W]) neediestLocked() (best *Pool[S, W]) {
	for _, p := range n.pools {
		if p.wantsLocked() > 0 && p.needierLocked(best) {
			best = p
		}
	}
	return best
}

// yieldIdleLocked closes the connection that has been idle longest, if any is.
func (n *Node[S, W]) yieldIdleLocked() bool {
	var from *Pool[S, W]
	for _, p := range n.pools {
		if p.idleLongerLocked(from) {
			from = p
		}
	}
	if from != nil {
		from.yieldIdleLocked()
	}
	return from != nil
}

// owesLocked reports whether p should give up a connection, so that another pool gets its share of the limit.
func (n *Node[S, W]) owesLocked(p *Pool[S, W]) bool {
	return n.starved && n.yielding == 0 && p.owesLocked(n.neediestLocked())
}
