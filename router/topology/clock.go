package topology

import "sync/atomic"

// Mark is a reading of one Cluster's logical clock. A replica that is fresh
// for a mark is fresh for every lower one.
type Mark uint64

// clock counts the events that reads must not be older than.
type clock struct {
	ticks     atomic.Uint64
	lastWrite atomic.Uint64
	// These count the ticks that the flush position does not cover. They are
	// raised before ticks and read after it, so no stamp holds such a tick
	// without its count.
	asyncWrites atomic.Uint64
	globalReads atomic.Uint64
}

// A stamp is the state of the clock just before the primary is asked for its
// position.
type stamp struct {
	mark        Mark
	asyncWrites uint64
	globalReads uint64
}

func (c *clock) wrote(async bool) Mark {
	if async {
		c.asyncWrites.Add(1)
	}
	tick := c.ticks.Add(1)
	for {
		last := c.lastWrite.Load()
		if last >= tick || c.lastWrite.CompareAndSwap(last, tick) {
			return Mark(tick)
		}
	}
}

func (c *clock) now() Mark {
	c.globalReads.Add(1)
	return Mark(c.ticks.Add(1))
}

func (c *clock) stamp() stamp {
	mark := Mark(c.ticks.Load())
	return stamp{mark, c.asyncWrites.Load(), c.globalReads.Load()}
}
