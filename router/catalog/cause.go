package catalog

import (
	"slices"
	"strings"

	"pgtandem/router/classify"
)

// A Cause is an object that sends a statement to the primary, or that may change its session.
type Cause struct {
	Reason classify.Reason
	Flags  classify.Effect
	// Path leads from a name in the statement to the object, as in "view v > table t > policy p > function f".
	Path string
}

// maxCauses is how many causes are kept for one name.
const maxCauses = 8

// noteCause keeps the first object of each kind that the walk comes to.
func (w *walk) noteCause(v *Verdict) {
	c := Cause{Reason: v.Reason, Flags: v.Effects.Flags}
	if c.Reason == classify.Read && v.declaredVolatile {
		c.Reason = classify.VolatileFunction
	}
	known := func(other Cause) bool { return other.Reason == c.Reason && other.Flags == c.Flags }
	if c != (Cause{}) && len(w.causes) < maxCauses && !slices.ContainsFunc(w.causes, known) {
		c.Path = strings.Join(slices.Compact(slices.Clone(w.path)), " > ") // a view's rule refers to the view
		w.causes = append(w.causes, c)
	}
}

// Causes returns the known causes behind a statement's names. They are only shown to people.
func (c *Catalog) Causes(scope Scope, s *classify.Statement) (causes []Cause) {
	if !runsCode(s) {
		return nil
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.general.eachName(&s.Names, func(k nameKey, _ bool) {
		if e := c.entries[scope][k]; e != nil {
			causes = append(causes, e.causes...)
		}
	})
	if g := &c.general; g.culprit != "" {
		causes = append(causes, Cause{g.untraced.Reason, g.untraced.Effects.Flags, "a cast, an operator, a type or an index > function " + g.culprit})
	}
	return causes
}
