package backend

import (
	"testing"
	"time"
)

func TestABusySpareIsSharedWithAnotherPool(t *testing.T) {
	n := newNode(1)
	p, other := newStepped(t, n, Limits{Size: 1}), newStepped(t, n, Limits{Size: 1})
	p.open(p.queue(0, false))
	brief := p.queue(0, true)
	n.Sweep(sparePatience)
	spare := p.open(brief)
	other.queue(sparePatience, true)
	for now := time.Second; now < time.Minute; now += time.Second {
		p.give(spare, now, nil)
		if n.Sweep(now); !spare.Live() || len(other.started) > 0 {
			return
		}
		p.Borrow(&waiter{since: now}, Brief, anyFits)
	}
	t.Fatal("a pool that prepares once a second keeps the node's spare for good")
}
