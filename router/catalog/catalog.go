// Package catalog judges the names in a statement from one database's system
// catalog. It looks a name up when it is first used, and again in the
// background for as long as it stays in use.
package catalog

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// Options configure a Catalog.
type Options struct {
	// Connect opens a connection to the database, on the primary if there is one.
	Connect func(context.Context) (*pgconn.PgConn, error)
	// Refresh is how often names in use are looked up again; zero means every
	// second. It stretches when that would take over a tenth of the time.
	Refresh time.Duration
	// SessionFunctions are compiled functions that change the session.
	SessionFunctions []string
	Logger           *slog.Logger // nil discards
}

// A Verdict is where a statement may run, and what it may do to its session.
type Verdict struct {
	Reason  classify.Reason
	Effects classify.Effects
	// Nominal means that the only reason is a function declared volatile, as
	// functions are by default, whose source does nothing that needs the primary.
	Nominal bool

	declaredVolatile bool
}

func (v *Verdict) add(other Verdict) {
	v.Reason = v.Reason.Join(other.Reason)
	v.Effects.Add(other.Effects)
	v.declaredVolatile = v.declaredVolatile || other.declaredVolatile
}

// A Catalog is safe for concurrent use. Learn and Disconnect need Run.
type Catalog struct {
	refresh time.Duration
	logger  *slog.Logger
	wake    chan struct{}

	entries    [kinds]sync.Map // from name to *entry; written by Run only
	generation atomic.Uint64
	updates    atomic.Uint64 // look-ups that have ended
	period     atomic.Int64  // between refreshes
	excused    atomic.Int64  // until then look-ups are failing, and old entries must do
	disconnect atomic.Bool   // Run is to close the connection

	mu       sync.Mutex
	learners []learner
	stopped  bool

	// Owned by Run.
	source   source
	size     int
	failedAt time.Duration // zero after a success
}

// A kind is a way to use a name. The values are known to lookup.sql.
type kind uint8

const (
	readRelation kind = iota
	writeRelation
	insertRelation
	function
	operator
	eventTriggers // whose one name is empty
	kinds
)

type key struct {
	kind kind
	name string
}

// An entry is the verdict on a name and on all that it leads to.
type entry struct {
	Verdict
	absent     bool
	generation uint64        // when its look-up began
	begun      time.Duration // likewise
	used       atomic.Bool   // since the last refresh
}

type learner struct {
	statements []*classify.Statement
	done       func()
}

// New returns a Catalog that knows nothing yet.
func New(o Options) *Catalog {
	c := &Catalog{refresh: o.Refresh, logger: o.Logger, wake: make(chan struct{}, 1)}
	if c.refresh <= 0 {
		c.refresh = time.Second
	}
	if c.logger == nil {
		c.logger = slog.New(slog.DiscardHandler)
	}
	c.period.Store(int64(c.refresh))
	c.source = source{connect: o.Connect, standbyLife: c.refresh, sessionFunctions: map[string]bool{}}
	for _, name := range o.SessionFunctions {
		name = name[strings.LastIndexByte(name, '.')+1:]
		c.source.sessionFunctions[name] = true
		c.source.sessionFunctions[strings.ToLower(name)] = true
	}
	return c
}

var unnamed = []string{""}

// namesOf lists what must be known to judge s, by kind.
func namesOf(s *classify.Statement) [kinds][]string {
	n := &s.Names
	names := [kinds][]string{n.Reads, n.Writes, n.Inserts, n.Functions, n.Operators}
	if s.Effects.Flags&(classify.ChangesCatalog|classify.CreatesTemp) != 0 {
		names[eventTriggers] = unnamed
	}
	return names
}

// Judge returns the statement's own facts together with those of its names.
// It takes no lock. The caller must not change the verdict's slices.
//
// When known is false, Learn can do better, and v is a cautious answer: it
// names the primary, and a function that was never seen is Opaque.
func (c *Catalog) Judge(s *classify.Statement) (v Verdict, known bool) {
	v, known = Verdict{Effects: s.Effects}, true
	var at standard
	names := namesOf(s)
	for kind := range kinds {
		for _, name := range names[kind] {
			if at == (standard{}) {
				at = c.standard()
			}
			k := key{kind, name}
			e := c.entry(k)
			if e == nil {
				v.Effects.Flags |= unseen(k)
				known = false
				continue
			}
			if !e.used.Load() {
				e.used.Store(true)
				c.signal()
			}
			v.add(e.Verdict)
			if e.absent && !s.Names.Guessed {
				v.Reason = v.Reason.Join(classify.UnknownName)
			}
			known = known && at.accepts(e, k, s)
		}
	}
	if v.declaredVolatile {
		v.Nominal = known && v.Reason == classify.Read && s.Reason == classify.Read
		v.Reason = v.Reason.Join(classify.VolatileFunction)
	}
	switch {
	case s.Reason == classify.NodeLocal: // which must not hide a write
		v.Reason = v.Reason.Join(s.Reason)
	case s.Reason != classify.Read:
		v.Reason = s.Reason
	case !known:
		v.Reason = v.Reason.Join(classify.UnknownName)
	}
	return v, known
}

// A Version stands for what a Catalog knows at some time. The zero Version stands
// for no time at all.
type Version struct {
	changes uint64
	period  time.Duration
}

// Version returns a value to note before calling Judge. For as long as it stays
// the same, there is no point in judging the same statement again. It changes
// with DDL, with each look-up, and at least once in each refresh period.
func (c *Catalog) Version() Version {
	return Version{1 + c.generation.Load() + c.updates.Load(), pipeline.Now() / c.refresh}
}

func (c *Catalog) entry(k key) *entry {
	found, _ := c.entries[k.kind].Load(k.name)
	e, _ := found.(*entry)
	return e
}

// A standard is what an entry must meet to be known.
type standard struct {
	generation uint64
	oldest     time.Duration
}

func (c *Catalog) standard() standard {
	at, now := standard{generation: c.generation.Load(), oldest: math.MinInt64}, pipeline.Now()
	if int64(now) >= c.excused.Load() {
		at.oldest = now - time.Duration(c.period.Load())*5/2
	}
	return at
}

// accepts never trusts the absence of a function, which may be created at any
// moment and do anything.
func (at standard) accepts(e *entry, k key, s *classify.Statement) bool {
	return e.generation == at.generation && e.begun >= at.oldest && (!e.absent || k.kind != function || s.Names.Guessed)
}

// Learn looks up the names of the statements and then calls done, exactly once
// and from another goroutine, also after a failure or when Run has ended. It
// never blocks, and nor may done.
func (c *Catalog) Learn(statements []*classify.Statement, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		go done()
		return
	}
	c.learners = append(c.learners, learner{statements, done})
	c.signal()
}

// Invalidate follows DDL: nothing from a look-up begun before it is known.
func (c *Catalog) Invalidate() { c.generation.Add(1) }

// Disconnect has the connection closed soon, and never blocks. Only further use
// of the Catalog opens another.
func (c *Catalog) Disconnect() {
	c.disconnect.Store(true)
	c.signal()
}

func (c *Catalog) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}
