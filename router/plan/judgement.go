package plan

import (
	"slices"

	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A Catalog knows what the names in a statement lead to. Its methods are those of
// catalog.Catalog.
type Catalog interface {
	Judge(catalog.Scope, *classify.Statement) (v catalog.Verdict, known bool)
	Version() catalog.Version
}

// A Message is a client's message, with what has been found out about it.
type Message struct {
	wire.Message
	// Judgement is nil unless the message is a Query, a Parse, a Bind or a Describe of a statement.
	Judgement *Judgement
	// TooLarge marks SQL that is over the limit, and is never parsed.
	TooLarge bool
}

// A Judgement is the verdicts on the statements that one message holds or names.
// It stays with its message, so that planning and forwarding use the same one.
type Judgement struct {
	Query *classify.Query // nil until the message's SQL has been parsed
	// Unknown are the statements whose verdicts are only cautious guesses, until the
	// catalog has looked their names up.
	Unknown []catalog.Question

	Asks    classify.Asks // of all the verdicts
	spans   []classify.Span
	first   catalog.Verdict
	rest    []catalog.Verdict
	scope   catalog.Scope
	version catalog.Version // zero if the verdicts cannot be used again
}

// Parsed returns the judgement of a Query or Parse whose text is sql and whose
// facts are q. It does now the work that would otherwise read the whole text
// again later, so it suits a caller that holds no lock.
func Parsed(q *classify.Query, sql []byte, d classify.Dialect) Judgement {
	j := Judgement{Query: q}
	if len(q.Statements) > 1 || len(q.Statements) == 1 && q.Statements[0].Kind != classify.Other {
		j.Span(0, sql, d)
	}
	return j
}

// Span returns where the i-th statement stands in the message's text.
func (j *Judgement) Span(i int, sql []byte, d classify.Dialect) classify.Span {
	if j.spans == nil {
		j.spans = classify.Split(sql, d)
	}
	return j.spans[i]
}

// ScopeOf returns where the names in the next statement of a session are looked for.
func ScopeOf(s *session.State, user string) catalog.Scope {
	if path, role, known := s.SearchPath(user); known {
		return catalog.Scope{SearchPath: path, Role: role}
	}
	return catalog.AnySchema
}

// Covers reports whether j has verdicts on q in that scope, however old.
func (j *Judgement) Covers(q *classify.Query, scope catalog.Scope) bool {
	return j.Query == q && j.scope == scope && j.version != catalog.Version{}
}

// Update makes j the judgement of q, and reports whether that took any judging.
// It takes none unless q, the scope or the catalog has changed since the last call.
func (j *Judgement) Update(q *classify.Query, scope catalog.Scope, prepared *session.Statements, cat Catalog) (judged bool) {
	version := cat.Version()
	if j.Covers(q, scope) && j.version == version {
		return false
	}
	j.Query, j.scope, j.version = q, scope, version
	j.Unknown, j.rest, j.Asks = nil, nil, 0
	if len(q.Statements) > 1 {
		j.rest = make([]catalog.Verdict, 0, len(q.Statements)-1)
	}
	var preparedHere map[string]*classify.Statement
	for i := range q.Statements {
		st := &q.Statements[i]
		v := j.judge(st, scope, cat)
		switch st.Kind {
		case classify.Prepare:
			if preparedHere == nil {
				preparedHere = map[string]*classify.Statement{}
			}
			preparedHere[st.Name] = st.Prepared
		case classify.Execute:
			j.version = catalog.Version{} // an earlier message may yet change what the name means
			executed, here := preparedHere[st.Name]
			if known := prepared.Named(st.Name); !here && known != nil {
				executed = known.Facts()
			}
			if executed != nil {
				v = withExecuted(v, executed, j.judge(executed, scope, cat))
			}
		default:
		}
		if session.ChangesSearchPath(st, &v.Effects) {
			scope = catalog.AnySchema
		}
		j.Asks |= v.Asks
		if i == 0 {
			j.first = v
		} else {
			j.rest = append(j.rest, v)
		}
	}
	return true
}

func (j *Judgement) judge(st *classify.Statement, scope catalog.Scope, cat Catalog) catalog.Verdict {
	v, known := cat.Judge(scope, st)
	if !known {
		j.Unknown = append(j.Unknown, catalog.Question{Scope: scope, Statement: st})
	}
	return v
}

// withExecuted joins the verdict on an EXECUTE and its arguments with the one on
// the statement that it executes.
func withExecuted(outer catalog.Verdict, executed *classify.Statement, v catalog.Verdict) catalog.Verdict {
	v.Effects.Add(outer.Effects)
	v.Proof.Add(outer.Proof)
	v.Asks |= outer.Asks
	v.UserCode = v.UserCode || outer.UserCode
	v.SeesTransaction = true // its text may have a literal such as 'now'
	if executed.Effects.Flags&classify.AdvancesSequence != 0 {
		v.Effects.Add(classify.Effects{Sequences: []string{""}})
	}
	if executed.Kind != classify.Other || len(executed.SetConfigs) > 0 { // these are followed only when they run directly
		v.Effects.Flags |= classify.Opaque
		v.Reason, v.Nominal = classify.SessionState, false
	}
	if outer.Reason != classify.Read {
		v.Reason, v.Nominal = outer.Reason.Join(v.Reason), false
	}
	return v
}

// Verdict returns the verdict on the i-th statement. values are those of the Bind
// that runs it, or nil.
func (j *Judgement) Verdict(i int, values wire.Values) catalog.Verdict {
	v := j.first
	if i > 0 {
		v = j.rest[i-1]
	}
	for _, call := range j.Query.Statements[i].SetConfigs {
		v.Effects.Add(setConfigEffects(call, values))
	}
	return v
}

// setConfigEffects judges a call of set_config that depends on bind parameters.
func setConfigEffects(call classify.SetConfig, values wire.Values) classify.Effects {
	name, local, named := call.Name, call.Local, true
	if call.LocalParam != 0 {
		value, _ := values.Parameter(call.LocalParam)
		local = slices.Contains([]string{"\x01", "t", "true", "TRUE", "on", "1"}, string(value))
	}
	if call.NameParam != 0 {
		var value []byte
		value, named = values.Parameter(call.NameParam)
		name = session.FoldName(string(value))
	}
	switch {
	case !named && local:
		return classify.Effects{Flags: classify.SetsUnknownLocal}
	case !named || name == "seed":
		return classify.Effects{Flags: classify.Opaque}
	case local:
		return classify.Effects{Locals: []string{name}}
	}
	return classify.Effects{Settings: []string{name}}
}
