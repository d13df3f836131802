package session

import (
	"fmt"
	"slices"
	"unique"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/identity"
)

// A Statement is one of a client's prepared statements.
type Statement struct {
	Name string
	Text string
	// Rewritten is what a server gets in place of Text, unless it is nil.
	Rewritten *identity.Text
	Types     []uint32        // as the client gave them
	Query     *classify.Query // what a Bind of it runs
	BySQL     bool            // Text is the PREPARE that made it
	// Description is what a server first said of it. The client may rely on that
	// for good, so a server that differs must not run it.
	Description Description

	source     unique.Handle[source] // of a named one
	keySource  unique.Handle[source] // the same, with a digest for a long text
	serial     uint64                // of a named one; higher for a later one
	private    bool                  // parsing it may give a value that is good for this client alone
	parsedWith *Settings             // what its text was first read with, if that is known
}

type source struct{ text, types string }

// maxUnsettled bounds turnNames.unsettled, since a pipeline can be endless.
const maxUnsettled = 1000

// NewStatement returns the statement that a Parse makes, without defining it.
func (s *State) NewStatement(name string, sql []byte, types wire.Types, q *classify.Query) *Statement {
	st := &Statement{Name: name, Types: types.OIDs(), Query: q}
	if last := s.Statements.unnamed; last != nil && last.Text == string(sql) {
		st.Text = last.Text
	} else {
		st.Text = string(sql)
	}
	st.Rewritten = identity.ForPreparing(sql, s.Dialect, st.Facts())
	if name != "" { // all clients that prepare one text share its memory
		st.source, st.serial = unique.Make(source{st.Text, string(types)}), pipeline.NextID()
		st.Text, st.keySource = st.source.Value().text, withoutLongText(st.source, sql)
		st.private = classify.ReadsClock(sql)
	}
	if s.Turn.parseKey == 0 {
		st.parsedWith = s.Settings
	} else if len(s.Turn.noted().unsettled) < maxUnsettled {
		s.Turn.edit().unsettled = append(s.Turn.edit().unsettled, st)
	}
	return st
}

// OwnStatement returns a statement that we prepare for clients who have that role. The
// right to use a schema is checked only when it is parsed.
func OwnStatement(sql string, types []uint32, role string) *Statement {
	key := fmt.Sprint("own", types, role) // a client's types would begin with their count
	return &Statement{Text: sql, Types: types, keySource: withoutLongText(unique.Make(source{sql, key}), []byte(sql))}
}

// NewSQLStatement returns the statement that a PREPARE makes, without defining it.
func (s *State) NewSQLStatement(sql []byte, prepare *classify.Statement) *Statement {
	q := &classify.Query{Statements: []classify.Statement{{Reason: classify.Unparsed, Effects: classify.Effects{Flags: classify.Opaque}}}}
	if prepare.Prepared != nil {
		q.Statements[0] = *prepare.Prepared
	}
	st := s.NewStatement(prepare.Name, sql, nil, q)
	st.BySQL = true
	return st
}

// SettleStatements records how the statements of an answered request were read,
// where the turn had changed that. The server reports the settings that matter.
func (s *State) SettleStatements(onServer pipeline.Settings) {
	if len(s.Turn.noted().unsettled) == 0 {
		return
	}
	list := slices.Clone(s.Settings.list)
	for _, name := range s.Turn.noted().reported {
		value, _ := onServer.Lookup(name)
		list = withSetting(list, FoldName(name), value, true)
	}
	with := newSettings(list)
	for _, st := range s.Turn.edit().unsettled {
		st.parsedWith = with
	}
	s.Turn.edit().unsettled = nil
}

// Facts returns the facts of the statement's SQL, or nil unless that is exactly
// one statement.
func (st *Statement) Facts() *classify.Statement {
	if st.Query == nil || len(st.Query.Statements) != 1 {
		return nil
	}
	return &st.Query.Statements[0]
}

// SQL returns the text for a server.
func (st *Statement) SQL() string {
	if st.Rewritten != nil {
		return st.Rewritten.SQL
	}
	return st.Text
}

// ReadsClock reports whether its text may have a literal such as 'now'.
func (st *Statement) ReadsClock() bool {
	return st.private || st.Name == "" && classify.ReadsClock([]byte(st.Text))
}

// ResolvedTypes returns the parameter types to parse the statement again with.
// They are the ones first inferred, which a change of schema does not change.
func (st *Statement) ResolvedTypes() []uint32 {
	if !st.Description.Known() {
		return st.Types
	}
	return wire.Types(st.Description.handle.Value().parameters).OIDs()
}

// A StatementKey is equal for named statements, of any clients, that one copy on
// a server can stand for.
type StatementKey struct {
	source   unique.Handle[source]
	literals unique.Handle[string]
	path     unique.Handle[string] // the server would parse again by itself, but slowly
	turn     uint64                // not 0 if the settings are not known
	private  uint64                // the serial of a statement that must not be shared
}

// KeyOf returns the key of one of the client's named statements, as of now.
func (s *State) KeyOf(st *Statement) StatementKey {
	key := StatementKey{st.keySource, s.Settings.literals, s.Settings.path, s.Turn.parseKey, 0}
	if st.private {
		key.private = st.serial
	}
	if st.parsedWith != nil && key.turn == 0 {
		key.literals = st.parsedWith.literals
	}
	return key
}

// AroundParse returns the statements to run before and after st is parsed again,
// so that its literals are read as they first were. There are none unless the
// client has changed DateStyle or the like since.
func (s *State) AroundParse(st *Statement) (before, after []string) {
	then, now, facts := st.parsedWith, s.Settings, st.Facts()
	if then == nil || then.SameLiterals(now) || s.Turn.ChangedLiterals() || s.Status == wire.Failed {
		return nil, nil
	}
	if facts != nil && !facts.Kind.ReadsData() && then.sameTokens(now) {
		return nil, nil
	}
	return switchLiteralsSQL(now, then), switchLiteralsSQL(then, now)
}
