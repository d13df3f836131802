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

// Ran takes a statement of a client's turn, which has been expected already.
func (c *Compiled) Ran(s *State, client uint64, userCode bool) {
	t := &s.Turn
	c.Plans = c.Plans || userCode || t.Effects&classify.Unproved != 0
	c.TempBuffers = c.TempBuffers || t.defined || t.Effects&classify.Unproved != 0
	if t.Effects&classify.BindsSession == 0 {
		return
	}
	if c.with = s.Settings; t.setsAnything {
		c.client = client
	}
}

// Suits reports whether the client would have compiled the same.
func (c *Compiled) Suits(s *State, client uint64) bool {
	if c.hasOthersLibrary(s.Settings) {
		return false
	}
	if c.with == nil || c.client != 0 && c.client != client {
		return c.with == nil
	}
	relevant := func(s *Settings) pipeline.Settings {
		return slices.DeleteFunc(slices.Clone(s.list), func(s pipeline.Setting) bool { return s.Name == "application_name" })
	}
	return c.with.Equal(s.Settings) || slices.Equal(relevant(c.with), relevant(s.Settings))
}

// TempBuffers is the setting.
const TempBuffers = "temp_buffers"

// ChangesTempBuffers reports whether the client's settings or its journal would set that on a server
// which has other settings, or is about to be reset.
func (s *State) ChangesTempBuffers(others *Settings, left Leftovers) bool {
	_, has := s.Settings.Lookup(TempBuffers)
	return has && (left != 0 || !s.Settings.Equal(others)) || s.Turn.indexOf(TempBuffers) >= 0 || slices.Contains(s.Turn.noted().locals, TempBuffers)
}
