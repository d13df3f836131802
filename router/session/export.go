package session

import (
	"encoding/binary"
	"slices"
	"unique"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// This file copies a session that is between turns and has no pins, for another process.

// An Export is such a copy. Its fields are a part of pipeline.MoveFormat.
type Export struct {
	Settings, Startup pipeline.Settings
	Parameters        pipeline.Settings // as the client knows them
	Given             *Given
	Statements        []ExportedStatement // oldest first
	Channels          []string
	Sequences         string
}

// An ExportedStatement is a Statement without what follows from its text.
type ExportedStatement struct {
	Name, Text string
	Types      []uint32
	BySQL      bool
	// These are its Description, if that is known.
	Described           bool
	Parameters, Columns string
	// ParsedWith counts only if OtherSettings is set. Otherwise it was parsed with the present ones.
	OtherSettings bool
	ParsedWith    pipeline.Settings
}

// Export returns the copy.
func (s *State) Export() Export {
	e := Export{
		Settings: s.Settings.list, Startup: s.startup.list, Parameters: s.Parameters(), Given: s.given,
		Channels: s.Channels.Listening(), Sequences: s.sequences,
	}
	statements := s.Statements.OldestFirst()
	if st := s.Statements.unnamed; st != nil {
		statements = append(statements, st)
	}
	for _, st := range statements {
		copied := ExportedStatement{Name: st.Name, Text: st.Text, Types: st.Types, BySQL: st.BySQL, Described: st.Description.Known()}
		if copied.Described {
			d := st.Description.handle.Value()
			copied.Parameters, copied.Columns = d.parameters, d.columns
		}
		if with := st.parsedWith; with != nil && !with.SameLiterals(s.Settings) {
			copied.OtherSettings, copied.ParsedWith = true, with.list
		}
		e.Statements = append(e.Statements, copied)
	}
	return e
}

// Import returns the session, but for its statements. p is that of a login without settings.
func (e *Export) Import(p *Profile) State {
	s := New(p, nil)
	s.startup, s.given, s.sequences = importSettings(e.Startup, p.Settings), e.Given, e.Sequences
	s.Settings = importSettings(e.Settings, s.startup)
	s.keepGiven(p.Given)
	for _, told := range e.Parameters {
		if s.Parameter(told.Name) != told.Value {
			s.told.Set(told.Name, told.Value)
			s.followDialect(told.Name, told.Value)
		}
	}
	if len(e.Channels) > 0 {
		s.Channels = new(Channels)
		for _, channel := range e.Channels {
			s.Channels.listening.add(channel)
		}
	}
	return s
}

// importSettings saves the memory of a list that is like another.
func importSettings(list pipeline.Settings, like *Settings) *Settings {
	if slices.Equal(list, like.list) {
		return like
	}
	return newSettings(list)
}

// ImportStatements defines the statements in a session that Import has made.
func (e *Export) ImportStatements(s *State, parse func([]byte, classify.Dialect) *classify.Query) {
	for _, copied := range e.Statements {
		then := *s
		if copied.OtherSettings {
			then.Settings = newSettings(copied.ParsedWith)
			for _, parameter := range slices.Concat(s.profile.Parameters, copied.ParsedWith) {
				then.followDialect(parameter.Name, parameter.Value)
			}
		}
		sql := []byte(copied.Text)
		var st *Statement
		if q := parse(sql, then.Dialect); copied.BySQL && len(q.Statements) == 1 {
			st = then.NewSQLStatement(sql, &q.Statements[0])
		} else {
			st = then.NewStatement(copied.Name, sql, typesOf(copied.Types), q)
		}
		if st.Name, st.BySQL = copied.Name, copied.BySQL; copied.Described {
			st.Description = Description{unique.Make(description{copied.Parameters, copied.Columns})}
		}
		s.Statements.Define(st.Name, st)
	}
}

func typesOf(oids []uint32) wire.Types {
	types := binary.BigEndian.AppendUint16(nil, uint16(len(oids)&0xffff))
	for _, oid := range oids {
		types = binary.BigEndian.AppendUint32(types, oid)
	}
	return types
}
