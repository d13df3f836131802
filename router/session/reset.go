package session

import (
	"cmp"
	"slices"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// A reset must return to the values of the client's startup packet, but a pooled
// server returns to its own. So the client's values are set again behind each
// reset, before anything can see the difference. That is called a restore.

type restore struct {
	pipeline.Setting
	local     bool
	committed bool // the reset is committed, so no later rollback may undo this
}

// resets reports whether st resets the setting.
func resets(st *classify.Statement, name string) bool {
	if isLibrary(name) {
		return false
	}
	switch st.Kind {
	case classify.Reset:
		same := func(other string) bool { return cmp.Or(formerNames[other], other) == cmp.Or(formerNames[name], name) }
		return same(st.Name) || slices.ContainsFunc(st.Effects.Settings, same)
	case classify.ResetAll:
		return !isRole(name)
	case classify.DiscardAll:
		return true
	default:
		return false
	}
}

func (s *State) restoresAfter(st *classify.Statement) (list []restore) {
	for _, setting := range s.startup.list {
		if resets(st, setting.Name) {
			local := st.Kind == classify.Reset && len(st.Effects.Settings) == 0
			list = append(list, restore{Setting: setting, local: local, committed: st.Kind == classify.DiscardAll})
		}
	}
	return list
}

func restoreSQL(list []restore) (sql []string) {
	for _, r := range list {
		sql = append(sql, setSQL(r.Setting, r.local))
	}
	return sql
}

// RestoreSQL returns the statements that must follow st, if it resets startup settings.
func (s *State) RestoreSQL(st *classify.Statement) []string { return restoreSQL(s.restoresAfter(st)) }

// SettingChanged records a SET or a reset that has completed. Unless RestoreSQL
// was sent behind it already, the turn now owes the server that.
func (s *State) SettingChanged(st *classify.Statement, restored bool) {
	how := byReset
	if st.Kind == classify.Set {
		how = bySet
	}
	names := slices.Clone(st.Effects.Settings)
	if st.Kind == classify.ResetAll || st.Kind == classify.DiscardAll {
		for _, setting := range slices.Concat(s.startup.list, s.Settings.list) {
			names = append(names, setting.Name)
		}
		for _, setting := range s.Turn.noted().touched {
			names = append(names, setting.name)
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !resets(st, name) })
	}
	for _, name := range names {
		s.Turn.touch(name, how)
	}
	if !restored {
		s.Turn.edit().restores = append(s.Turn.edit().restores, s.restoresAfter(st)...)
	}
}

// OwesRestores reports whether the server lacks startup settings that were reset.
func (t *Turn) OwesRestores() bool { return len(t.noted().restores) > 0 }

// TakeRestores returns the statements that the turn owes. With commit, they must
// be committed before anything else runs.
func (t *Turn) TakeRestores() (sql []string, commit bool) {
	if !t.OwesRestores() {
		return nil, false
	}
	owed := t.noted().restores
	t.edit().restores = nil
	return restoreSQL(owed), owed[0].committed
}
