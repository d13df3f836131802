package classify

import (
	"iter"
	"sync/atomic"
	"time"
)

// Usage is what the router has measured of a shape.
type Usage struct {
	Cost    atomic.Int64 // nanoseconds that a run takes when nothing is in its way; 0 if unknown
	Penalty atomic.Int32 // runs that have to go well before it is batched again
	Cheap   atomic.Bool  // it waits for a batch even while servers are idle
	route   atomic.Uint32

	Calls, OnReplicas atomic.Uint64
	// Prepared counts the calls that were prepared automatically, and Outcome is the
	// autoprepare.Outcome of the latest call.
	Prepared atomic.Uint64
	Outcome  atomic.Uint32
	Time     atomic.Int64 // nanoseconds, of all calls
}

// Count adds a call, which ran on a replica if the reason is Read.
func (u *Usage) Count(took time.Duration, route Reason) {
	u.Calls.Add(1)
	u.Time.Add(int64(took))
	if route == Read {
		u.OnReplicas.Add(1)
	}
	if u.Route() != route {
		u.route.Store(uint32(route))
	}
}

// Route returns why the latest call ran where it did.
func (u *Usage) Route() Reason { return Reason(u.route.Load()) }

// Used yields the shapes in the cache that have been called.
func (c *Classifier) Used() iter.Seq[*Query] {
	return func(yield func(*Query) bool) {
		for i := range c.cache.buckets {
			for e := c.cache.buckets[i].Load(); e != nil; e = e.next.Load() {
				if e.query.Usage.Calls.Load() > 0 && !yield(e.query) {
					return
				}
			}
		}
	}
}
