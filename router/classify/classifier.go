package classify

import "sync"

// A Classifier finds the facts of query strings and remembers them by shape.
// It is safe for concurrent use.
type Classifier struct {
	cache   *cache
	shapers sync.Pool
}

// maxPooledKey is the size from which a key's buffer is left to the garbage collector.
const maxPooledKey = 1 << 20

// New returns a Classifier that keeps up to cacheBytes of facts.
func New(cacheBytes int) *Classifier {
	return &Classifier{cache: newCache(cacheBytes), shapers: sync.Pool{New: func() any { return new(shaper) }}}
}

// Cached returns the facts of sql if its shape is known, and nil otherwise. It
// costs one lexical pass and no allocation.
func (c *Classifier) Cached(sql []byte, d Dialect) *Query {
	return c.ClassifyWhile(sql, d, func() bool { return false })
}

// Classify is Cached, except that it parses a shape that is not known. That takes
// microseconds for each token. It does not keep sql.
func (c *Classifier) Classify(sql []byte, d Dialect) *Query {
	return c.ClassifyWhile(sql, d, func() bool { return true })
}

// ClassifyWhile is Classify, except that it asks before each statement whether the
// result is still wanted. If not, it returns nil.
func (c *Classifier) ClassifyWhile(sql []byte, d Dialect, wanted func() bool) *Query {
	s, _ := c.shapers.Get().(*shaper)
	key := s.shape(sql, d)
	q := c.cache.get(key)
	if q == nil && wanted() {
		if q = analyze(key[:len(key)-keyTrailer], d, wanted); q != nil {
			q.Hint = Hint(key[len(key)-1])
			q = c.cache.put(key, q)
		}
	}
	if cap(key) <= maxPooledKey {
		c.shapers.Put(s)
	}
	return q
}

// analyze judges each statement by itself, so one that the parser cannot take
// leaves the facts of the others exact.
func analyze(sql []byte, d Dialect, wanted func() bool) *Query {
	spans := Split(sql, d)
	q := &Query{Shape: display(sql, d), Statements: make([]Statement, len(spans))}
	first := map[string]int{} // a long script mostly repeats a few shapes
	for i, span := range spans {
		text := sql[span.Start:span.End]
		if j, seen := first[string(text)]; seen {
			q.Statements[i] = q.Statements[j]
			continue
		}
		if !wanted() {
			return nil
		}
		s, ok := parse(text, d)
		if !ok {
			s, q.Unparsed = guess(text, d), true
		}
		s.Asks = asksOf(text, d, &s)
		if s.Prepared != nil {
			s.Prepared.Asks = s.Asks
		}
		q.Statements[i] = s
		if i+1 < len(spans) {
			first[string(text)] = i
		}
	}
	return q
}

// CacheSize returns how many bytes the cache holds, and how many shapes.
func (c *Classifier) CacheSize() (bytes, shapes int) {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	return c.cache.bytes, c.cache.shapes
}
