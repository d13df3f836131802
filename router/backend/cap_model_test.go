package backend

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var capSeeds = flag.Int("cap.seeds", 30, "how many layouts TestNoPoolStarvesUnderRandomCaps tries")

// A simSpec is a pool whose clients each ask again soon after their last transaction.
type simSpec struct {
	db, user      string
	clients, hold int // hold is the mean length of a transaction
}

type simResult struct {
	served, opened int
	longest        time.Duration
}

// simulateCaps runs on a clock of 1 ms steps. Opening a connection takes three steps, and closing it one.
func simulateCaps(t *testing.T, seed uint64, limit int, caps map[string]int, specs []simSpec, steps int) []simResult {
	r := rand.New(rand.NewPCG(seed, 1))
	n, res := newNode(limit), make([]simResult, len(specs))
	due, step := map[int][]func(){}, 1
	after := func(d int, f func()) { due[step+d] = append(due[step+d], f) }
	now := func() time.Duration { return time.Duration(step) * time.Millisecond }
	open := map[string]int{}
	var pools []*Pool[*server, *waiter]
	for i, sp := range specs {
		var p *Pool[*server, *waiter]
		var ask func()
		var run func(*server, *waiter)
		give := func(s *server) {
			if w, ok := p.Return(s, now()); ok {
				run(s, w)
			}
		}
		run = func(s *server, w *waiter) {
			w.settled.Store(true)
			res[i].served++
			res[i].longest = max(res[i].longest, now()-w.since)
			after(1+r.IntN(2*sp.hold), func() { give(s); after(1+r.IntN(3), ask) })
		}
		ask = func() {
			w := &waiter{since: now()}
			if s, ok := p.Borrow(w, Ordinary, anyFits); ok {
				run(s, w)
			}
		}
		p = n.NewPool(Limits{Size: 20, Caps: [2]Cap{{sp.db, caps[sp.db]}, {sp.user, caps[sp.user]}}}, func(spare bool) {
			res[i].opened++
			for _, k := range []string{sp.db, sp.user} {
				if open[k]++; caps[k] > 0 && open[k] > caps[k] {
					t.Fatalf("cap %s exceeded", k)
				}
			}
			s := &server{}
			s.onRetire = func() { after(1, func() { open[sp.db]--; open[sp.user]--; p.Closed(s) }) }
			after(3, func() { p.Opened(s, spare); give(s) })
		})
		pools = append(pools, p)
		for range sp.clients {
			after(1+100*i, ask)
		}
	}
	for ; step < steps; step++ {
		for _, f := range due[step] {
			f()
		}
		if delete(due, step); step%25 == 0 {
			n.Sweep(now())
		}
	}
	for i, p := range pools {
		if s := p.Stats(); s.Waiting > 0 {
			res[i].longest = max(res[i].longest, now()-s.Oldest)
		}
	}
	return res
}

func TestAPoolUnderTwoFullCapsIsServed(t *testing.T) {
	results := simulateCaps(t, 1, 100, map[string]int{"d1": 4, "u2": 4}, []simSpec{{"d1", "u1", 10, 5}, {"d2", "u2", 10, 5}, {"d1", "u2", 1, 5}}, 10000)
	if results[2].longest > 100*time.Millisecond {
		t.Errorf("the last pool has waited long: %+v", results)
	}
}

func TestAUserAtItsCapClosesNoConnectionOfOthers(t *testing.T) {
	results := simulateCaps(t, 1, 100, map[string]int{"d": 15, "batch": 2}, []simSpec{{"d", "web", 5, 2}, {"d", "batch", 20, 500}}, 10000)
	if results[0].opened > 5 {
		t.Errorf("five clients have needed more than five connections: %+v", results)
	}
}

func TestNoPoolStarvesUnderRandomCaps(t *testing.T) {
	for seed := range uint64(*capSeeds) {
		r := rand.New(rand.NewPCG(seed, 2))
		caps := map[string]int{}
		var specs []simSpec
		for d := range 3 {
			caps[fmt.Sprint("d", d)], caps[fmt.Sprint("u", d)] = r.IntN(6), r.IntN(6)
			for u := range 3 {
				if r.IntN(2) == 0 {
					specs = append(specs, simSpec{fmt.Sprint("d", d), fmt.Sprint("u", u), 1 + r.IntN(10), 1 + r.IntN(10)})
				}
			}
		}
		limit := 3 + r.IntN(20)
		results := simulateCaps(t, seed, limit, caps, specs, 4000)
		if slices.ContainsFunc(results, func(r simResult) bool { return r.longest > 2*time.Second }) {
			t.Errorf("seed %d, with a limit of %d, caps %v and pools %v: %+v", seed, limit, caps, specs, results)
		}
	}
}
