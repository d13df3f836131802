package backend

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// A spare connection is opened when a brief request has waited sparePatience,
	// which a pool that is merely busy does not make it do.
	sparePatience = 50 * time.Millisecond
	spareIdleTime = 2 * time.Second
	// failurePause follows a failed attempt to open a connection.
	failurePause = 250 * time.Millisecond
)

// Limits are a pool's settings.
type Limits struct {
	Size        int
	IdleTimeout time.Duration // 0 means none
	MinSize     int           // so many connections have no IdleTimeout
	// Reserve connections are allowed beyond Size once a request has waited for ReserveAfter,
	// until none has done so for as long again.
	Reserve      int
	ReserveAfter time.Duration
	Caps         [2]Cap // of its database and of its user
}

// A Class says how a request queues.
type Class uint8

// The classes.
const (
	Ordinary Class = iota
	// Brief requests, which only prepare or describe, go first and can use one
	// spare connection: a client may block on one while its other connections
	// fill the pool with transactions that only it can end.
	Brief
	// Quick requests may turn out fit for a batch. While enough lanes are taken, they wait
	// for one of those, and leave other connections idle.
	Quick
	classes
)

// A Pool is the connections of one database and user on one node, and the
// requests that wait for them.
type Pool[S Server, W Waiter] struct {
	node  *Node[S, W]
	start func(spare bool)

	// Published by unlock.
	load         atomic.Int32
	quickWaiting atomic.Bool
	laneFree     atomic.Bool

	limits       Limits
	open         int // like the node's, without the spare
	opening      int
	yielded      []S
	idle         []idler[S] // longest idle first
	queues       [classes]queue[W]
	lanes        []lane[S]
	laneLimit    laneLimit
	pausedUntil  time.Duration // 0 when not paused
	reserveUntil time.Duration // 0 while the reserve is not allowed

	hasSpare  bool // also while it is being opened
	spare     idler[S]
	spareIdle bool
}

type idler[S Server] struct {
	server S
	since  time.Duration
}

// NewPool adds a pool to the node. start begins to open a connection, and must
// not block; Opened or Failed reports the outcome.
func (n *Node[S, W]) NewPool(limits Limits, start func(spare bool)) *Pool[S, W] {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &Pool[S, W]{node: n, limits: limits, start: start}
	n.pools = append(n.pools, p)
	return p
}

// SetLimits changes the limits. Connections beyond them close as they are returned.
func (p *Pool[S, W]) SetLimits(limits Limits) {
	p.lock()
	defer p.unlock()
	p.limits = limits
	for p.shrinkLocked(); p.makeRoomUnderCapsLocked(); {
	}
	p.node.balanceLocked()
}

func (p *Pool[S, W]) sizeLocked() int {
	if p.reserveUntil != 0 {
		return p.limits.Size + p.limits.Reserve
	}
	return p.limits.Size
}

// shrinkLocked closes the idle connections beyond the pool's size.
func (p *Pool[S, W]) shrinkLocked() {
	for p.shareLocked() > p.sizeLocked() && len(p.idle) > 0 {
		p.yieldIdleLocked()
	}
}

// Remove takes a pool that has no connections off its node.
func (p *Pool[S, W]) Remove() {
	p.lock()
	defer p.unlock()
	p.node.pools = slices.DeleteFunc(p.node.pools, func(other *Pool[S, W]) bool { return other == p })
}

func (p *Pool[S, W]) lock() { p.node.mu.Lock() }

func (p *Pool[S, W]) unlock() {
	p.publishLocked()
	p.node.mu.Unlock()
}

func (p *Pool[S, W]) publishLocked() {
	p.quickWaiting.Store(p.queues[Quick].len() > 0)
	p.laneFree.Store(p.laneFreeLocked())
	p.load.Store(int32(p.shareLocked() - p.opening - len(p.idle) + p.waitingLocked()))
}

func (p *Pool[S, W]) waitingLocked() int {
	return p.queues[Ordinary].len() + p.queues[Brief].len() + p.queues[Quick].len()
}

// Load returns the number of requests that are running or waiting.
func (p *Pool[S, W]) Load() int { return int(p.load.Load()) }

// Stats is a pool's state at one moment.
type Stats struct {
	Open    int // including those being opened or closed, and the spare
	Opening int
	Idle    int
	Waiting int
	Oldest  time.Duration // when the oldest waiter began, if Waiting is above 0
}

// Stats returns the pool's state.
func (p *Pool[S, W]) Stats() Stats {
	p.lock()
	defer p.unlock()
	s := Stats{Open: p.open, Opening: p.opening, Idle: len(p.idle), Oldest: p.oldestLocked()}
	s.Waiting = p.waitingLocked()
	if p.hasSpare {
		s.Open++
	}
	return s
}

// Perfect is the fit of a server that needs no preparation.
const Perfect = math.MaxInt

// Borrow returns the idle server that fits w best, or else queues w. Of equal
// fits it takes the one used last, so that few connections stay active.
func (p *Pool[S, W]) Borrow(w W, class Class, fit func(S) int) (s S, ok bool) {
	p.lock()
	defer p.unlock()
	if class == Quick && !p.laneFreeLocked() {
		p.queues[Quick].push(w)
		return s, false
	}
	best, bestFit := -1, -1
	for i := len(p.idle) - 1; i >= 0 && bestFit != Perfect; i-- {
		if f := fit(p.idle[i].server); f > bestFit {
			best, bestFit = i, f
		}
	}
	switch {
	case best >= 0:
		s = p.idle[best].server
		if p.idle = slices.Delete(p.idle, best, best+1); class == Quick {
			p.beginLaneLocked(s, w, w.Since())
		}
		return s, true
	case class == Brief && p.spareIdle:
		p.spareIdle = false
		return p.spare.server, true
	}
	p.queues[class].push(w)
	if p.needsLocked() > 0 {
		p.node.balanceLocked()
	}
	return s, false
}

// Return gives back a server that is fit for anyone. If it returns a waiter,
// the server is lent to that one; should it have given up since, Return again.
func (p *Pool[S, W]) Return(s S, now time.Duration) (w W, ok bool) {
	p.lock()
	defer p.unlock()
	if p.endLaneLocked(s, now); !s.Live() {
		return w, false
	}
	if wanted := p.node.spareWanted; s == p.spare.server && wanted != 0 {
		if first, ok := p.queues[Brief].first(); !ok || wanted < first.Since() {
			s.Retire()
			return w, false
		}
	}
	if w, ok = p.queues[Brief].pop(); ok {
		return w, true
	}
	if s == p.spare.server {
		p.spare.since, p.spareIdle = now, true
		return w, false
	}
	if n := p.node; p.shareLocked() > p.sizeLocked() || n.excessLocked() || n.owesLocked(p) || p.owesUnderCapsLocked() {
		p.yieldLocked(s)
		return w, false
	}
	if quick, ok := p.queues[Quick].first(); ok && p.laneFreeLocked() {
		if ordinary, ok := p.queues[Ordinary].first(); !ok || quick.Since() < ordinary.Since() {
			p.queues[Quick].drop()
			p.beginLaneLocked(s, quick, now)
			return quick, true
		}
	}
	if w, ok = p.queues[Ordinary].pop(); ok {
		return w, true
	}
	p.idle = append(p.idle, idler[S]{s, now})
	if p.node.starved || p.cappedLocked() {
		p.node.balanceLocked()
	}
	return w, false
}

// Grow opens a connection that nobody waits for yet, unless the pool has size of them or a limit forbids it.
func (p *Pool[S, W]) Grow(size int) (opens bool) {
	p.lock()
	defer p.unlock()
	if opens = p.open < min(size, p.limits.Size) && p.pausedUntil == 0 && p.node.open < p.node.roomLocked() && p.withinCapsLocked(1) > 0; opens {
		p.openLocked(false)
	}
	return opens
}

// Opened reports a new connection, which the caller then passes to Return.
func (p *Pool[S, W]) Opened(s S, spare bool) {
	p.lock()
	defer p.unlock()
	if spare {
		p.spare.server = s
	} else {
		p.opening--
	}
}

// Failed reports that a connection could not be opened. The pool tries again
// after a pause. Failed returns whether the pool has no connection at all.
func (p *Pool[S, W]) Failed(spare bool, now time.Duration) (empty bool) {
	p.lock()
	defer p.unlock()
	if spare {
		p.hasSpare = false
		p.node.spares--
	} else {
		p.opening--
		p.open--
	}
	p.node.open--
	p.pausedUntil = now + failurePause
	p.node.balanceLocked()
	return p.open == 0
}

// Closed reports that a server has ended, whether idle, lent or retired.
func (p *Pool[S, W]) Closed(s S) {
	p.lock()
	defer p.unlock()
	if s == p.spare.server {
		p.spare, p.hasSpare, p.spareIdle = idler[S]{}, false, false
		p.node.spares--
	} else {
		p.open--
		p.idle = slices.DeleteFunc(p.idle, func(i idler[S]) bool { return i.server == s })
	}
	p.dropLaneLocked(s)
	if i := slices.Index(p.yielded, s); i >= 0 {
		p.yielded = slices.Delete(p.yielded, i, i+1)
		p.node.yielding--
	}
	p.node.open--
	p.node.balanceLocked()
}

// Evict empties the queue and returns who was in it.
func (p *Pool[S, W]) Evict() []W {
	p.lock()
	defer p.unlock()
	return slices.Concat(p.queues[Brief].drain(), p.queues[Ordinary].drain(), p.queues[Quick].drain())
}

// RetireIdle closes every idle connection.
func (p *Pool[S, W]) RetireIdle() {
	p.lock()
	defer p.unlock()
	p.retireIdleLocked(math.MaxInt64, math.MaxInt64)
}

func (p *Pool[S, W]) retireIdleLocked(before, spareBefore time.Duration) {
	for len(p.idle) > 0 && p.idle[0].since < before {
		p.yieldIdleLocked()
	}
	if p.spareIdle && p.spare.since < spareBefore {
		p.spareIdle = false
		p.spare.server.Retire()
	}
}

func (p *Pool[S, W]) sweepLocked(now time.Duration) {
	for l := &p.limits; l.IdleTimeout > 0 && len(p.idle) > 0 && p.idle[0].since < now-l.IdleTimeout && p.shareLocked() > l.MinSize; {
		p.yieldIdleLocked()
	}
	p.retireIdleLocked(math.MinInt64, now-spareIdleTime)
	for class := range p.queues {
		p.queues[class].purge()
	}
	if l := &p.limits; l.Reserve > 0 && p.oldestLocked() <= now-l.ReserveAfter {
		p.reserveUntil = now + l.ReserveAfter
	} else if p.reserveUntil != 0 && now >= p.reserveUntil {
		p.reserveUntil = 0
		p.shrinkLocked()
	}
	if now >= p.pausedUntil {
		p.pausedUntil = 0
	}
	w, ok := p.queues[Brief].first()
	switch n := p.node; {
	case !ok || now-w.Since() < sparePatience || p.hasSpare || p.opening > 0 || p.pausedUntil != 0 || p.withinCapsLocked(1) == 0:
	case n.open <= n.roomLocked():
		p.openLocked(true)
	case n.spareWanted == 0 || w.Since() < n.spareWanted:
		n.spareWanted = max(w.Since(), 1)
	}
	p.publishLocked()
}

// shareLocked is how many connections the pool has and keeps.
func (p *Pool[S, W]) shareLocked() int { return p.open - len(p.yielded) }

// wantsLocked is how many more connections the pool would open now.
func (p *Pool[S, W]) wantsLocked() int { return p.withinCapsLocked(p.needsLocked()) }

// needsLocked is wantsLocked without regard to the caps.
func (p *Pool[S, W]) needsLocked() int {
	if p.pausedUntil != 0 {
		return 0
	}
	waiting := p.waitingLocked() - max(0, p.queues[Quick].len()-p.freeLanesLocked())
	return max(0, min(p.sizeLocked()-p.open, waiting-p.opening-len(p.idle)))
}

func (p *Pool[S, W]) oldestLocked() time.Duration {
	oldest := time.Duration(math.MaxInt64)
	for class := range p.queues {
		if w, ok := p.queues[class].first(); ok {
			oldest = min(oldest, w.Since())
		}
	}
	return oldest
}

func (p *Pool[S, W]) openLocked(spare bool) {
	if spare {
		p.hasSpare = true
		p.node.spares++
	} else {
		p.open++
		p.opening++
	}
	p.node.open++
	p.start(spare)
}

func (p *Pool[S, W]) yieldLocked(s S) {
	p.yielded = append(p.yielded, s)
	p.node.yielding++
	s.Retire()
}

// yieldIdleLocked closes the connection that has been idle longest. There must be one.
func (p *Pool[S, W]) yieldIdleLocked() {
	s := p.idle[0].server
	p.idle = slices.Delete(p.idle, 0, 1)
	p.yieldLocked(s)
}

// idleLongerLocked reports whether p has a connection that has been idle longer than any of other, which may be nil.
func (p *Pool[S, W]) idleLongerLocked(other *Pool[S, W]) bool {
	return len(p.idle) > 0 && (other == nil || p.idle[0].since < other.idle[0].since)
}

// needierLocked reports whether p should get a connection before other, which may be nil.
func (p *Pool[S, W]) needierLocked(other *Pool[S, W]) bool {
	return other == nil || p.shareLocked() < other.shareLocked() || p.shareLocked() == other.shareLocked() && p.oldestLocked() < other.oldestLocked()
}

// owesLocked reports whether p should give up a connection that its own clients are waiting for, to
// needy, which may be nil. Pools end up with equal shares. When there are more pools than
// connections, they take turns by age of request.
func (p *Pool[S, W]) owesLocked(needy *Pool[S, W]) bool {
	return needy != nil && needy != p &&
		(needy.shareLocked()+1 < p.shareLocked() || needy.shareLocked() == 0 && needy.oldestLocked() < p.oldestLocked())
}
