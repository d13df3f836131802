package relay

import (
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/backend"
	"pgtandem/router/classify"
)

// This file has reads wait for one of a few busy connections while others are idle, since
// a server does more in batches than with a process for each read.

const (
	// cheapRead is the most that a read may cost and still wait for a lane. A batch saves a
	// costlier read little, and a core of its own is worth more.
	cheapRead = 400 * time.Microsecond
	// dearRead is the cost at which a shape that was cheap stops waiting for lanes. It is higher,
	// since any read seems to cost more on a busy server, and that is just when batches help.
	dearRead = 4 * cheapRead
	// lanePatience is how long a single read may keep its lane. The timer has the same period, so
	// the lane is free after at most twice as long.
	lanePatience = 5 * time.Millisecond
)

// classOf says how a read that could join a batch queues.
func (p *pool) classOf(q *classify.Query) backend.Class {
	u, cost := &q.Usage, costOf(q)-p.node.RoundTrip()
	was := u.Cheap.Load()
	cheap := isQuick(u) && (cost <= cheapRead || was && cost <= dearRead)
	if cheap != was {
		u.Cheap.Store(cheap)
	}
	if cheap || p.Load() >= p.size() {
		return backend.Quick
	}
	return backend.Ordinary
}

// wakeIdle puts idle servers to work on reads that were waiting for a lane. No client or
// batch may be locked.
func (p *pool) wakeIdle() {
	for s, ok := p.Wake(); ok; s, ok = p.Wake() {
		s.lendToNext()
	}
	p.watchLanes()
}

// watchLanes makes sure that checkLanes runs soon, if reads wait for a lane.
func (p *pool) watchLanes() {
	if p.LanesTaken() && !p.laneTimerSet.Load() && !p.laneTimerSet.Swap(true) {
		p.laneTimer.Reset(lanePatience)
	}
}

func (p *pool) checkLanes() {
	p.laneTimerSet.Store(false)
	p.FreeLanes(pipeline.Now() - lanePatience - p.node.RoundTrip())
	p.wakeIdle()
}
