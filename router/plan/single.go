package plan

import (
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A Single describes a request that runs one statement and does nothing else. It
// is a Query, or else an optional Parse, a Bind, an optional Describe, an Execute
// and a Sync, in which the portal and any statement parsed are unnamed.
type Single struct {
	Query *classify.Query // nil if the request is not of this kind
	// Bound is the statement that the Bind names, if the request has no Parse.
	Bound                    *session.Statement
	Parses, Binds, Describes bool
	// NoParameters means that there are neither types nor values to check.
	NoParameters bool
	// PlainRead means an autocommit read that leaves nothing behind in its session.
	PlainRead bool
}

// SingleOf describes a request. It returns the zero Single if the request is not of that kind.
func SingleOf(messages []Message, prepared *session.Statements) Single {
	take := func(kind byte) (m Message, ok bool) {
		if len(messages) == 0 || messages[0].Kind != kind || messages[0].TooLarge {
			return m, false
		}
		m, messages = messages[0], messages[1:]
		return m, true
	}
	s := Single{NoParameters: true}
	if m, ok := take(wire.Query); ok {
		if _, ok := m.Query(); !ok {
			return Single{}
		}
		return s.of(m.Judgement.Query)
	}

	var q *classify.Query
	if m, ok := take(wire.Parse); ok {
		name, _, types, ok := m.Parse()
		if !ok || len(name) > 0 {
			return Single{}
		}
		q, s.Parses, s.NoParameters = m.Judgement.Query, true, len(types) == 2
	}
	m, ok := take(wire.Bind)
	if !ok {
		return Single{}
	}
	portal, name, values, ok := m.Bind()
	if !ok || len(portal) > 0 || s.Parses && len(name) > 0 {
		return Single{}
	}
	if !s.Parses {
		s.Bound = prepared.Lookup(name)
		if s.Bound == nil {
			return Single{}
		}
		q, s.NoParameters = s.Bound.Query, len(s.Bound.Types) == 0
	}
	s.Binds, s.NoParameters = true, s.NoParameters && values.Empty()

	const (
		unnamedPortal = "P\x00" // the body of a Describe
		executeSize   = 5       // of a body with an empty name and a row limit
	)
	m, s.Describes = take(wire.Describe)
	if s.Describes && string(m.Body()) != unnamedPortal {
		return Single{}
	}
	if m, ok = take(wire.Execute); !ok || len(m.Body()) != executeSize || m.Body()[0] != 0 {
		return Single{}
	}
	take(wire.Flush)
	if m, ok = take(wire.Sync); !ok || m.Size > wire.HeaderSize {
		return Single{}
	}
	return s.of(q)
}

func (s Single) of(q *classify.Query) Single {
	if q == nil || len(q.Statements) != 1 || q.Unparsed {
		return Single{}
	}
	s.Query = q
	return s
}
