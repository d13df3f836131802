package classify

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// A Classifier finds the facts of query strings and remembers them by shape.
// It is safe for concurrent use.
type Classifier struct {
	cache   *cache
	parsers chan struct{}
	shapers sync.Pool

	misses, unparsed atomic.Uint64
	hits             [hitStripes]struct {
		atomic.Uint64
		_ [56]byte // a cache line each
	}
}

const (
	hitStripes   = 16
	maxPooledKey = 1 << 20 // a larger buffer is left to the garbage collector
)

// Stats are a Classifier's counters.
type Stats struct {
	Hits, Misses  uint64
	Unparsed      uint64 // strings judged lexically, whether hits or misses
	Bytes, Shapes int    // in the cache
}

// New returns a Classifier that keeps up to cacheBytes of facts, and parses at
// most parsers strings at a time.
func New(cacheBytes, parsers int) *Classifier {
	c := &Classifier{cache: newCache(cacheBytes), parsers: make(chan struct{}, max(parsers, 1))}
	c.shapers.New = func() any { return &shaper{stripe: rand.IntN(hitStripes)} }
	return c
}

// Classify returns the facts of sql, which it does not keep. A known shape
// costs one lexical pass and no allocation.
func (c *Classifier) Classify(sql []byte, d Dialect) *Query {
	s, _ := c.shapers.Get().(*shaper)
	key := s.shape(sql, d)
	q := c.cache.get(key)
	if q != nil {
		c.hits[s.stripe].Add(1)
	} else {
		q = c.miss(key, d)
	}
	if q.Unparsed {
		c.unparsed.Add(1)
	}
	if cap(key) <= maxPooledKey {
		c.shapers.Put(s)
	}
	return q
}

func (c *Classifier) miss(key []byte, d Dialect) *Query {
	c.misses.Add(1)
	c.parsers <- struct{}{}
	defer func() { <-c.parsers }()
	if q := c.cache.get(key); q != nil {
		return q
	}
	q := analyze(key[:len(key)-keyTrailer], d)
	q.Hint = Hint(key[len(key)-1])
	return c.cache.put(key, q)
}

// analyze judges each statement by itself, so one that the parser cannot take
// leaves the facts of the others exact.
func analyze(sql []byte, d Dialect) *Query {
	spans := Split(sql, d)
	q := &Query{Shape: display(sql, d), Statements: make([]Statement, len(spans))}
	for i, span := range spans {
		text := sql[span.Start:span.End]
		s, ok := parse(text, d)
		if !ok {
			s, q.Unparsed = guess(text, d), true
		}
		q.Statements[i] = s
	}
	return q
}

// Stats returns the counters.
func (c *Classifier) Stats() Stats {
	s := Stats{Misses: c.misses.Load(), Unparsed: c.unparsed.Load()}
	for i := range c.hits {
		s.Hits += c.hits[i].Load()
	}
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	s.Bytes, s.Shapes = c.cache.bytes, c.cache.shapes
	return s
}
