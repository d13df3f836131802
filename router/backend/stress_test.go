package backend

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

// A crowd is a node whose connections open, fail and close in the background.
type crowd struct {
	t          *testing.T
	node       *Node[*server, *waiter]
	limit      int32
	clock      atomic.Int64
	open       atomic.Int32 // spares too
	claimed    atomic.Int32
	background sync.WaitGroup
}

func (c *crowd) now() time.Duration { return time.Duration(c.clock.Load()) }

type crowdPool struct {
	*Pool[*server, *waiter]
	*crowd
}

func (c *crowd) newPool(size int32) *crowdPool {
	p := &crowdPool{crowd: c}
	var regular atomic.Int32
	count := func(spare bool, n int32) {
		if total := c.open.Add(n); total > c.limit+1 {
			c.t.Errorf("%d connections to the node", total)
		}
		if !spare && regular.Add(n) > size {
			c.t.Error("a pool exceeds its size")
		}
	}
	p.Pool = c.node.NewPool(Limits{Size: int(size), IdleTimeout: time.Second}, func(spare bool) {
		count(spare, 1)
		c.background.Go(func() {
			if rand.N(10) == 0 {
				count(spare, -1)
				p.Failed(spare, c.now())
				return
			}
			s := &server{spare: spare}
			s.onRetire = func() {
				c.background.Go(func() {
					count(spare, -1)
					p.Closed(s)
				})
			}
			p.Opened(s, spare)
			p.release(s)
		})
	})
	return p
}

func (p *crowdPool) release(s *server) {
	for {
		w, ok := p.Return(s, p.now())
		if !ok {
			return
		}
		if !w.settled.Swap(true) {
			w.granted <- s
			return
		}
	}
}

func (p *crowdPool) turn() {
	w, brief := &waiter{since: p.now(), granted: make(chan *server, 1)}, rand.N(10) == 0
	s, ok := p.Borrow(w, class(brief), func(*server) int { return rand.N(3) })
	if !ok {
		if runtime.Gosched(); rand.N(10) == 0 && !w.settled.Swap(true) {
			return
		}
		select {
		case s = <-w.granted:
		case <-time.After(testkit.Patience):
			p.t.Errorf("a waiter starves: %+v", p.Stats())
			return
		}
	}
	if !s.holder.CompareAndSwap(nil, w) {
		p.t.Error("a server is lent twice")
	}
	runtime.Gosched()
	if !s.Live() || s.spare && !brief {
		p.t.Errorf("lent a server with live %v and spare %v, for brief %v", s.Live(), s.spare, brief)
	}
	s.holder.Store(nil)
	if rand.N(50) == 0 {
		s.Retire()
	}
	p.release(s)
}

func (c *crowd) claim() {
	claim := c.node.Claim(rand.N(4) == 0)
	if claim == nil {
		return
	}
	defer c.node.Release(claim)
	select {
	case <-claim.Granted:
	case <-time.After(testkit.Patience):
		c.t.Error("a claim starves")
		return
	}
	c.node.mu.Lock() // so that no connection is opened between the two readings
	if total := c.claimed.Add(1) + c.open.Load(); total > c.limit+1+Margin {
		c.t.Errorf("%d connections to the node, with claims", total)
	}
	c.node.mu.Unlock()
	runtime.Gosched()
	c.claimed.Add(-1)
}

func TestUnderContention(t *testing.T) {
	for _, limit := range []int32{2, 7, 100} {
		c := &crowd{t: t, node: newNode(int(limit)), limit: limit}
		var pools []*crowdPool
		var clients, sweeper sync.WaitGroup
		for range 4 {
			p := c.newPool(3)
			pools = append(pools, p)
			for range 10 {
				clients.Go(func() {
					for i := 0; i < 300 && !t.Failed(); i++ {
						p.turn()
					}
				})
			}
		}
		for range 10 {
			clients.Go(func() {
				for range 100 {
					c.claim()
				}
			})
		}
		var done atomic.Bool
		sweeper.Go(func() {
			for !done.Load() {
				c.node.Sweep(time.Duration(c.clock.Add(int64(20 * time.Millisecond))))
				runtime.Gosched()
			}
		})
		clients.Wait()
		done.Store(true)
		sweeper.Wait()

		for _, p := range pools {
			p.Evict()
		}
		c.background.Wait()
		for _, p := range pools {
			p.RetireIdle()
		}
		c.background.Wait()
		for _, p := range pools {
			if s := p.Stats(); s.Open != 0 || s.Opening != 0 || s.Idle != 0 || p.Load() != 0 {
				t.Errorf("limit %d: left with %+v and load %d", limit, s, p.Load())
			}
			p.Remove()
		}
		if n := c.node; c.open.Load() != 0 || n.open != 0 || n.yielding != 0 || n.spares != 0 || len(n.pools) != 0 {
			t.Errorf("limit %d: %d connections left; the node counts %d, %d yielding, in %d pools", limit, c.open.Load(), n.open, n.yielding, len(n.pools))
		}
	}
}
