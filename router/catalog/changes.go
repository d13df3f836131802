package catalog

import (
	"hash/fnv"
	"iter"
)

// A Reach is a set of relations, as a bit for the hash of each name. Two names may
// share a bit, which makes a change concern more statements than it must.
type Reach [2]uint64

const reachBits = 128

// Everything is the reach of DDL that is not known to be limited to some relations.
var Everything = Reach{^uint64(0), ^uint64(0)}

// anyDDL is a bit that the reach of every verdict has, and that no name hashes to. So a
// change of Everything concerns all verdicts, even those without relations.
var anyDDL = Reach{1}

func reachOf(relations ...string) (r Reach) {
	for _, name := range relations {
		h := fnv.New32a()
		_, _ = h.Write([]byte(name)) // it cannot fail
		bit := 1 + h.Sum32()%(reachBits-1)
		r[bit/64] |= 1 << (bit % 64)
	}
	return r
}

// Add makes r the union of the two.
func (r *Reach) Add(other Reach) { r[0], r[1] = r[0]|other[0], r[1]|other[1] }

// Without returns what is in r and not in other.
func (r Reach) Without(other Reach) Reach { return Reach{r[0] &^ other[0], r[1] &^ other[1]} }

func (r Reach) meets(other Reach) bool { return r[0]&other[0]|r[1]&other[1] != 0 }

func (r Reach) bits() iter.Seq[int] {
	return func(yield func(int) bool) {
		for bit := range reachBits {
			if r[bit/64]&(1<<(bit%64)) != 0 && !yield(bit) {
				return
			}
		}
	}
}

// A Proof says what verdicts rest on. The zero Proof rests on nothing.
type Proof struct {
	reach Reach
	tick  uint64 // of the changes, when the first of the verdicts was given
}

// Add makes p cover the verdicts of other too.
func (p *Proof) Add(other Proof) {
	p.reach.Add(other.reach)
	if p.tick == 0 || other.tick != 0 && other.tick < p.tick {
		p.tick = other.tick
	}
}

// changes keeps track of DDL. It is under way from before its commit is sent until
// after that is answered. In between, anyone may or may not see it.
type changes struct {
	tick      uint64 // counts beginnings and ends
	changedAt [reachBits]uint64
	running   [reachBits]int32
	underWay  Reach
	// unread is what has changed since the facts were last brought up to date, and
	// reading is what they are being brought up to date for.
	unread, reading Reach
}

// mark records a change within r. running is 1 if DDL begins, -1 if it ends, and otherwise 0.
func (c *changes) mark(r Reach, running int32) {
	c.tick++
	c.underWay = Reach{}
	for bit := range r.bits() {
		c.changedAt[bit] = c.tick
		c.running[bit] += running
	}
	for bit, n := range c.running {
		if n > 0 {
			c.underWay[bit/64] |= 1 << (bit % 64)
		}
	}
}

func (c *changes) outdated(r Reach) bool { return r.meets(c.unread) || r.meets(c.reading) }

// holds reports whether no DDL within p's reach has begun or ended since p was given.
func (c *changes) holds(p Proof) bool {
	if p.tick == c.tick {
		return true
	}
	for bit := range p.reach.bits() {
		if c.changedAt[bit] > p.tick {
			return false
		}
	}
	return true
}

// BeginChange must be called before DDL of that reach can commit. Until EndChange,
// no verdict within the reach is proved.
func (c *Catalog) BeginChange(r Reach) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.mark(r, 1)
	c.version.Add(1)
}

// EndChange follows BeginChange, whether or not the DDL has committed.
func (c *Catalog) EndChange(r Reach) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.mark(r, -1)
	c.changes.unread.Add(r)
	c.version.Add(1)
}

// Invalidate has all facts checked again before they are trusted.
func (c *Catalog) Invalidate() {
	c.BeginChange(Everything)
	c.EndChange(Everything)
}

// Holds reports whether nothing that p rests on is known to have changed.
func (c *Catalog) Holds(p Proof) bool {
	if p.tick == 0 {
		return true
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.changes.holds(p)
}

// Corrections counts the times that a verdict was found to be out of date, after
// DDL that did not pass through this process. An earlier turn may have been taken
// for proved, and yet have left anything on its server.
func (c *Catalog) Corrections() uint64 { return c.corrections.Load() }
