package session

import (
	"slices"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// Compiled is what code has left on a server that depends on the settings it ran under.
type Compiled struct {
	// Plans means that functions may have plans there, which a reset can drop.
	Plans bool
	// TempBuffers means that it may have used a temporary table, after which that setting cannot be changed.
	TempBuffers bool

	libraries []string // that it has loaded, by the names of their settings
	// The rest is about code with the effect BindsSession. Only a new connection undoes that.
	with   *Settings // nil if there has been none
	client uint64    // the only one that it suits, unless 0
}

// Ran records that the server runs a statement of the client. Call it after Turn.Expect.
func (c *Compiled) Ran(s *State, client uint64, userCode bool) {
	t := &s.Turn
	c.Plans = c.Plans || userCode || t.Effects&classify.Unproved != 0
	c.TempBuffers = c.TempBuffers || t.defined || t.Effects&classify.Unproved != 0
	if t.Effects&classify.BindsSession == 0 {
		return
	}
	c.with = s.Settings
	if t.setsAnything {
		c.client = client
	}
}

// Suits reports whether the client may use the server, because all that cannot be undone
// there is as it would be under the client's own settings.
func (c *Compiled) Suits(s *State, client uint64) bool {
	if c.hasOthersLibrary(s.Settings) {
		return false
	}
	if c.with == nil {
		return true
	}
	if c.client != 0 && c.client != client {
		return false
	}
	relevant := func(s *Settings) pipeline.Settings {
		return slices.DeleteFunc(slices.Clone(s.list), func(s pipeline.Setting) bool { return s.Name == "application_name" })
	}
	return c.with.Equal(s.Settings) || slices.Equal(relevant(c.with), relevant(s.Settings))
}

// TempBuffers is the name of the setting that a session cannot change once it has used a temporary table.
const TempBuffers = "temp_buffers"

// ChangesTempBuffers reports whether replaying the client's settings or its journal would set
// temp_buffers on a server that has the settings others and the leftovers left.
func (s *State) ChangesTempBuffers(others *Settings, left Leftovers) bool {
	_, has := s.Settings.Lookup(TempBuffers)
	replayed := has && (left != 0 || !s.Settings.Equal(others))
	return replayed || s.Turn.hasTouched(TempBuffers) || slices.Contains(s.Turn.noted().locals, TempBuffers)
}
