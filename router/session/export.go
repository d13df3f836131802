package session

import (
	"encoding/binary"
	"slices"
	"unique"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// This file copies a session that has nothing on a server, for another process.

// An Export is such a copy. Its fields are a part of pipeline.MoveFormat.
type Export struct {
	Settings, Startup pipeline.Settings
	Parameters        pipeline.Settings // as the client knows them
	Given             *Given
	Statements        []ExportedStatement // oldest first
	Channels          []string
	Sequences         string
	Block             *ExportedBlock // nil between turns
}

// An ExportedBlock is a transaction that has only read, and what its turn has done.
type ExportedBlock struct {
	Status                                                  byte
	Transaction                                             Transaction
	Queried, Undone, AsyncCommit, PathChanged, SetsAnything bool
	Touched                                                 pipeline.Settings // each with its touch as one byte
	Locals, Reported                                        []string
}

// Exportable reports whether Export would have all of a session that has no server. A listener's
// notifications, which wait for the end of its transaction, are not a part of that.
func (s *State) Exportable() bool {
	t := &s.Turn
	onlyRead := t.Effects == 0 && !t.Wrote && !t.ChangedLiterals() && !t.OwesRestores() && len(t.Prepared()) == 0
	return s.Pins == 0 && (s.Status == wire.Idle || s.Channels == nil && onlyRead)
}

func (s *State) exportBlock() *ExportedBlock {
	t := &s.Turn
	if s.Status == wire.Idle {
		return nil
	}
	b := &ExportedBlock{
		Status: s.Status, Transaction: s.Transaction, Queried: s.Transaction.queried, Undone: t.Undone, AsyncCommit: t.AsyncCommit,
		PathChanged: t.pathChanged, SetsAnything: t.setsAnything, Locals: t.noted().locals, Reported: t.noted().reported,
	}
	for _, setting := range t.noted().touched {
		b.Touched = append(b.Touched, pipeline.Setting{Name: setting.name, Value: string([]byte{byte(setting.how)})})
	}
	return b
}

func (b *ExportedBlock) importInto(s *State) {
	s.Status, s.Transaction = b.Status, b.Transaction
	s.Transaction.queried = b.Queried
	s.Turn = Turn{
		Undone: b.Undone, AsyncCommit: b.AsyncCommit, pathChanged: b.PathChanged, setsAnything: b.SetsAnything,
		names: &turnNames{locals: b.Locals, reported: b.Reported},
	}
	for _, setting := range b.Touched {
		s.Turn.names.touched = append(s.Turn.names.touched, touched{setting.Name, touch(setting.Value[0])})
	}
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

// Export returns the copy. It first compares the session with latest, the Given of its user's latest
// login, because only this process knows what the servers' own values were before (Given.Before).
func (s *State) Export(latest *Given) Export {
	s.keepGiven(latest)
	e := Export{
		Settings: s.Settings.list, Startup: s.startup.list, Parameters: s.Parameters(), Given: s.given,
		Channels: s.Channels.Listening(), Sequences: s.sequences, Block: s.exportBlock(),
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
	if e.Block != nil {
		e.Block.importInto(&s)
	}
	if len(e.Channels) > 0 {
		s.Channels = new(Channels)
		for _, channel := range e.Channels {
			s.Channels.listening.add(channel)
		}
	}
	return s
}

// importSettings returns the Settings of a list. To save memory, it returns like itself if that has the same list.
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
		st.Name, st.BySQL = copied.Name, copied.BySQL
		if copied.Described {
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
