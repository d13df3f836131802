package relay

import (
	"cmp"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A turn is what may have happened to the session since it was last idle.
type turn struct {
	began     time.Duration   // when it first got a server; set at the end of that request
	reason    classify.Reason // why it runs where it does
	flags     classify.Effect
	touched   []touched
	reported  []string  // parameters whose change a server has announced
	locals    []string  // settings changed until the transaction ends
	restore   []restore // startup values that the server has to be given again
	portals   []portal
	described []*statement // made by PREPARE, and still without a description
	parseKey  uint64       // not 0 once a setting that affects parsing may have changed
	pinNumber int          // how many clients of its group were pinned when it pinned this one

	wrote     bool
	async     bool // its commit may not wait for the WAL to be flushed
	undone    bool // part of it may have been rolled back
	discarded bool
	committed bool // one of its transactions has
}

// touched is a setting that has to be read back, unless it is sure to be reset.
type touched struct {
	name string
	how  touch
}

type touch uint8

const (
	bySet touch = iota
	byReset
	byCode // at a moment that we do not know, so no RESET settles it
)

type restore struct {
	pipeline.Setting
	local     bool
	committed bool // the reset is, so no later rollback may undo this
}

// expect records what a statement may do.
func (t *turn) expect(st *classify.Statement, v catalog.Verdict) {
	e := &v.Effects
	if t.flags&classify.DefinesOpaque != 0 && e.Flags&classify.ChangesCatalog == 0 && len(st.Names.Functions)+len(st.Names.Writes) > 0 {
		t.flags |= classify.Opaque // it may call that function, which the catalog cannot see yet
	}
	t.flags |= e.Flags
	switch v.Reason {
	case classify.Read, classify.NodeLocal:
	case classify.SessionState:
		t.wrote = t.wrote || readsData(st.Kind)
	default:
		t.wrote = true
	}
	if e.Flags&(classify.Opaque|classify.SetsUnknownLocal) != 0 {
		t.async, t.parseKey = true, uniqueNumber.Add(1)
	}
	if st.Kind == classify.ResetAll || st.Kind == classify.DiscardAll {
		t.parseKey = uniqueNumber.Add(1)
	}
	for _, name := range e.Locals {
		if t.changes(name); !slices.Contains(t.locals, name) {
			t.locals = append(t.locals, name)
		}
	}
	for _, name := range e.Settings {
		// SET and RESET count when they succeed: a name that they refuse might
		// not be readable either.
		if t.changes(name); st.Kind != classify.Set && st.Kind != classify.Reset {
			t.touch(name, byCode)
		}
	}
}

func (t *turn) changes(name string) {
	if name == "synchronous_commit" {
		t.async = true
	} else if session.AffectsLiterals(name) {
		t.parseKey = uniqueNumber.Add(1)
	}
}

// touch keeps the settings in the order of their last change.
func (t *turn) touch(name string, how touch) {
	name = cmp.Or(formerNames[name], name)
	if i := slices.IndexFunc(t.touched, func(s touched) bool { return s.name == name }); i >= 0 {
		if t.touched[i].how == byCode {
			how = byCode
		}
		t.touched = slices.Delete(t.touched, i, i+1)
	}
	t.touched = append(t.touched, touched{name, how})
	if name == "session_authorization" { // it resets the role, so that has to be replayed behind it
		t.touch("role", how)
	}
}

// knows reports whether a change of the setting is accounted for.
func (t *turn) knows(name string) bool {
	return slices.Contains(t.locals, name) || slices.ContainsFunc(t.touched, func(s touched) bool { return s.name == name })
}

var formerNames = map[string]string{"sort_mem": "work_mem", "vacuum_mem": "maintenance_work_mem"}
