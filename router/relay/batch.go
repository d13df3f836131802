package relay

import (
	"slices"
	"sync"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

const (
	// stallTime is how long a batch may take. It leaves time to run its reads
	// again within 50 ms.
	stallTime = 40 * time.Millisecond
	// stallGrace is how much longer the server gets for the read that it is stuck
	// on. On a saturated machine most stalls are not locks, and replacing the
	// connection each time causes more of them.
	stallGrace = 100 * time.Millisecond
	// batchBudget limits the expected time of a batch, far enough below stallTime
	// for a busy server.
	batchBudget = 10 * time.Millisecond

	maxBatchedRequest = 4 << 10
	quickAnswer       = 16 << 10 // a shape with a larger answer is not batched
	maxBatchedAnswer  = 64 << 10 // and this ends a batch
)

// batched owns a server while it runs a batch.
var batched = &Client{id: uniqueNumber.Add(1)}

// A batch is reads of different clients that were written to a server at once,
// which saves both sides most of their system calls and wake-ups.
//
// Each is a whole autocommit read that leaves nothing behind, so it can be run
// again. That settles everything unusual: a read whose answer has anything but
// rows in it is run again by itself, and so are all the unanswered ones when the
// batch stalls, overflows or loses its server. A rider that is cancelled or
// leaves lets its ticket lapse, and its answer is dropped.
type batch struct {
	mu      sync.Mutex // taken before a client's
	riders  []ticket
	next    int    // the first that has no answer yet
	answer  []byte // what has come of that one's, if not all
	scanned int    // of answer
	unusual bool
	stalled bool // only the read that was running is still wanted
	began   time.Duration
	timer   *time.Timer
}

// A seat is what decides which batch a queued request can join. None of it
// changes, so the pool can read it without the client's lock.
type seat struct {
	query    *classify.Query // nil if the request is not for a batch
	settings *session.Settings
	named    *statement
}

// loneRead returns the request's statement if it is a read that could be
// batched, once its shape has proved quick.
func (c *Client) loneRead() (s seat) {
	p := &c.req.plan
	if !p.pure || p.effects || p.sequences || c.listener != nil || c.req.size > maxBatchedRequest || c.env.Config().Router.MaxBatch < 2 ||
		c.group.rules().PoolMode == conf.PoolSession {
		return s
	}
	l, ok := c.lone()
	if !ok || l.query.Statements[0].Kind != classify.Other {
		return s
	}
	if st := l.bound; st != nil && (st == c.unnamed || st.bySQL || st.description == undescribed) {
		return s
	}
	return seat{l.query, c.settings, l.bound}
}

// takes reports whether s can run the request as it is.
func (s *server) takes(t seat) bool {
	if t.query == nil || !t.settings.Equal(s.settings) || !isQuick(&t.query.Usage) {
		return false
	}
	return t.named == nil || s.sharedFor(t) != nil
}

func (s *server) sharedFor(t seat) *sharedStatement {
	shared := s.prepared.shared[sharedKeyOf(t.named, t.settings, 0)]
	if shared == nil || shared.description != t.named.description {
		return nil
	}
	return shared
}

// runBatch starts a batch of first and those like it in the queue, and reports
// false if there are none. It never waits for more.
func (s *server) runBatch(first ticket) bool {
	if !s.takes(first.seat) || len(s.prepared.aliases) > 0 {
		return false
	}
	b := &s.batch
	b.mu.Lock()
	budget := batchBudget - time.Duration(first.query.Usage.Cost.Load())
	b.riders = s.pool.Gather(append(b.riders[:0], first), s.pool.env.Config().Router.MaxBatch, func(t ticket) bool {
		if budget <= 0 || !s.takes(t.seat) {
			return false
		}
		budget -= time.Duration(t.query.Usage.Cost.Load())
		return true
	})
	if len(b.riders) == 1 {
		b.riders = b.riders[:0]
		b.mu.Unlock()
		return false
	}
	var left []ticket
	if s.owner.CompareAndSwap(nil, batched) {
		left = s.board()
	} else {
		left, b.riders = b.riders, nil
	}
	empty := len(b.riders) == 0
	if empty {
		s.pool.EndBatch(0, false, pipeline.Now())
		s.owner.CompareAndSwap(batched, nil)
	}
	b.mu.Unlock()
	for _, t := range left {
		t.resume()
	}
	if empty {
		s.pass()
	}
	return true
}

// board sends the riders' requests, and returns those that have to be placed again.
func (s *server) board() (left []ticket) {
	b, now := &s.batch, pipeline.Now()
	aboard := b.riders[:0]
	for _, t := range b.riders {
		if !t.lock() {
			continue
		}
		if c := t.client; c.suits(s) {
			c.ride(s, now)
			aboard = append(aboard, t)
		} else {
			left = append(left, t)
		}
		t.client.mu.Unlock()
	}
	if b.riders, b.next, b.began, b.stalled = aboard, 0, now, false; len(aboard) == 0 {
		return left
	}
	s.prepared.unnamed, s.lastClient = nil, batched.id
	s.pool.env.Stats.batched(len(aboard))
	s.pool.node.turns.Add(len(aboard))
	s.flush()
	if b.timer == nil {
		b.timer = time.AfterFunc(stallTime, s.checkStall)
	} else {
		b.timer.Reset(stallTime)
	}
	return left
}

// ride queues the client's request on s.
func (c *Client) ride(s *server, now time.Duration) {
	c.wait = forBatch
	c.countAssignment(s, now)
	l, _ := c.lone()
	c.req.shape = l.query
	c.takeUnnamed(&l)
	request := c.in.unread()[:c.req.size]
	if l.bound != nil {
		shared := s.sharedFor(c.req.plan.read)
		c.group.tally.binds.Add(1)
		shared.usedIn = s.prepared.serial
		_, request = cut(request)
		s.out = appendBind(s.out, len(l.values), nil, shared.name, l.values)
	}
	s.out = append(s.out, request...)
}

// receiveBatch deals answers out to the riders.
func (s *server) receiveBatch(p []byte) (settled bool) {
	b := &s.batch
	b.mu.Lock()
	if s.owner.Load() != batched {
		b.mu.Unlock()
		return false
	}
	if len(b.answer) > 0 {
		p = append(b.answer, p...)
	}
	for b.next < len(b.riders) {
		size, whole := b.scan(p)
		if !whole {
			if size > maxBatchedAnswer || size < 0 {
				s.dissolve(true)
				return false
			}
			b.answer = append(b.answer[:0], p...)
			b.mu.Unlock()
			return false
		}
		b.riders[b.next].deliver(p[:size], b.unusual)
		p, b.next, b.scanned, b.unusual = p[size:], b.next+1, 0, false
	}
	if len(p) > 0 {
		s.dissolve(false)
		return false
	}
	learnCost(&b.riders[0].query.Usage, s.endBatch()/time.Duration(len(b.riders)))
	clear(b.riders)
	b.riders, b.answer = b.riders[:0], b.answer[:0]
	s.owner.Store(nil)
	b.mu.Unlock()
	s.lend()
	return true
}

// scan looks for the end of the answer that p starts with. Until that is whole,
// size is the least that it will be, or -1 if the server has broken down.
func (b *batch) scan(p []byte) (size int, whole bool) {
	for len(p)-b.scanned >= wire.HeaderSize {
		kind, end := p[b.scanned], b.scanned+wire.Size(p[b.scanned:])
		switch {
		case end < b.scanned+wire.HeaderSize:
			return -1, false
		case end > len(p) || end > maxBatchedAnswer:
			return end, false
		}
		switch b.scanned = end; kind {
		case wire.ReadyForQuery:
			if p[end-1] != wire.Idle {
				return -1, false
			}
			return end, true
		case wire.ParameterStatus: // code that we cannot see into has changed the session
			return -1, false
		case wire.ErrorResponse, wire.NotificationResponse:
			b.unusual = true
		}
	}
	return len(p), false
}

// deliver gives a rider its answer.
func (t ticket) deliver(answer []byte, unusual bool) {
	if !t.lock() {
		return
	}
	c := t.client
	if c.stopWaiting(); unusual {
		c.req.attempts.alone, c.req.started = true, 0
	} else {
		if len(answer) > quickAnswer {
			t.query.Usage.Penalty.Store(demotion)
		}
		c.in.skip(c.req.size)
		c.out.add(answer[:len(answer)-wire.HeaderSize-1])
		c.ready(wire.Idle)
	}
	c.unlock()
}

// endBatch gives up the batch's lane, and returns how long it has had it.
func (s *server) endBatch() time.Duration {
	b, now := &s.batch, pipeline.Now()
	if b.timer.Stop(); !b.stalled {
		s.pool.EndBatch(b.next, now-b.began > stallTime/2, now)
	}
	return now - b.began
}

// checkStall lets the riders behind a slow read run elsewhere.
func (s *server) checkStall() {
	b := &s.batch
	b.mu.Lock()
	if s.owner.Load() != batched || pipeline.Now()-b.began < stallTime {
		b.mu.Unlock()
		return
	}
	if !b.stalled {
		s.pool.env.Stats.stalls.Inc()
	}
	if stats := s.pool.Stats(); b.stalled || stats.Open-stats.Idle > s.pool.group.rules().PoolSize-2 {
		s.dissolve(true) // the riders may need its place in the pool
		return
	}
	s.endBatch()
	b.stalled = true
	b.timer.Reset(stallGrace)
	behind := slices.Clone(b.riders[b.next+1:])
	b.mu.Unlock()
	s.pool.rerun(behind)
}

func (p *pool) rerun(riders []ticket) {
	for _, t := range riders {
		t.deliver(nil, true)
	}
	p.wake()
}

// abandonBatch is for a server that has ended.
func (s *server) abandonBatch() {
	if s.batch.mu.Lock(); s.owner.Load() != batched {
		s.batch.mu.Unlock()
		return
	}
	s.dissolve(false)
}

// dissolve closes the server, unlocks the batch, and has each rider that is
// still waiting run by itself. With blame, the first one's shape is demoted.
func (s *server) dissolve(blame bool) {
	b := &s.batch
	left := b.riders[b.next:]
	b.riders, b.answer = nil, nil
	s.endBatch()
	s.drop()
	b.mu.Unlock()
	if blame && len(left) > 0 {
		left[0].query.Usage.Penalty.Store(demotion)
	}
	s.pool.rerun(left)
}
