package backend

import (
	"slices"
	"testing"
	"time"
)

// simulate keeps every lane busy for a minute, on a server where a batch takes
// a core for a millisecond. It returns the limit after each batch, in order of size.
func simulate(l *laneLimit, cores, most int, now *time.Duration) (limits []int) {
	for end := *now + time.Minute; *now < end; {
		*now += time.Millisecond
		l.count(32*min(l.get(), cores), time.Second, most, *now)
		limits = append(limits, l.get())
	}
	slices.Sort(limits)
	return limits
}

func TestLanesSettleNearTheServersCores(t *testing.T) {
	l, now := laneLimit{}, time.Duration(0)
	for _, cores := range []int{2, 16, 2} {
		limits := simulate(&l, cores, 100, &now)
		// The rest of the time goes to getting there, and to trials.
		low, high := limits[len(limits)/10], limits[len(limits)*8/10]
		if low < max(cores*3/4, minLanes) || high > cores*5/4 {
			t.Errorf("with %d cores the limit is mostly from %d to %d", cores, low, high)
		}
	}
}

func TestLanesStayWithinThePool(t *testing.T) {
	l, now := laneLimit{}, time.Duration(0)
	if most := slices.Max(simulate(&l, 16, 5, &now)); most != 5 {
		t.Errorf("the limit reached %d, want 5", most)
	}
}

func TestLanesGrowForClientsWithAPaceOfTheirOwn(t *testing.T) {
	var l laneLimit
	for now := time.Millisecond; now < 2*time.Second; now += time.Millisecond {
		latency := 16 * time.Millisecond / time.Duration(min(l.get()*l.get(), 36))
		l.count(100, 100*latency, 100, now)
	}
	if l.get() < 4 {
		t.Errorf("the limit is %d while reads queue on a server with idle cores", l.get())
	}
}

func TestAFarServerGetsMoreLanes(t *testing.T) {
	l := laneLimit{roundTrip: 10 * laneSpacing}
	if l.lower(); l.get() != 10 {
		t.Errorf("the limit is %d, want 10", l.get())
	}
}

func TestASlowBatchLowersTheLanes(t *testing.T) {
	l := laneLimit{limit: 9}
	for _, want := range []int{6, 4, minLanes, minLanes} {
		if l.lower(); l.limit != want {
			t.Fatalf("the limit is %d, want %d", l.limit, want)
		}
	}
}

func (p *stepped) queueQuick(since time.Duration) *waiter {
	p.t.Helper()
	w := &waiter{since: since}
	if _, ok := p.Borrow(w, Quick, anyFits); ok {
		p.t.Fatal("a quick request got a server")
	}
	return w
}

func anyRider(*waiter) bool { return true }

func TestQuickWaitersWaitForALane(t *testing.T) {
	p := newStepped(t, newNode(10), Limits{Size: minLanes + 2})
	other := p.open(p.queue(1, false))
	first := p.queueQuick(2)
	p.queueQuick(3)
	if batch := p.Gather(p.open(first), []*waiter{first}, 8, anyRider); len(batch) != 2 {
		t.Fatalf("a batch of %d, want 2", len(batch))
	}
	p.open(p.queueQuick(3))
	spare := p.open(p.queue(3, false))
	w := p.queueQuick(4)
	p.give(other, 0, nil)
	p.give(spare, 0, nil)
	if _, ok := p.Wake(); ok {
		t.Fatal("Wake gave a server while the lanes were taken")
	}
	if _, ok := p.Borrow(&waiter{since: 5}, Ordinary, anyFits); !ok {
		t.Fatal("an ordinary request had to wait for a lane")
	}

	if p.FreeLanes(0); !p.LanesTaken() {
		t.Fatal("a lane was freed before its time")
	}
	p.FreeLanes(1) // that of the single read
	s, ok := p.Wake()
	if !ok {
		t.Fatal("Wake gave no server for the free lane")
	}
	p.give(s, 0, w)
	p.give(s, 0, nil)
	if _, ok := p.Wake(); ok {
		t.Fatal("Wake gave a server that nobody waits for")
	}
}

func TestGatherKeepsTheOrderOfThoseItPassesOver(t *testing.T) {
	p := newStepped(t, newNode(10), Limits{Size: 1})
	var w []*waiter
	for i := range 9 {
		w = append(w, p.queueQuick(time.Duration(i)))
	}
	w[4].settled.Store(true)
	s := p.open(w[0])
	batch := p.Gather(s, []*waiter{w[0]}, 4, func(w *waiter) bool { return w.since%2 == 0 || w.since == 5 })
	if want := []*waiter{w[0], w[2], w[5], w[6]}; !slices.Equal(batch, want) {
		t.Fatalf("the batch is %v, want %v", batch, want)
	}
	for _, next := range []*waiter{w[1], w[3], w[7], w[8], nil} {
		p.give(s, 0, next)
	}
}
