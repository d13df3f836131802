package backend

import (
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

func underCap(name string, size int) Limits { return Limits{Size: 5, Caps: [2]Cap{{name, size}}} }

func TestPoolsShareACap(t *testing.T) {
	n := newNode(100)
	a, b, other := newStepped(t, n, underCap("app", 2)), newStepped(t, n, underCap("app", 2)), newStepped(t, n, underCap("other", 2))
	first, second, third := a.queue(1, false), a.queue(2, false), a.queue(4, false)
	a.opening(false, false)
	servers := []*server{a.open(first), a.open(second)}
	starved := b.queue(3, true)
	n.Sweep(time.Minute)
	b.opening() // not even a spare
	other.open(other.queue(5, false))

	a.give(servers[0], 6, nil)
	testkit.MustEqual(t, "the server that a owed is live", servers[0].Live(), false)
	b.opening()
	a.Closed(servers[0])
	a.opening()
	b.open(starved)
	a.give(servers[1], 7, third)
}

func TestAnIdleConnectionMakesRoomUnderACap(t *testing.T) {
	n := newNode(100)
	a, b := newStepped(t, n, underCap("app", 2)), newStepped(t, n, underCap("app", 2))
	first, second := a.queue(0, false), a.queue(0, false)
	older, newer := a.open(first), a.open(second)
	a.give(older, 1, nil)
	a.give(newer, 2, nil)
	w := b.queue(3, false)
	testkit.MustEqual(t, "live", [2]bool{older.Live(), newer.Live()}, [2]bool{false, true})
	a.Closed(older)
	b.open(w)

	a.SetLimits(underCap("app", 1))
	testkit.MustEqual(t, "live above a lowered cap", newer.Live(), false)
}

func TestTheReserveServesAStuckPoolAndIsGivenBack(t *testing.T) {
	const after = 5 * time.Second
	n := newNode(100)
	p := newStepped(t, n, Limits{Size: 1, Reserve: 1, ReserveAfter: after})
	p.open(p.queue(0, false))
	w, next := p.queue(1, false), p.queue(2, false)
	n.Sweep(after)
	p.opening()
	n.Sweep(after + 2)
	p.opening(false)
	reserve := p.open(w)
	p.give(reserve, after+3, next)
	p.give(reserve, after+4, nil)
	n.Sweep(2 * after)
	testkit.MustEqual(t, "live", reserve.Live(), true)
	n.Sweep(2*after + 2)
	testkit.MustEqual(t, "live", reserve.Live(), false)
}

func TestTheIdleTimeoutSparesTheMinimum(t *testing.T) {
	n := newNode(100)
	p := newStepped(t, n, Limits{Size: 5, MinSize: 1, IdleTimeout: time.Second})
	for p.Grow(2) {
	}
	older, newer := p.open(nil), p.open(nil)
	n.Sweep(time.Hour)
	n.Sweep(time.Hour)
	testkit.MustEqual(t, "live", [2]bool{older.Live(), newer.Live()}, [2]bool{false, true})
}
