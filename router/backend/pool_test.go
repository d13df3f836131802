package backend

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

type server struct {
	spare    bool
	retired  atomic.Bool
	holder   atomic.Pointer[waiter]
	onRetire func()
}

func (s *server) Live() bool { return !s.retired.Load() }

func (s *server) Retire() {
	if !s.retired.Swap(true) && s.onRetire != nil {
		s.onRetire()
	}
}

type waiter struct {
	since   time.Duration
	settled atomic.Bool // served, or given up
	granted chan *server
}

func (w *waiter) Live() bool           { return !w.settled.Load() }
func (w *waiter) Since() time.Duration { return w.since }

func anyFits(*server) int { return 0 }

// A stepped pool opens connections only when its test says so.
type stepped struct {
	*Pool[*server, *waiter]
	t       *testing.T
	started []bool // whether each attempt under way is for a spare
}

func newNode(limit int) *Node[*server, *waiter] { return NewNode[*server, *waiter](limit) }

func newStepped(t *testing.T, n *Node[*server, *waiter], limits Limits) *stepped {
	p := &stepped{t: t}
	p.Pool = n.NewPool(limits, func(spare bool) { p.started = append(p.started, spare) })
	return p
}

func (p *stepped) queue(since time.Duration, brief bool) *waiter {
	p.t.Helper()
	w := &waiter{since: since}
	if _, ok := p.Borrow(w, class(brief), anyFits); ok {
		p.t.Fatal("a server was free")
	}
	return w
}

func (p *stepped) opening(spare ...bool) {
	p.t.Helper()
	if !slices.Equal(p.started, spare) {
		p.t.Fatalf("attempts under way, true for a spare: %v, want %v", p.started, spare)
	}
}

// open completes the oldest attempt, whose server must go to w.
func (p *stepped) open(w *waiter) *server {
	p.t.Helper()
	if len(p.started) == 0 {
		p.t.Fatal("no connection is being opened")
	}
	s := &server{spare: p.started[0]}
	p.started = p.started[1:]
	p.Opened(s, s.spare)
	p.give(s, 0, w)
	return s
}

// give returns s, which must go to want, or to nobody if that is nil.
func (p *stepped) give(s *server, now time.Duration, want *waiter) {
	p.t.Helper()
	if w, ok := p.Return(s, now); ok != (want != nil) || ok && w != want {
		p.t.Fatalf("the server went to %+v (%v), want %+v", w, ok, want)
	}
}

func TestWaitersAreServedInOrderBriefOnesFirst(t *testing.T) {
	p := newStepped(t, newNode(10), Limits{Size: 1})
	first, gone, second := p.queue(1, false), p.queue(2, false), p.queue(3, false)
	p.opening(false)
	s := p.open(first)
	brief := p.queue(4, true)
	if got, want := p.Stats(), (Stats{Open: 1, Waiting: 3, Oldest: 2}); got != want || p.Load() != 4 {
		t.Fatalf("%+v with load %d, want %+v with 4", got, p.Load(), want)
	}
	gone.settled.Store(true)
	p.give(s, 0, brief)
	p.give(s, 0, second)
	p.give(s, 0, nil)
	if p.Load() != 0 {
		t.Errorf("load %d when idle", p.Load())
	}
}

func TestBorrowTakesTheBestFitThenTheLastUsed(t *testing.T) {
	p := newStepped(t, newNode(10), Limits{Size: 3})
	var servers []*server
	for _, w := range []*waiter{p.queue(0, false), p.queue(0, false), p.queue(0, false)} {
		servers = append(servers, p.open(w))
	}
	for _, s := range servers {
		p.give(s, 0, nil)
	}
	fits := map[*server]int{servers[0]: 1}
	for _, want := range []int{0, 2, 1} {
		if s, _ := p.Borrow(&waiter{}, Ordinary, func(s *server) int { return fits[s] }); s != servers[want] {
			t.Fatalf("got server %d, want %d", slices.Index(servers, s), want)
		}
	}
}

func TestOneSpareServesOnlyBriefRequests(t *testing.T) {
	n := newNode(1)
	p, other := newStepped(t, n, Limits{Size: 1}), newStepped(t, n, Limits{Size: 1})
	p.open(p.queue(0, false))
	p.queue(0, false)
	brief := p.queue(0, true)
	rival := other.queue(0, true)
	n.Sweep(sparePatience - 1)
	p.opening()
	n.Sweep(sparePatience)
	p.opening(true)
	other.opening()
	rival.settled.Store(true)
	n.Sweep(sparePatience)
	spare := p.open(brief)
	p.give(spare, time.Second, nil)
	if s, _ := p.Borrow(&waiter{}, Brief, anyFits); s != spare {
		t.Fatal("the idle spare was not lent")
	}
	p.give(spare, time.Second, nil)
	p.queue(0, false)
	if n.Sweep(time.Second + spareIdleTime + 1); spare.Live() {
		t.Fatal("the unused spare stays")
	}
	p.Closed(spare)
	other.queue(0, true)
	n.Sweep(time.Minute)
	other.opening(true)
}

func TestAFailedAttemptIsRepeatedAfterAPause(t *testing.T) {
	n := newNode(1)
	p := newStepped(t, n, Limits{Size: 1})
	w := p.queue(0, false)
	p.started = nil
	if !p.Failed(false, time.Second) {
		t.Error("the pool does not count as empty")
	}
	n.Sweep(time.Second + failurePause - 1)
	p.opening()
	n.Sweep(time.Second + failurePause)
	p.open(w)
}

func TestIdleServersTimeOutAndCountUntilClosed(t *testing.T) {
	n := newNode(5)
	p := newStepped(t, n, Limits{Size: 1, IdleTimeout: time.Minute})
	s := p.open(p.queue(0, false))
	p.give(s, time.Second, nil)
	if n.Sweep(time.Minute); !s.Live() {
		t.Fatal("retired early")
	}
	if n.Sweep(2 * time.Minute); s.Live() {
		t.Fatal("not retired")
	}
	w := p.queue(0, false)
	p.opening()
	p.Closed(s)
	s = p.open(w)
	p.give(s, 0, nil)
	if p.RetireIdle(); s.Live() {
		t.Fatal("RetireIdle left a server")
	}
}

func TestEvictEmptiesTheQueue(t *testing.T) {
	p := newStepped(t, newNode(1), Limits{Size: 1})
	plain, brief := p.queue(0, false), p.queue(1, true)
	if got := p.Evict(); !slices.Equal(got, []*waiter{brief, plain}) {
		t.Fatalf("evicted %v", got)
	}
	p.open(nil)
}

func TestAnIdleServerMakesRoomForAnotherPool(t *testing.T) {
	n := newNode(2)
	p, other := newStepped(t, n, Limits{Size: 2}), newStepped(t, n, Limits{Size: 2})
	older, newer := p.open(p.queue(0, false)), p.open(p.queue(0, false))
	p.give(older, 1, nil)
	p.give(newer, 2, nil)
	w := other.queue(3, false)
	if older.Live() || !newer.Live() {
		t.Fatalf("older live: %v, newer live: %v", older.Live(), newer.Live())
	}
	other.opening()
	p.Closed(older)
	other.open(w)
}

// Each pool has 15 clients that ask again as soon as they are served. The first
// pool starts with every connection.
func TestBusyPoolsGetEqualTurns(t *testing.T) {
	for _, test := range []struct{ limit, pools int }{{9, 3}, {10, 3}, {2, 5}, {1, 2}} {
		type loan struct {
			pool   int
			server *server
		}
		var (
			n     = newNode(test.limit)
			pools []*stepped
			loans []loan
			now   time.Duration
			turns = make([]int, test.pools)
		)
		ask := func(i int) {
			now++
			pools[i].queue(now, false)
		}
		give := func(l loan) {
			if _, ok := pools[l.pool].Return(l.server, now); ok {
				loans = append(loans, l)
			} else {
				pools[l.pool].Closed(l.server) // with waiters, it was retired
			}
		}
		for i := range test.pools {
			pools = append(pools, newStepped(t, n, Limits{Size: 20}))
			for range 15 {
				ask(i)
			}
		}
		const rounds = 3000
		for range rounds {
			for i := 0; i < len(pools); i++ {
				if p := pools[i]; len(p.started) > 0 {
					s := new(server)
					p.started = p.started[1:]
					p.Opened(s, false)
					give(loan{i, s})
					i = -1
				}
			}
			if len(loans) != test.limit {
				t.Fatalf("%+v: %d servers are at work", test, len(loans))
			}
			l := loans[0]
			loans = loans[1:]
			turns[l.pool]++
			give(l)
			ask(l.pool)
		}
		if fair := rounds / test.pools; slices.Min(turns) < fair*8/10 {
			t.Errorf("%+v: turns %v", test, turns)
		}
	}
}

func class(brief bool) Class {
	if brief {
		return Brief
	}
	return Ordinary
}
