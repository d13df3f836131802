package classify

import (
	"slices"
	"strings"

	"pgtandem/pipeline/wire"
)

// Add makes e the union of e and other. It writes to no existing slice of
// either, and keeps none of other's.
func (e *Effects) Add(other Effects) {
	e.Flags |= other.Flags
	e.Settings = union(e.Settings, other.Settings)
	e.Locals = union(e.Locals, other.Locals)
}

func union(to, from []string) []string {
	had := len(to)
	for _, name := range from {
		if !slices.Contains(to, name) {
			if len(to) == had {
				to = slices.Clip(to)
			}
			to = append(to, name)
		}
	}
	return to
}

// Join returns the reason to give when both apply: not Read, and else the
// one declared first.
func (r Reason) Join(other Reason) Reason {
	if r == Read || other != Read && other < r {
		return other
	}
	return r
}

const (
	// primaryEffects concern state that is kept on the primary.
	primaryEffects = CreatesTemp | HoldsCursor | TakesLock | ListensInCode | Opaque | ReadsSequence
	// checkableEffects are those that the server can be asked about afterwards.
	checkableEffects = CreatesTemp | HoldsCursor | TakesLock | ListensInCode | Releases | AdvancesSequence
)

// A collector gathers the facts of a statement, from a tree or from tokens.
// Its methods take names in the client's encoding.
type collector struct {
	Statement
	dialect Dialect
}

func (c *collector) because(r Reason, flags Effect) {
	c.Reason = c.Reason.Join(r)
	c.Effects.Flags |= flags
}

// list adds a name as the catalog spells it.
func (c *collector) list(to *[]string, name string) {
	name = Encoding(0).clip(c.dialect.Encoding.toUTF8(name), wire.MaxName)
	if n := len(*to); n == 0 || (*to)[n-1] != name {
		*to = append(*to, name)
	}
}

func isTempSchema(schema string) bool {
	return schema == "pg_temp" || strings.HasPrefix(schema, "pg_temp_")
}

func (c *collector) reads(schema, name string) {
	if isTempSchema(schema) {
		c.because(PrimaryRelation, 0)
	}
	c.because(SystemRelation(name), 0)
	c.list(&c.Names.Reads, name)
}

func (c *collector) writes(name string, defaults bool) {
	c.because(Write, 0)
	if name == "pg_settings" {
		c.because(SessionState, Opaque)
	}
	c.list(&c.Names.Writes, name)
	if defaults {
		c.list(&c.Names.Inserts, name)
	}
}

func (c *collector) calls(schema, name string) {
	if isTempSchema(schema) {
		c.because(SessionState, 0)
	}
	if name == "set_limit" { // of pg_trgm, which is compiled
		c.sets("pg_trgm.similarity_threshold", false)
	}
	c.because(Builtin(name))
	c.list(&c.Names.Functions, name)
}

// sets records a change of a setting. An empty name is one that cannot be told.
func (c *collector) sets(name string, local bool) {
	to := &c.Effects.Settings
	if local {
		to = &c.Effects.Locals
	}
	switch name = c.dialect.Encoding.lower(name); {
	case name == "" && local:
		c.because(Read, SetsUnknownLocal)
	case name == "", name == "seed":
		c.because(SessionState, Opaque)
	case isTransactionSetting(name):
		c.because(SessionState, 0)
	case name == "session_authorization":
		*to = append(*to, name, "role")
	default:
		*to = append(*to, name)
	}
}

func (c *collector) shows(name string) {
	if name == "" || isNodeLocalSetting(c.dialect.Encoding.lower(name)) {
		c.because(NodeLocal, 0)
	}
}

// setConfig records a call of set_config, in which a name that is neither a
// literal nor a parameter is empty.
func (c *collector) setConfig(call SetConfig) {
	call.Name = c.dialect.Encoding.lower(call.Name)
	ordinary := call.Name != "" && call.Name != "seed" && !isTransactionSetting(call.Name)
	if call.NameParam != 0 || call.LocalParam != 0 && ordinary {
		c.SetConfigs = append(c.SetConfigs, call)
		return
	}
	c.sets(call.Name, call.Local)
}

// unbind judges SetConfigs where no bind parameters will be known.
func (c *collector) unbind() {
	for _, call := range c.SetConfigs {
		c.sets(call.Name, call.Local)
	}
	c.SetConfigs = nil
}

// runs adds the facts of code that the statement runs.
func (c *collector) runs(code *Statement) {
	c.because(code.Reason, code.Effects.Flags)
	c.Effects.Settings = append(c.Effects.Settings, code.Effects.Settings...)
	c.Effects.Locals = append(c.Effects.Locals, code.Effects.Locals...)
	n, from := &c.Names, &code.Names
	n.Reads = append(n.Reads, from.Reads...)
	n.Writes = append(n.Writes, from.Writes...)
	n.Inserts = append(n.Inserts, from.Inserts...)
	n.Functions = append(n.Functions, from.Functions...)
	n.Operators = append(n.Operators, from.Operators...)
	n.Guessed = n.Guessed || from.Guessed
}

// defines adds what can be checked afterwards of a function's body, because
// the catalog cannot see the function until its transaction commits.
func (c *collector) defines(body *Statement) {
	c.runs(&Statement{Names: body.Names, Effects: Effects{
		Flags: body.Effects.Flags & checkableEffects, Settings: body.Effects.Settings, Locals: body.Effects.Locals,
	}})
	if body.Effects.Flags&Opaque != 0 {
		c.Effects.Flags |= DefinesOpaque
	}
	c.Names.Guessed = true // they need not exist yet
}

func (c *collector) finish() Statement {
	if c.Reason == Read && c.Effects.Flags&primaryEffects != 0 {
		c.Reason = SessionState
	}
	n := &c.Names
	for _, names := range []*[]string{
		&c.Effects.Settings, &c.Effects.Locals, &n.Reads, &n.Writes, &n.Inserts, &n.Functions, &n.Operators,
	} {
		slices.Sort(*names)
		*names = slices.Clip(slices.Clone(slices.Compact(*names)))
	}
	return c.Statement
}
