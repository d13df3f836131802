package session

import (
	"slices"
	"strings"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// This file recognises a SET that changes nothing. A server has many spellings for one value,
// so we go by the text: the SET that made a value would make it again.

const (
	maxRepeatedText = 500 // the length of such a text
	maxRepeated     = 8   // how many a session remembers
)

// ExpectSet takes the text of a SET that is being sent.
func (t *Turn) ExpectSet(st *classify.Statement, sql string) {
	names := t.edit()
	if formerNames[st.Name] != "" {
		names.sets = nil
		return
	}
	names.sets = slices.DeleteFunc(names.sets, func(s pipeline.Setting) bool { return slices.Contains(st.Effects.Settings, s.Name) })
	if canRepeat(st, sql) && len(names.sets) < maxRepeated {
		names.sets = append(names.sets, pipeline.Setting{Name: st.Name, Value: trimmed(sql)})
	}
}

// canRepeat reports whether a SET is sure to have the same result if it runs again. Backslashes and
// characters beyond ASCII are read differently under other settings, and the right to a role can be revoked.
func canRepeat(st *classify.Statement, sql string) bool {
	return len(st.Effects.Settings) == 1 && !isRole(st.Name) && len(sql) <= maxRepeatedText &&
		!strings.ContainsFunc(sql, func(r rune) bool { return r == '\\' || r > '~' })
}

// madeBy returns Settings.madeBy for the end of the turn.
func (s *State) madeBy() (list pipeline.Settings) {
	t := &s.Turn
	if t.hasTouched("role") { // the new role may have no right to the same SET
		return nil
	}
	for _, set := range s.Settings.madeBy {
		if !t.hasTouched(set.Name) {
			list = append(list, set)
		}
	}
	for _, set := range t.noted().sets {
		if i := t.indexOf(set.Name); i >= 0 && t.names.touched[i].how == bySet && !t.Undone && t.Effects&classify.Unproved == 0 {
			list = append(list, set)
		}
	}
	return list[max(0, len(list)-maxRepeated):]
}

// Repeats reports whether the SET st, whose text is sql, is sure to succeed and to change nothing.
func (s *State) Repeats(st *classify.Statement, sql []byte) bool {
	made, ok := s.Settings.madeBy.Lookup(st.Name)
	return ok && made == trimmed(string(sql)) && !s.Turn.setsAnything
}

func trimmed(sql string) string { return strings.Trim(sql, "; \t\r\n") }
