package autoprepare

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
)

const (
	// MaxMemory bounds a Cache.
	MaxMemory = 16 << 20
	// lifetime is how long anything is relied on that was found out about a shape. It is
	// also the time within which a shape must run often enough to be hot.
	lifetime = 3 * time.Second
	maxText  = 8 << 10
	maxForms = 8 // of one shape
	// formRuns keeps a text that comes only once from being prepared.
	formRuns  = 2
	shapeSize = 500
)

// A Run is one statement, as a client wants it run.
type Run struct {
	Shape *classify.Query
	SQL   []byte
	// Types are from the Parse, and Values from its Bind. Both are nil for a Query.
	Types  wire.Types
	Values wire.Values

	Scope   catalog.Scope
	Dialect classify.Dialect
	UTF8    bool // is the encoding of both the client and the server
	Catalog Catalog
	Rules   *conf.Database
}

// A Catalog has the methods of catalog.Catalog that tell of DDL.
type Catalog interface {
	Unchanged() catalog.Proof
	Holds(catalog.Proof) bool
}

// A Cache has the forms of the shapes that have run lately. Its zero value is ready, and
// it is safe for concurrent use.
type Cache struct {
	mu     sync.RWMutex
	shapes map[shapeKey]*shape
	bytes  atomic.Int64
}

type shapeKey struct {
	query   *classify.Query
	scope   catalog.Scope
	catalog Catalog
	mode    conf.AutoPrepare
}

// A shape holds what has been found out about one shape of SQL in one scope, until that expires.
type shape struct {
	mu         sync.Mutex
	expires    time.Duration
	proof      catalog.Proof
	generation uint64
	failed     *atomic.Bool
	runs       int
	refusal    Outcome // why none of its texts is prepared; NotHot means that there is no refusal
	layouts    *catalog.LayoutRequest
	forms      []*Form
	size       int
	swept      bool
}

// Find returns the form to run a statement in, or else says why there is none. If it
// returns a request, the caller must put that to the catalog.
func (c *Cache) Find(r *Run, now time.Duration) (*Form, Outcome, *catalog.LayoutRequest) {
	switch {
	case len(r.SQL) > maxText || r.Shape.Unparsed:
		return nil, Syntax, nil
	case !isASCII(r.SQL) && (!r.UTF8 || !utf8.Valid(r.SQL)):
		return nil, Values, nil
	}
	s := c.shape(shapeKey{r.Shape, r.Scope, r.Catalog, r.Rules.AutoPrepare})
	if s == nil {
		return nil, Full, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.swept {
		return nil, NotHot, nil
	}
	if now >= s.expires || s.failed.Load() || !r.Catalog.Holds(s.proof) {
		c.renew(s, r, now)
	}
	s.runs++
	if s.runs <= r.Rules.AutoPrepareThreshold && s.layouts == nil {
		return nil, NotHot, nil
	}
	if s.refusal != NotHot {
		return nil, s.refusal, nil
	}
	if s.layouts == nil {
		outcome := s.begin(r)
		return nil, outcome, s.layouts
	}
	f, outcome := c.form(s, r)
	return f, outcome, nil
}

func (c *Cache) shape(k shapeKey) *shape {
	c.mu.RLock()
	s := c.shapes[k]
	c.mu.RUnlock()
	if s != nil || c.bytes.Load() > MaxMemory {
		return s
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shapes == nil {
		c.shapes = map[shapeKey]*shape{}
	}
	if c.shapes[k] == nil {
		c.shapes[k] = new(shape)
	}
	return c.shapes[k]
}

func (c *Cache) resize(s *shape, size int) {
	c.bytes.Add(int64(size - s.size))
	s.size = size
}

// renew forgets all about s. A shape that has run often and lately stays hot.
func (c *Cache) renew(s *shape, r *Run, now time.Duration) {
	threshold := r.Rules.AutoPrepareThreshold
	if hot := s.runs > 2*threshold && now < s.expires+lifetime; hot {
		s.runs = threshold
	} else {
		s.runs = 0
	}
	s.expires = now + lifetime
	s.proof = r.Catalog.Unchanged()
	s.generation = pipeline.NextID()
	s.failed = new(atomic.Bool)
	s.refusal, s.layouts, s.forms = NotHot, nil, nil
	c.resize(s, shapeSize+r.Shape.Size()+len(r.Scope.SearchPath))
}

// begin judges a shape that has become hot by its syntax, and asks for its layouts.
func (s *shape) begin(r *Run) Outcome {
	names := &r.Shape.Statements[0].Names
	relations := slices.Concat(names.Writes, slices.DeleteFunc(slices.Clone(names.Reads), func(n classify.Name) bool { return slices.Contains(names.Writes, n) }))
	switch o, ok := classify.OutlineOf(r.SQL, r.Dialect); {
	case !ok:
		s.refusal = Syntax
	case r.Rules.AutoPrepare != conf.PrepareAll && (!o.Plain || len(relations) != 1 || !o.Inserts && len(o.Equated) == 0):
		s.refusal = NotByKey
	default:
		s.layouts = &catalog.LayoutRequest{Names: relations}
		return LookingUp
	}
	return s.refusal
}

func (c *Cache) form(s *shape, r *Run) (*Form, Outcome) {
	i := slices.IndexFunc(s.forms, func(f *Form) bool { return f.matches(r) })
	if i < 0 {
		if outcome := c.addForm(s, r); outcome != Prepared {
			return nil, outcome
		}
		i = len(s.forms) - 1
	}
	f := s.forms[i]
	if f.outcome != Prepared {
		return nil, f.outcome
	}
	f.runs++
	if f.runs <= min(formRuns, r.Rules.AutoPrepareThreshold) {
		return nil, Values
	}
	return f, Prepared
}

func (c *Cache) addForm(s *shape, r *Run) Outcome {
	layouts := s.layouts.Found.Load()
	switch {
	case layouts == nil:
		return LookingUp
	case len(*layouts) != len(s.layouts.Names):
		s.refusal = Relation
		return Relation
	case len(s.forms) == maxForms && r.Rules.AutoPrepareThreshold > 0:
		return Values
	case c.bytes.Load() > MaxMemory:
		return Full
	}
	o, ok := classify.OutlineOf(r.SQL, r.Dialect)
	if !ok {
		return Syntax
	}
	f := build(r, &o, *layouts)
	f.Generation, f.failed = s.generation, s.failed
	switch {
	case o.Loose:
		f.outcome = Values
	case r.Rules.AutoPrepare == conf.PrepareAll:
	case !o.Plain:
		f.outcome = NotByKey
	default:
		if outcome := judgePlan(&o, &(*layouts)[0]); outcome != Prepared {
			s.refusal = outcome
			return outcome
		}
	}
	if !f.matches(r) { // a parameter's value does not fit
		return Values
	}
	size := s.size + f.size()
	if len(s.forms) == maxForms {
		size, s.forms = size-s.forms[0].size(), s.forms[1:]
	}
	s.forms = append(s.forms, f)
	c.resize(s, size)
	return Prepared
}

// Sweep forgets the shapes that have not run lately. Call it about once a second.
func (c *Cache) Sweep(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, s := range c.shapes {
		s.mu.Lock()
		s.swept = now >= s.expires+lifetime
		if s.swept {
			c.resize(s, 0)
			delete(c.shapes, k)
		}
		s.mu.Unlock()
	}
}
