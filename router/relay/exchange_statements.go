package relay

import (
	"maps"
	"slices"
	"weak"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file keeps a server's prepared statements in line with the client's. See preparedSet.

// provide makes sure that the server has the client's statement, and returns its
// name there. It returns false if the server has to answer something first.
func (ex *exchange) provide(st *session.Statement) (onServer string, ok bool) {
	set := &ex.server.prepared
	switch {
	case ex.req.rewrite.of != 0:
		return ex.req.rewrite.name, true
	case ex.needsAliases(st.Query):
		ex.syncAliases(st.Query, inline)
	case st.Name == "":
		if set.unnamed == st {
			return "", true
		}
		set.unnamed = st
		if !ex.parseAgain("", st, inline) {
			return "", true
		}
	case st.BySQL, listsStatements(st.Query):
		if set.aliases[st.Name] == st {
			return st.Name, true
		}
		ex.alias(st.Name, st, inline)
	default:
		if shared := ex.usableShared(st); shared != nil {
			shared.usedIn = ex.req.serial
			return shared.name, true
		}
		ex.parseShared(st, note{origin: inline})
	}
	ex.awaitReplies() // its description has to be checked before it runs
	return "", false
}

// usableShared returns the server's copy of st, if that can be used at once.
func (ex *exchange) usableShared(st *session.Statement) *sharedStatement {
	set, key := &ex.server.prepared, ex.session.KeyOf(st)
	if shared := set.matching(key, st.Description); shared != nil {
		return shared
	}
	if shared := set.shared[key]; shared != nil && shared.parsedFor.Value() == st && shared.parsedIn == ex.req.serial {
		return shared
	}
	return nil
}

// parseShared parses st on the server, replacing any copy that is there. So the
// client's own Parse always sees the schema as it is now.
func (ex *exchange) parseShared(st *session.Statement, n note) {
	ex.tally.serverParses.Add(1)
	n.text = st.Rewritten
	shared, existed := ex.server.prepared.replace(ex.session.KeyOf(st))
	if existed {
		ex.closeStatement(shared.name, inline)
	}
	shared.parsedFor, shared.parsedIn, shared.usedIn = weak.Make(st), ex.req.serial, ex.req.serial
	before, after := ex.session.AroundParse(st)
	ex.injectStatements(inline, before...)
	inject(ex, &pgproto3.Parse{Name: shared.name, Query: st.SQL(), ParameterOIDs: st.ResolvedTypes()}, n)
	ex.injectStatements(inline, after...)
	inject(ex, &pgproto3.Describe{ObjectType: 'S', Name: shared.name}, note{origin: inline, describes: st, shared: shared})
}

// parseAgain parses st under the client's own name, and reports whether a check
// of its description is on its way.
func (ex *exchange) parseAgain(name string, st *session.Statement, o origin) (checking bool) {
	before, after := ex.session.AroundParse(st)
	ex.injectStatements(o, before...)
	if st.BySQL {
		ex.injectStatements(o, st.SQL())
	} else {
		inject(ex, &pgproto3.Parse{Name: name, Query: st.SQL(), ParameterOIDs: st.ResolvedTypes()}, note{origin: o, text: st.Rewritten})
	}
	ex.injectStatements(o, after...)
	if !st.Description.HasColumns() {
		return false
	}
	inject(ex, &pgproto3.Describe{ObjectType: 'S', Name: name}, note{origin: o, describes: st})
	return true
}

// alias gives name the meaning st on the server, or none if st is nil.
func (ex *exchange) alias(name string, st *session.Statement, o origin) {
	set := &ex.server.prepared
	ex.closeStatement(name, o)
	set.unconfirmed = append(set.unconfirmed, name)
	if st == nil {
		delete(set.aliases, name)
		return
	}
	set.setAlias(name, st)
	ex.parseAgain(name, st, o)
}

// needsAliases reports whether syncAliases must precede q.
func (ex *exchange) needsAliases(q *classify.Query) (needed bool) {
	ex.eachWrongAlias(q, func(string, *session.Statement) { needed = true })
	return needed || (len(ex.server.prepared.shared) > 0 || ex.server.prepared.kept != 0) && listsStatements(q)
}

// syncAliases gives the names that q mentions the client's meanings.
func (ex *exchange) syncAliases(q *classify.Query, o origin) {
	if set := &ex.server.prepared; listsStatements(q) {
		for _, shared := range set.shared {
			ex.closeStatement(shared.name, o)
		}
		for _, name := range keptNames {
			ex.closeStatement(name, o)
		}
		set.shared, set.kept, set.closedShared = nil, 0, true
	}
	ex.eachWrongAlias(q, func(name string, st *session.Statement) { ex.alias(name, st, o) })
}

// eachWrongAlias calls fix for each name in q that means something else on the
// server than to the client, with the meaning that it needs.
func (ex *exchange) eachWrongAlias(q *classify.Query, fix func(name string, st *session.Statement)) {
	if listsStatements(q) {
		ex.eachWrongName(fix)
		return
	}
	var seen map[string]bool
	for i := range q.Statements {
		sql := &q.Statements[i]
		if sql.Kind == classify.DeallocateAll {
			return
		}
		if !sql.Kind.NamesStatement() || seen[sql.Name] {
			continue
		}
		if seen == nil {
			seen = map[string]bool{}
		}
		seen[sql.Name] = true
		want := ex.session.Statements.Named(sql.Name)
		have, exists := ex.server.prepared.aliases[sql.Name]
		switch {
		case want == nil && exists:
			fix(sql.Name, nil)
		case want == nil || have == want:
		case sql.Kind == classify.Execute:
			fix(sql.Name, want)
		case have == nil:
			fix(sql.Name, placeholder)
		}
	}
}

// listsStatements reports whether q looks at pg_prepared_statements. The server
// must then have all of the client's statements under their names, and no others.
func listsStatements(q *classify.Query) bool {
	for i := range q.Statements {
		if names := &q.Statements[i].Names; classify.Has(names.Reads, "pg_prepared_statements") || classify.Has(names.Functions, "pg_prepared_statement") {
			return true
		}
	}
	return false
}

// eachWrongName calls fix for every name that means something else on the server than to the client.
func (ex *exchange) eachWrongName(fix func(name string, st *session.Statement)) {
	for name := range ex.server.prepared.aliases {
		if ex.session.Statements.Named(name) == nil {
			fix(name, nil)
		}
	}
	for _, st := range ex.session.Statements.OldestFirst() { // the view's prepare_time shows the order
		if ex.server.prepared.aliases[st.Name] != st {
			fix(st.Name, st)
		}
	}
}

// closeOthersAliases removes the last client's names, which code could EXECUTE.
func (ex *exchange) closeOthersAliases(client uint64) {
	s := ex.server
	if s.lastClient != client && len(s.prepared.aliases) > 0 {
		ex.closeStatements(slices.Collect(maps.Keys(s.prepared.aliases)))
		s.prepared.aliases = nil
	}
	s.lastClient = client
}

// evictStatements keeps the server within max_server_statements.
func (ex *exchange) evictStatements() {
	ex.closeStatements(ex.server.prepared.evict(ex.limits.MaxServerStatements))
}

// closeStatements must be called before a request's first message is queued. Then no error
// can make the server skip the Close messages, and they cannot fail themselves.
func (ex *exchange) closeStatements(names []string) {
	for _, name := range names {
		ex.closeStatement(name, inPreamble)
	}
}

// statementsChanged follows a PREPARE, DEALLOCATE or DISCARD ALL that has completed.
func (ex *exchange) statementsChanged(st *classify.Statement) {
	set, script, turn := &ex.server.prepared, &ex.req.script, &ex.session.Turn
	switch {
	case st.Kind == classify.Deallocate:
		ex.session.Statements.Define(st.Name, nil)
		delete(set.aliases, st.Name)
		turn.SetPrepared(slices.DeleteFunc(turn.Prepared(), func(made *session.Statement) bool { return made.Name == st.Name }))
	case st.Kind != classify.Prepare:
		ex.session.Statements.DeallocateAll()
		turn.SetPrepared(nil)
		set.deallocateAll()
	case len(script.prepares) > 0:
		made := script.prepares[0]
		script.prepares = script.prepares[1:]
		ex.session.Statements.Define(st.Name, made)
		set.setAlias(st.Name, made)
		turn.SetPrepared(append(turn.Prepared(), made))
	}
}

// described takes a message of the answer to a Describe of a statement.
func (ex *exchange) described(n *note, kind byte, body []byte) {
	if kind == wire.ParameterDescription {
		ex.server.described = string(body)
		return
	}
	st, d := n.describes, session.Describe(ex.server.described, body)
	if n.shared != nil {
		n.shared.description = d
	}
	switch facts := st.Facts(); {
	case !st.Description.Known():
		st.Description = d
	case n.origin != fromClient && !st.Description.SameColumns(d) && facts != nil && facts.Kind == classify.Other:
		ex.req.refusal = errResultType
		ex.server.prepared.doubt()
	}
}
