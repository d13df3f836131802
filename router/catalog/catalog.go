// Package catalog judges the names in a statement from one database's system
// catalog. It looks a name up when it is first used, and keeps what it finds until
// a scan of the system catalog shows that something has changed.
//
// A verdict is proved only if all the code that the statement can reach has been
// read. Whatever is not known makes it classify.Unproved.
package catalog

import (
	"context"
	"log/slog"
	"slices"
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
	// Crowded, unless nil, reports whether others need that connection's place.
	Crowded func() bool
	// Refresh is the time between scans while the catalog is in use; zero means a
	// second. It stretches for a database with very many objects.
	Refresh time.Duration
	// SessionFunctions keep state in the session, and HarmlessFunctions are to be
	// taken as leaving it alone.
	SessionFunctions, HarmlessFunctions []string
	Memory                              *Memory      // nil gives it one of its own
	Logger                              *slog.Logger // nil discards
}

// A Verdict is where a statement may run, and what it may do to its session.
type Verdict struct {
	Reason classify.Reason
	// Nominal means that the only reason is a function declared volatile, as
	// functions are by default, whose source does nothing that needs the primary.
	Nominal bool
	// UserCode means that it reaches a function that a user has defined, and could replace.
	UserCode bool
	// AsSent means that it must reach a server as the client sent it, since it can see its own
	// text or timing, or reaches an IMMUTABLE function of a user's, which a plan would freeze.
	AsSent           bool
	SeesTransaction  bool          // as for a classify.Statement
	Asks             classify.Asks // likewise
	declaredVolatile bool

	Effects classify.Effects
	Proof   Proof
}

// ChangesSession reports whether it may do more to its session than use sequences.
func (v *Verdict) ChangesSession() bool {
	return v.Effects.Flags&^classify.SequenceEffects != 0 || len(v.Effects.Settings)+len(v.Effects.Locals) > 0
}

func (v *Verdict) because(r classify.Reason, flags classify.Effect) {
	v.Reason, v.Effects.Flags = v.Reason.Join(r), v.Effects.Flags|flags
}

func (v *Verdict) add(other *Verdict) {
	v.Reason = v.Reason.Join(other.Reason)
	v.Effects.Add(other.Effects)
	v.Asks |= other.Asks
	v.Proof.reach.Add(other.Proof.reach)
	v.AsSent, v.SeesTransaction = v.AsSent || other.AsSent, v.SeesTransaction || other.SeesTransaction
	v.UserCode, v.declaredVolatile = v.UserCode || other.UserCode, v.declaredVolatile || other.declaredVolatile
}

// A Catalog is safe for concurrent use. Learn and Disconnect need Run.
type Catalog struct {
	o        Options
	wake     chan struct{}
	learners learners
	settings settingNames

	version     atomic.Uint64
	corrections atomic.Uint64
	used        atomic.Bool  // since the last scan
	disconnect  atomic.Bool  // Run is to close the connection
	ddlAsksAt   atomic.Int64 // the time from which DDL needs a look-up of event triggers first

	mu      sync.RWMutex
	entries map[Scope]map[nameKey]*entry // only Run changes them
	general general
	changes changes
	// checkedUntil is when the last scan becomes too old to prove anything.
	checkedUntil time.Duration
	failing      bool // the last look-up failed, or is overdue

	// Only Run uses these.
	reader
	progress
}

// general is what is known of the database as a whole.
type general struct {
	untraced Verdict // of the code that any statement may reach unseen
	culprit  string  // a function among that code which may change the session, or ""
	// unary are the names of the user's functions that can be called as if they were columns.
	unary map[string]bool
	// harmlessPlans means that no IMMUTABLE function seems to depend on the session.
	harmlessPlans bool
	// foldsCode means that it has an IMMUTABLE function of its own, which the planner may run.
	foldsCode     bool
	usesBackendID bool
	// These say whether it has event triggers, and whether the last scan knew that.
	eventTriggers, scannedEventTriggers bool
}

// A kind is a way to use a name. facts.sql depends on the values.
type kind uint8

const (
	readRelation kind = iota
	writeRelation
	insertRelation
	function
	kinds
)

type nameKey struct {
	kind kind
	classify.Name
}

// An entry is the verdict on a name and on all that it leads to.
type entry struct {
	Verdict
	absent  bool
	buckets []bucket
	causes  []Cause
}

// New returns a Catalog that knows nothing yet.
func New(o Options) *Catalog {
	if o.Refresh <= 0 {
		o.Refresh = time.Second
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.Memory == nil {
		o.Memory = new(Memory)
	}
	c := &Catalog{o: o, wake: make(chan struct{}, 1), entries: map[Scope]map[nameKey]*entry{}, changes: changes{tick: 1}}
	c.reader = newReader(&c.o)
	return c
}

// eachName calls visit for each name that must be known to judge a statement. A guessed
// name that means nothing is a variable, an alias or the like. That cannot be so for the
// target of a write, or in pg_temp: such a name is that of a temporary object.
func (g *general) eachName(n *classify.Names, visit func(k nameKey, guessed bool)) {
	for i, names := range [kinds][]classify.Name{n.Reads, n.Writes, n.Inserts, n.Functions} {
		for _, name := range names {
			written := kind(i) == writeRelation || kind(i) == insertRelation
			visit(nameKey{kind(i), name}, n.Guessed && !written && name.Schema != "pg_temp")
		}
	}
	for _, name := range n.Fields {
		if g.unary[name.Name] {
			visit(nameKey{function, name}, true)
		}
	}
}

// runsCode reports whether a statement evaluates any expression.
func runsCode(s *classify.Statement) bool {
	return s.Kind.ReadsData() || s.Kind == classify.CopyIn
}

// Judge returns the statement's own facts together with those of its names. The
// caller must not change the verdict's slices.
//
// When known is false, Learn can do better. v is then a cautious answer, which is
// not proved, and which names the primary if the statement has names.
func (c *Catalog) Judge(scope Scope, s *classify.Statement) (v Verdict, known bool) {
	c.settings.addFromClient(s.Names.Settings)
	v, known = Verdict{Effects: s.Effects, SeesTransaction: s.SeesTransaction, Asks: s.Asks}, true
	if runsCode(s) {
		known = c.judgeNames(scope, s, &v)
	}
	if s.Asks == 0 {
		v.Asks = 0 // what its views and functions see is of no concern then
	}
	if v.declaredVolatile {
		v.Nominal = known && v.Reason == classify.Read && s.Reason == classify.Read
		v.Reason = v.Reason.Join(classify.VolatileFunction)
	}
	switch s.Reason {
	case classify.Read:
	case classify.NodeLocal: // which must not hide a write
		v.Reason = v.Reason.Join(s.Reason)
	default:
		v.Reason = s.Reason
	}
	return v, known && (!s.DDL || pipeline.Now() < time.Duration(c.ddlAsksAt.Load()))
}

func (c *Catalog) judgeNames(scope Scope, s *classify.Statement, v *Verdict) (known bool) {
	if !c.used.Load() {
		c.used.Store(true)
		c.signal()
	}
	now := pipeline.Now()
	c.mu.RLock()
	defer c.mu.RUnlock()
	v.Proof = Proof{anyDDL, c.changes.tick}
	v.add(&c.general.untraced)
	named, missing := false, false
	// Names in source code are looked for only when it runs. A walk that meets a change
	// of search_path allows for that, but knows nothing of the rest of the statement.
	needsScope := s.Names.Guessed
	entries := c.entries[scope]
	c.general.eachName(&s.Names, func(k nameKey, guessed bool) {
		named = true
		switch e := entries[k]; {
		case e == nil:
			missing = true
		case e.absent && !guessed:
			v.add(&e.Verdict)
			v.because(classify.UnknownName, classify.Unproved)
		default:
			v.add(&e.Verdict)
			needsScope = needsScope || e.UserCode && !e.Effects.ChangesSearchPath()
		}
	})
	if needsScope && scope != AnySchema && (v.Effects.ChangesSearchPath() || slices.ContainsFunc(s.SetConfigs, maySetSearchPath)) {
		v.because(classify.Read, classify.Unproved)
	}

	// While look-ups fail, facts that are merely old still say where to run.
	old := now >= c.checkedUntil
	if s.DDL && (c.general.eventTriggers || c.general.foldsCode || c.failing) {
		v.because(classify.Read, classify.Unproved)
	}
	known = !missing && !c.changes.outdated(v.Proof.reach) && (!old || c.failing)
	if !known && named {
		v.because(classify.UnknownName, 0)
	}
	if !known || old || v.Proof.reach.meets(c.changes.underWay) {
		v.because(classify.Read, classify.Unproved)
	}
	if v.Effects.Flags&classify.Unproved != 0 {
		v.Proof = Proof{}
		if !c.general.harmlessPlans || old {
			v.because(classify.Read, classify.FreezesValues)
		}
	}
	return known
}

func maySetSearchPath(call classify.SetConfig) bool {
	return call.NameParam != 0 || (&classify.Effects{Locals: []string{call.Name}}).ChangesSearchPath()
}

// Changes returns the reach of a statement that has the effect ChangesCatalog.
func (c *Catalog) Changes(s *classify.Statement) Reach {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if len(s.Changes) == 0 || c.general.eventTriggers {
		return Everything
	}
	return reachOf(s.Changes...)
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
	return Version{1 + c.version.Load(), pipeline.Now() / c.o.Refresh}
}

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

// UsesBackendID reports whether the database's own code calls pg_backend_pid.
func (c *Catalog) UsesBackendID() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.general.usesBackendID
}
