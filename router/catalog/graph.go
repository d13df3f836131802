package catalog

import (
	"slices"

	"pgtandem/router/classify"
)

// A graph is what has been read of the system catalog: what names mean, and what
// objects lead to. Verdicts are drawn from it without a server.
type graph struct {
	meanings map[meaningKey]*meaning
	objects  map[objectKey]*object
}

// A meaningKey is a name in one schema, or in anySchema.
type meaningKey struct {
	function bool
	classify.Name
}

// maxMeanings is the most objects that one name is followed to. resolve.sql depends on its value.
const maxMeanings = 100

// A meaning is the objects that have a name.
type meaning struct {
	oids    []uint32 // 0 stands for a type
	unclear bool     // there are too many, or the name cannot be put to the server
	buckets []bucket
}

// wanted is what a graph lacks.
type wanted struct {
	meanings map[meaningKey]bool
	objects  map[objectKey]bool
}

func newWanted() wanted { return wanted{map[meaningKey]bool{}, map[objectKey]bool{}} }

func (w wanted) empty() bool { return len(w.meanings)+len(w.objects) == 0 }

// A walk gathers all that one name leads to. Its entry is complete only if it has
// added nothing to wanted.
type walk struct {
	entry
	graph   *graph
	general *general
	wanted  wanted

	// A function that has a search_path or a role of its own passes them on to what it
	// calls. So each name in a source is looked for under all that the walk has met.
	scope    Scope
	paths    []string
	roles    []string
	schemas  []string
	seen     map[step]bool
	path     []string // to the object at hand, for a Cause
	pathSets bool     // some code sets search_path or the role
}

// A step is an object, and how the walk has come to it.
type step struct {
	objectKey
	inImmutable, vouchedFor bool
	inUsers                 bool // through an object of a user's
}

// walkFrom returns the entry for what start visits. It walks again for as long as the
// functions that it meets add schemas to look in.
func (g *graph) walkFrom(scope Scope, general *general, wanted wanted, start func(*walk)) *entry {
	w := walk{graph: g, general: general, wanted: wanted, scope: scope, paths: []string{scope.SearchPath}, roles: []string{scope.Role}}
	for before := -1; len(w.schemas) != before; {
		before = len(w.schemas)
		w.widen()
		if len(w.schemas) != before {
			w.entry, w.seen = entry{}, map[step]bool{}
			start(&w)
		}
	}
	slices.Sort(w.buckets)
	w.buckets = slices.Clone(slices.Compact(w.buckets))
	return new(w.entry)
}

// widen adds the schemas of the paths and roles that have been met.
func (w *walk) widen() {
	add := func(schemas []string) {
		for _, schema := range schemas {
			if !slices.Contains(w.schemas, schema) {
				w.schemas = append(w.schemas, schema)
			}
		}
	}
	if w.scope == AnySchema || w.pathSets {
		add(AnySchema.schemas())
		return
	}
	for _, path := range w.paths {
		for _, role := range w.roles {
			add(Scope{path, role}.schemas())
		}
	}
}

// name visits what a name means, and reports whether it means anything.
func (w *walk) name(k nameKey, from step) (found bool) {
	schemas := w.schemas
	if k.Schema != "" {
		schemas = []string{k.Schema}
	}
	if k.kind != function {
		w.Proof.reach.Add(reachOf(k.Name.Name))
	}
	for _, schema := range schemas {
		key := meaningKey{k.kind == function, classify.Name{Schema: schema, Name: k.Name.Name}}
		m := w.graph.meanings[key]
		if m == nil {
			w.wanted.meanings[key] = true
			continue
		}
		w.buckets = append(w.buckets, m.buckets...)
		if m.unclear {
			w.because(classify.UnknownName, classify.Unproved)
		}
		found = found || m.unclear || len(m.oids) > 0
		for _, oid := range m.oids {
			if oid != 0 {
				w.visit(objectKey{k.kind, oid}, from)
			}
		}
	}
	return found || k.kind == function && (newSyntax[k.Name.Name] || laterBuiltIn[k.Name.Name] && k.Schema == "pg_catalog")
}

func (w *walk) visit(k objectKey, from step) {
	from.objectKey = k
	if w.seen[from] {
		return
	}
	w.seen[from] = true
	if k.kind == writeRelation || k.kind == insertRelation {
		w.visit(objectKey{k.kind - 1, k.oid}, from) // an insert is a write, and a write is a read
	}
	o := w.graph.objects[k]
	if o == nil {
		w.wanted.objects[k] = true
		return
	}
	from.vouchedFor, from.inImmutable = from.vouchedFor || o.vouchedFor, from.inImmutable || o.immutable
	from.inUsers = from.inUsers || k.oid >= firstUserOID
	outer := w.path
	defer func() { w.path = outer }()
	here := append(slices.Clip(outer), o.noun+" "+o.name)
	w.path = here
	w.take(o, from)
	for _, used := range o.uses {
		if part := o.through[used.oid]; part != "" {
			w.path = append(w.path, part)
		}
		w.visit(used, from)
		w.path = here
	}
	if o.names != nil {
		w.general.eachName(o.names, func(k nameKey, guessed bool) {
			if !w.name(k, from) && !guessed && !from.vouchedFor {
				w.because(classify.UnknownName, classify.Unproved)
			}
		})
	}
}

// take adds what is true of o itself.
func (w *walk) take(o *object, at step) {
	v := o.Verdict
	if o.name == "" { // it was dropped while we were reading
		v.because(classify.UnknownName, classify.Unproved)
	}
	unprovedSource := v.Effects.Flags&classify.Unproved != 0 && o.names != nil
	mayVary := o.readsSession || o.changesByItself || at.kind != function || unprovedSource
	if at.inImmutable && mayVary {
		v.Effects.Flags |= classify.FreezesValues
	}
	if at.inUsers && classify.TakesBackendIDs(o.name) {
		v.Asks |= classify.AsksBackends
	}
	if at.vouchedFor {
		v.Effects = classify.Effects{Sequences: v.Effects.Sequences, Flags: v.Effects.Flags & (classify.SequenceEffects | classify.WritesUnflushed | classify.ChangesCatalog)}
	}
	w.add(&v)
	w.noteCause(&v)
	w.buckets = append(w.buckets, o.buckets...)

	if o.searchPath != "" && !slices.Contains(w.paths, o.searchPath) {
		w.paths = append(w.paths, o.searchPath)
	}
	if o.owner != "" && !slices.Contains(w.roles, o.owner) {
		w.roles = append(w.roles, o.owner)
	}
	w.pathSets = w.pathSets || v.Effects.ChangesSearchPath()
}

// forEveryStatement takes the verdict on code that any statement may reach unseen, and
// returns what that adds to the verdict on every statement.
func forEveryStatement(v *Verdict) (all Verdict) {
	const harmless = classify.OpensCursor | classify.FreezesValues | classify.BindsSession | classify.WritesUnflushed
	writes := v.Reason == classify.Write || v.Reason == classify.Utility || v.Reason == classify.VolatileFunction
	if writes || v.Effects.Flags&^harmless != 0 || len(v.Effects.Settings)+len(v.Effects.Locals) > 0 {
		all.because(classify.Read, classify.Unproved)
	}
	all.because(classify.Read, v.Effects.Flags&(classify.FreezesValues|classify.BindsSession))
	switch {
	case v.Reason == classify.SessionState || v.Effects.Flags&(classify.TakesLock|classify.Opaque|classify.ListensInCode) != 0:
		all.because(classify.SessionState, 0) // a replica cannot keep such state
	case v.Effects.Flags&classify.Unproved == 0:
		all.because(v.Reason, 0) // it is known to need the primary, and is not merely declared so
	}
	return all
}
