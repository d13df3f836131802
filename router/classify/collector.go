package classify

import (
	"cmp"
	"slices"
	"strings"

	"pgtandem/pipeline/wire"
)

// primaryEffects concern state that is kept on the primary.
const primaryEffects = CreatesTemp | HoldsCursor | TakesLock | ListensInCode | Opaque | ReadsSequence

// A collector gathers the facts of a statement, from a tree or from tokens.
// Its methods take names in the client's encoding.
type collector struct {
	Statement
	dialect Dialect
	inCode  bool // a function or DO, whose statements the router does not see
}

func (c *collector) because(r Reason, flags Effect) {
	c.Reason = c.Reason.Join(r)
	c.Effects.Flags |= flags
}

// spelt returns a name as the catalog spells it.
func (c *collector) spelt(name string) string {
	return Encoding(0).clip(c.dialect.Encoding.toUTF8(name), wire.MaxName)
}

func (c *collector) list(to *[]Name, name Name) {
	name = Name{c.spelt(name.Schema), c.spelt(name.Name)}
	if n := len(*to); n == 0 || (*to)[n-1] != name {
		*to = append(*to, name)
	}
}

func isTempSchema(schema string) bool {
	return schema == "pg_temp" || strings.HasPrefix(schema, "pg_temp_")
}

func (c *collector) reads(name Name) {
	if isTempSchema(name.Schema) {
		c.because(PrimaryRelation, 0)
	}
	c.because(SystemRelation(name.Name), 0)
	c.list(&c.Names.Reads, name)
}

func (c *collector) writes(name Name, defaults bool) {
	c.because(Write, 0)
	if name.Name == "pg_settings" {
		c.because(SessionState, Opaque)
	}
	c.list(&c.Names.Writes, name)
	if defaults {
		c.list(&c.Names.Inserts, name)
	}
}

func (c *collector) calls(name Name) {
	if isTempSchema(name.Schema) {
		c.because(SessionState, 0)
	}
	if setting := SettingOf(name.Name); setting != "" {
		c.sets(setting, false)
	}
	c.because(Builtin(name.Name))
	c.list(&c.Names.Functions, name)
}

// selects records a name behind a dot.
func (c *collector) selects(field string) {
	if _, effects := Builtin(field); effects&^SequenceEffects != 0 {
		c.calls(Name{Name: field})
	} else {
		c.list(&c.Names.Fields, Name{Name: field})
	}
}

// defines records DDL.
func (c *collector) defines(flags Effect) {
	c.DDL = true
	c.because(Write, flags|Unproved)
}

func (c *collector) mentions(setting string) {
	if strings.Contains(setting, ".") {
		c.Names.Settings = append(c.Names.Settings, setting)
	}
}

// sets records a change of a setting. An empty name is one that cannot be told.
func (c *collector) sets(name string, local bool) {
	to := &c.Effects.Settings
	if local {
		to = &c.Effects.Locals
	}
	name = c.dialect.Encoding.lower(name)
	c.mentions(name)
	switch {
	case name == "" && local:
		c.because(Read, SetsUnknownLocal)
	case name == "" && c.inCode: // the check at the end of the turn looks for it
		c.because(SessionState, SetsUnknownLocal|Unproved)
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
	name = c.dialect.Encoding.lower(name)
	c.mentions(name)
	c.SeesTransaction = c.SeesTransaction || isTransactionSetting(name) && name != "transaction_isolation" // which its BEGIN brings back
	if name == "" || isNodeLocalSetting(name) {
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

// unbind turns SetConfigs into effects, for a statement whose parameters we will not see.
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
	n.Fields = append(n.Fields, from.Fields...)
	n.Settings = append(n.Settings, from.Settings...)
	c.DDL, c.SeesTransaction = c.DDL || code.DDL, c.SeesTransaction || code.SeesTransaction
	n.Guessed = n.Guessed || from.Guessed
}

func (c *collector) finish() Statement {
	if c.Reason == Read && c.Effects.Flags&primaryEffects != 0 {
		c.Reason = SessionState
	}
	n := &c.Names
	for _, names := range []*[]string{&c.Effects.Settings, &c.Effects.Locals, &n.Settings, &c.Changes} {
		*names = distinct(*names, strings.Compare)
	}
	for _, names := range []*[]Name{&n.Reads, &n.Writes, &n.Inserts, &n.Functions, &n.Fields} {
		*names = distinct(*names, func(a, b Name) int {
			return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Schema, b.Schema))
		})
	}
	return c.Statement
}

// distinct returns the sorted list without repeats, in storage of just that size.
func distinct[T comparable](list []T, compare func(a, b T) int) []T {
	slices.SortFunc(list, compare)
	return slices.Clip(slices.Clone(slices.Compact(list)))
}
