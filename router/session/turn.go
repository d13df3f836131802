package session

import (
	"cmp"
	"slices"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// A Turn is what may have happened to the session since it was last idle.
type Turn struct {
	Effects     classify.Effect // of all its statements
	Wrote       bool
	AsyncCommit bool // its commit may not wait for the WAL to be flushed
	Undone      bool // part of it may have been rolled back
	Discarded   bool // it ran DISCARD ALL
	Committed   bool // one of its transactions has committed

	names        *turnNames // nil in a usual turn, so that an idle client is small
	pathChanged  bool       // its search_path or its role may have changed
	setsAnything bool       // it may have changed a setting, if only until its transaction ends
	defined      bool       // it has run DDL
	checked      bool       // a Check has told what its unproved statements did
	// parseKey is 0 until a setting that affects parsing may have changed. Each
	// such change gives it a value that no other turn has.
	parseKey uint64
}

// turnNames are the settings, sequences and statements that a turn has had to do with.
type turnNames struct {
	touched   []touched // in the order of their last change
	locals    []string  // changed until the transaction ends
	reported  []string  // parameters whose change a server has announced
	restores  []restore
	sequences []string          // that it may have drawn from; see Draw
	sets      pipeline.Settings // for some settings, the text of their last SET
	// mentioned are the words in its unproved SQL that may be names of settings.
	mentioned []string
	prepared  []*Statement
	// unsettled were parsed in the present request, under settings that are not known yet.
	unsettled []*Statement
}

var noNames turnNames

// noted returns the turn's names for reading.
func (t *Turn) noted() *turnNames { return cmp.Or(t.names, &noNames) }

// edit returns them for a change.
func (t *Turn) edit() *turnNames {
	if t.names == nil {
		t.names = new(turnNames)
	}
	return t.names
}

// Prepared returns the statements that the turn's PREPAREs made, which have yet to be described.
func (t *Turn) Prepared() []*Statement { return t.noted().prepared }

// SetPrepared replaces them.
func (t *Turn) SetPrepared(list []*Statement) { t.edit().prepared = list }

// touched is a setting that has to be read back, unless it is sure to be reset.
type touched struct {
	name string
	how  touch
}

type touch uint8

const (
	bySet touch = iota
	byReset
	byCode // at a moment that we do not know, so a later RESET does not settle it
)

// Expect records what a statement that is being sent may do. reason is why it
// needs the primary, or Read.
func (t *Turn) Expect(st *classify.Statement, reason classify.Reason, e *classify.Effects) {
	t.Effects |= e.Flags
	if t.defined && !st.DDL && (st.Kind.ReadsData() || st.Kind == classify.CopyIn) {
		t.Effects |= classify.Unproved // its names may mean a table that only this transaction sees
	}
	t.defined = t.defined || st.DDL
	t.pathChanged = t.pathChanged || ChangesSearchPath(st, e)
	t.setsAnything = t.setsAnything || t.pathChanged || len(e.Settings)+len(e.Locals) > 0
	if e.ChangesDialect() {
		t.Effects |= classify.Unproved // what was sent behind it has been read the old way
	}
	switch reason {
	case classify.Read, classify.NodeLocal:
	case classify.SessionState:
		t.Wrote = t.Wrote || st.Kind.ReadsData()
	default:
		t.Wrote = true
	}
	if e.Flags&classify.WritesUnflushed != 0 || reason == classify.Utility {
		t.Wrote, t.AsyncCommit = true, true
	}
	if e.Flags&(classify.Opaque|classify.SetsUnknownLocal) != 0 {
		t.AsyncCommit, t.parseKey = true, pipeline.NextID()
	}
	if st.Kind == classify.ResetAll || st.Kind == classify.DiscardAll {
		t.parseKey = pipeline.NextID()
	}
	for _, name := range e.Locals {
		t.expectChange(name)
		if len(t.noted().locals) < maxSettings && !slices.Contains(t.noted().locals, name) {
			t.edit().locals = append(t.edit().locals, name)
		}
	}
	for _, name := range e.Settings {
		t.expectChange(name)
		// SET and RESET count only when they succeed, because a name that they
		// refuse might not be readable either.
		if st.Kind != classify.Set && st.Kind != classify.Reset {
			t.touch(name, byCode)
		}
	}
}

// ChangesSearchPath reports whether names may mean something else after a statement.
func ChangesSearchPath(st *classify.Statement, e *classify.Effects) bool {
	return e.ChangesSearchPath() || st.Kind == classify.ResetAll || st.Kind == classify.DiscardAll
}

func (t *Turn) expectChange(setting string) {
	if setting == "synchronous_commit" {
		t.AsyncCommit = true
	} else if AffectsLiterals(setting) {
		t.parseKey = pipeline.NextID()
	}
}

// formerNames leads from old names of settings, which servers still accept, to the present ones.
var formerNames = map[string]string{"sort_mem": "work_mem", "vacuum_mem": "maintenance_work_mem"}

func (t *Turn) touch(name string, how touch) {
	name = cmp.Or(formerNames[name], name)
	if i := t.indexOf(name); i >= 0 {
		if t.noted().touched[i].how == byCode {
			how = byCode
		}
		t.edit().touched = slices.Delete(t.noted().touched, i, i+1)
	}
	if len(t.noted().touched) > maxSettings {
		t.Effects |= classify.Opaque
		return
	}
	t.edit().touched = append(t.edit().touched, touched{name, how})
	if name == "session_authorization" { // it resets the role, so that has to be replayed behind it
		t.touch("role", how)
	}
}

func (t *Turn) indexOf(setting string) int {
	return slices.IndexFunc(t.noted().touched, func(s touched) bool { return s.name == setting })
}

func (t *Turn) hasTouched(setting string) bool { return t.indexOf(setting) >= 0 }

// ChangedLiterals reports whether SQL may have been read under other settings than the turn began with.
func (t *Turn) ChangedLiterals() bool { return t.parseKey != 0 }

// ChangedSettings reports whether a setting may have changed beyond the transaction.
func (t *Turn) ChangedSettings() bool { return len(t.noted().touched) > 0 }

// settableParameters are the settings whose changes a server announces.
var settableParameters = []string{
	"application_name", "client_encoding", "datestyle", "default_transaction_read_only", "intervalstyle",
	"search_path", "session_authorization", "standard_conforming_strings", "timezone",
}

// ParameterChanged takes the name in a ParameterStatus. If that came while the
// client's own statements ran, code that we could not see into may have set it.
func (t *Turn) ParameterChanged(parameter string, byClient bool) {
	if !slices.Contains(t.noted().reported, parameter) {
		t.edit().reported = append(t.edit().reported, parameter)
	}
	name := FoldName(parameter)
	if byClient && slices.Contains(settableParameters, name) && !slices.Contains(t.noted().locals, name) && !t.hasTouched(name) {
		t.expectChange(name)
		t.touch(name, byCode)
	}
}

// ChangedParameters reports whether a server has announced a change in this turn.
func (t *Turn) ChangedParameters() bool { return len(t.noted().reported) > 0 }

// Lose forgets a turn whose server was lost. The client may have been told of
// parameters that the next server has to correct, so their names stay.
func (t *Turn) Lose() { *t = Turn{names: &turnNames{reported: t.noted().reported}} }
