package classify

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A cache maps keys to facts within a budget of bytes. Readers take no lock.
// It evicts by the clock algorithm: hand goes round the buckets, and drops the
// entries that have not been read since its last round.
type cache struct {
	seed    maphash.Seed
	buckets []atomic.Pointer[entry]
	limit   int

	mu            sync.Mutex // also held to change a chain
	bytes, shapes int
	hand          int
}

type entry struct {
	key   string
	query *Query
	size  int
	used  atomic.Bool
	next  atomic.Pointer[entry]
}

func newCache(limit int) *cache {
	const usualSize = 512
	n := 1 << bits.Len(uint(max(limit, 0)/usualSize))
	return &cache{seed: maphash.MakeSeed(), buckets: make([]atomic.Pointer[entry], n), limit: limit}
}

func (c *cache) bucket(key []byte) *atomic.Pointer[entry] {
	return &c.buckets[maphash.Bytes(c.seed, key)&uint64(len(c.buckets)-1)]
}

func (c *cache) get(key []byte) *Query {
	for e := c.bucket(key).Load(); e != nil; e = e.next.Load() {
		if e.key == string(key) {
			if !e.used.Load() {
				e.used.Store(true)
			}
			return e.query
		}
	}
	return nil
}

// put returns the facts to use: q, or those that were stored meanwhile. No
// one shape may take more than an eighth of the budget.
func (c *cache) put(key []byte, q *Query) *Query {
	size := int(unsafe.Sizeof(entry{})) + len(key) + q.Size()
	size += size / 8 // the allocator rounds up
	if size > c.limit/8 {
		return q
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if stored := c.get(key); stored != nil {
		return stored
	}
	for c.bytes+size > c.limit {
		c.sweepLocked()
	}
	e, head := &entry{key: string(key), query: q, size: size}, c.bucket(key)
	e.next.Store(head.Load())
	head.Store(e)
	c.bytes += size
	c.shapes++
	return q
}

func (c *cache) sweepLocked() {
	c.hand = (c.hand + 1) % len(c.buckets)
	link := &c.buckets[c.hand]
	for e := link.Load(); e != nil; e = e.next.Load() {
		if e.used.Swap(false) {
			link = &e.next
			continue
		}
		link.Store(e.next.Load())
		c.bytes -= e.size
		c.shapes--
	}
}

// size estimates the memory that s holds.
func (s *Statement) size() int {
	n := int(unsafe.Sizeof(*s)) + len(s.Name)
	for _, name := range slices.Concat(s.Effects.Settings, s.Effects.Locals, s.Names.Settings, s.Changes) {
		n += int(unsafe.Sizeof(name)) + len(name)
	}
	for _, name := range slices.Concat(s.Names.Reads, s.Names.Writes, s.Names.Inserts, s.Names.Functions, s.Names.Fields) {
		n += int(unsafe.Sizeof(name)) + len(name.Schema) + len(name.Name)
	}
	for _, call := range s.SetConfigs {
		n += int(unsafe.Sizeof(call)) + len(call.Name)
	}
	if s.Prepared != nil {
		n += s.Prepared.size()
	}
	return n
}
