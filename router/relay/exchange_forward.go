package relay

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/identity"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// willSend reports whether forward would go on to m itself. Only then must m have
// been parsed and judged.
func (ex *exchange) willSend(m plan.Message) bool {
	return !m.IsCopy() && !m.TooLarge && !ex.ledger.Skipping() && ex.req.refusal == nil && !ex.session.Turn.OwesRestores()
}

// forward sends the server the request's next message, or else something that
// must precede it. Single and batched requests both go through here.
func (ex *exchange) forward(m plan.Message) {
	switch {
	case ex.willSend(m):
		ex.forwardByKind(m)
	case m.IsCopy(), ex.ledger.Skipping() && m.Kind != wire.Sync:
		ex.consume(m, false)
	case ex.ledger.Skipping():
		ex.relay(m, note{})
	case ex.req.refusal != nil:
		ex.fail(m, ex.req.refusal)
	case m.TooLarge:
		ex.fail(m, errTooLarge(m.Size, ex.limits))
	default:
		ex.injectRestores()
	}
}

func (ex *exchange) forwardByKind(m plan.Message) {
	switch m.Kind {
	case wire.Query:
		ex.forwardQuery(m)
	case wire.Parse:
		ex.forwardParse(m)
	case wire.Bind:
		ex.forwardBind(m)
	case wire.Describe:
		ex.forwardDescribe(m)
	case wire.Execute:
		ex.forwardExecute(m)
	case wire.Close:
		ex.forwardClose(m)
	case wire.FunctionCall:
		ex.forwardCall(m)
	default:
		ex.relay(m, note{})
	}
}

// relay forwards m as it is.
func (ex *exchange) relay(m plan.Message, n note) {
	m = firstPiece(m)
	ex.send(m.Data, n)
	ex.forwarded(m)
}

// forwarded takes m out of the inbox. Call it after queueing m, or a message in its place.
func (ex *exchange) forwarded(m plan.Message) {
	if ex.req.extended && m.EndsRequest() && m.Kind != wire.Sync {
		// A Query or FunctionCall follows extended messages that had no Sync. After that and a
		// Sync, PostgreSQL 18 fails the next command, which could be another client's.
		ex.server.doubted = true
	}
	ex.consume(m, true)
	if m.EndsRequest() {
		ex.req.sent, ex.awaitingReplies = true, true
	}
}

func (ex *exchange) consume(m plan.Message, relayed bool) {
	ex.in.consume(m, relayed)
	ex.req.extended = true
}

// forwardRest forwards or drops the next piece of a long message whose start has left
// the inbox. It reports whether such a piece had arrived.
func (ex *exchange) forwardRest() bool {
	p := ex.in.consumeRest()
	if ex.in.relayed && ex.server != nil {
		ex.server.out = append(ex.server.out, p...)
	}
	return len(p) > 0
}

// forwardCopy forwards a message while the server waits for COPY data. An error
// must end the client.
func (ex *exchange) forwardCopy(m plan.Message) *wire.Error {
	switch m.Kind {
	case wire.CopyData:
		ex.relay(m, note{})
	case wire.CopyDone, wire.CopyFail:
		ex.relay(m, note{})
		ex.awaitReplies()
	case wire.Sync, wire.Flush: // the server would ignore these, unless the copy has just failed
		ex.consume(m, false)
	default:
		return wire.Errorf("08P01", "unexpected message type 0x%02X during COPY from stdin", m.Kind)
	}
	return nil
}

func (ex *exchange) forwardQuery(m plan.Message) {
	sql, ok := m.Query()
	if !ok {
		ex.fail(m, errMalformed)
		return
	}
	j, q := m.Judgement, m.Judgement.Query
	if ex.needsAliases(q) {
		// An error among extended messages would make the server skip the query.
		if ex.req.extended {
			ex.syncAliases(q, mustSucceed)
		} else {
			ex.syncAliases(q, precondition)
			inject(ex, &pgproto3.Sync{}, note{origin: precondition})
		}
		ex.awaitReplies()
		return
	}
	text := func(i int) []byte {
		span := j.Span(i, sql, ex.session.Dialect)
		return sql[span.Start:span.End]
	}
	ex.req.script = script{query: q}
	ex.countFor(q)
	var edits []identity.Edit
	for i := range q.Statements {
		st, v := &q.Statements[i], j.Verdict(i, nil)
		if ex.expect(st, &v) {
			ex.session.Transaction.Record(string(text(i)), nil, wire.NoValues)
		}
		ex.expectDraws(st, &v, func() []byte { return text(i) })
		if v.Asks != 0 {
			edits = append(edits, ex.identityEdits(sql, j, i)...)
		}
		if i+1 < len(q.Statements) { // what the last statement resets is restored when the request finishes
			edits = append(edits, ex.restoreEdits(sql, j, i)...)
		}
		if st.Kind == classify.Set {
			ex.session.Turn.ExpectSet(st, string(text(i)))
		}
		if st.Kind == classify.Prepare {
			ex.req.script.prepares = append(ex.req.script.prepares, ex.session.NewSQLStatement(text(i), st))
		}
	}
	if ex.unproved() {
		ex.session.Turn.Mention(sql)
	}
	ex.session.Transaction.Portal = false
	if ex.req.rewrite.of != 0 {
		ex.sendRewritten(m, sql)
		return
	}
	ex.session.Statements.Change("", nil)
	ex.server.prepared.unnamed = nil
	n := note{query: q, changes: true, text: identity.Apply(sql, ex.session.Dialect, edits)}
	if n.text != nil {
		inject(ex, &pgproto3.Query{String: n.text.SQL}, n)
		ex.forwarded(m)
		return
	}
	ex.relay(m, n)
}

// countFor makes q the shape that the request's time is counted for, unless an
// earlier one reads data. In a pipeline, BEGIN and the like are not what takes the time.
func (ex *exchange) countFor(q *classify.Query) {
	if old := ex.req.shape; old == nil || len(old.Statements) == 1 && !old.Statements[0].Kind.ReadsData() {
		ex.req.shape = q
	}
}

// expect records what a statement that is being sent may do, and reports whether
// the caller must add it to the transaction's journal.
func (ex *exchange) expect(st *classify.Statement, v *catalog.Verdict) (record bool) {
	req, t := &ex.req, &ex.session.Transaction
	ex.session.Turn.Expect(st, v.Reason, &v.Effects)
	ex.proof.Add(v.Proof)
	// The catalog knows nothing of temporary objects, which hide others of their name.
	if ex.unproved() || ex.session.Pins&session.PinTemp != 0 && st.Kind.ReadsData() {
		ex.expectAnything()
	}
	if flags := v.Effects.Flags; session.PinsFor(flags) != 0 || flags&classify.Unproved != 0 && ex.server.suspect == nil {
		ex.server.suspect = st
	}
	ex.server.compiled.Ran(&ex.session, ex.server.lastClient, v.UserCode)
	if v.Effects.Flags&classify.FreezesValues != 0 || v.UserCode && ex.session.Turn.ChangedLiterals() {
		ex.server.leftovers |= session.LeftPlans
	}
	if session.MayLeaveRole(st, &v.Effects) {
		ex.server.leftovers |= session.LeftRole
	}
	req.hasEffects = req.hasEffects || v.ChangesSession() || st.DDL
	req.followed = req.followed || st.Kind != classify.Other
	req.beyondBegin = req.beyondBegin || st.Kind != classify.Begin
	req.mayCommit = req.mayCommit || st.Kind == classify.Commit || !req.inBlock && st.Kind != classify.Begin
	switch st.Kind {
	case classify.Load: // its client may leave before it has completed
		ex.server.compiled.Loaded(ex.session.Settings.WithLibrary(st.Name))
	case classify.Begin:
		req.inBlock = true
	case classify.Commit, classify.Rollback:
		req.inBlock = req.inBlock && st.Effects.Flags&classify.Chains != 0
	default:
	}
	if ex.server.unrestricted {
		t.Anchored = true
		return false
	}
	record = t.Follow(st, &v.Effects, ex.session.Defaults())
	req.journalSizes = append(req.journalSizes, len(t.Journal))
	return record
}

// injectRestores restores startup settings in the middle of a request.
func (ex *exchange) injectRestores() {
	sql, commit := ex.session.Turn.TakeRestores()
	ex.injectStatements(mustSucceed, sql...)
	if commit {
		inject(ex, &pgproto3.Sync{}, note{origin: mustSucceed})
	}
}

// restoreEdits puts the restoring statements behind the i-th of a Query, if that needs any.
func (ex *exchange) restoreEdits(sql []byte, j *plan.Judgement, i int) []identity.Edit {
	restores := ex.session.RestoreSQL(&j.Query.Statements[i])
	if len(restores) == 0 {
		return nil
	}
	ex.req.script.hide(i, len(restores))
	end := j.Span(i, sql, ex.session.Dialect).End
	return []identity.Edit{{Span: classify.Span{Start: end, End: end}, With: "\n;" + strings.Join(restores, ";")}}
}

func (ex *exchange) forwardParse(m plan.Message) {
	rawName, sql, types, ok := m.Parse()
	if !ok {
		ex.fail(m, errMalformed)
		return
	}
	q, statements := m.Judgement.Query, &ex.session.Statements
	if ex.needsAliases(q) {
		ex.syncAliases(q, inline)
		ex.awaitReplies()
		return
	}
	switch name := string(wire.ClipName(rawName)); {
	case name == "":
		st := ex.session.NewStatement("", sql, types, q)
		statements.Change("", st)
		if ex.req.rewrite.of != 0 { // its Bind confirms the change
			ex.forwarded(m)
			return
		}
		ex.server.prepared.unnamed = st
		if st.Rewritten == nil {
			ex.relay(m, note{changes: true})
			return
		}
		inject(ex, &pgproto3.Parse{Query: st.SQL(), ParameterOIDs: st.Types}, note{changes: true, text: st.Rewritten})
		ex.forwarded(m)
	case isOwnName(name):
		ex.fail(m, errReservedName)
	case statements.Named(name) != nil:
		ex.alias(name, placeholder, inline) // so that the server finds the duplicate, or an earlier fault
		ex.relay(m, note{})
	case statements.Len() >= ex.limits.MaxClientStatements:
		ex.fail(m, errTooManyStatements(ex.limits))
	default:
		st := ex.session.NewStatement(name, sql, types, q)
		ex.tally.clientParses.Add(1)
		statements.Change(name, st)
		ex.parseShared(st, note{changes: true})
		ex.forwarded(m)
	}
}

func (ex *exchange) forwardBind(m plan.Message) {
	portalName, name, values, ok := m.Bind()
	if !ok {
		ex.fail(m, errMalformed)
		return
	}
	st := ex.session.Statements.Lookup(name)
	if st == nil {
		ex.forwardUnknown(m, name)
		return
	}
	if len(ex.portals) >= maxPortals && len(portalName) > 0 {
		ex.fail(m, errTooManyPortals)
		return
	}
	onServer, ok := ex.provide(st)
	if !ok {
		return
	}
	t := &ex.session.Transaction
	ex.countFor(st.Query)
	for i := range st.Query.Statements {
		v := m.Judgement.Verdict(i, values)
		if ex.expect(&st.Query.Statements[i], &v) {
			t.Anchored = t.Anchored || m.Partial() || st.BySQL
			t.Record(st.Text, st.Types, values)
		}
		ex.expectDraws(&st.Query.Statements[i], &v, func() []byte { return []byte(st.Text) })
	}
	if asks := m.Judgement.Asks; asks != 0 {
		ex.injectStatements(inline, ex.answerNow().SetSQL(asks))
	}
	if ex.unproved() {
		ex.session.Turn.Mention([]byte(st.Text))
		ex.session.Turn.Mention(values)
	}
	ex.takePortal(portalName)
	if facts := st.Facts(); facts != nil && facts.Kind != classify.Other {
		ex.portals = append(ex.portals, portal{string(wire.ClipName(portalName)), st})
	}
	if len(portalName) == 0 {
		t.Portal = true
	} else {
		t.Anchored = true
	}
	if len(name) > 0 {
		ex.tally.binds.Add(1)
	}
	ex.server.out = wire.AppendBind(ex.server.out, portalName, onServer, values, m.Size-len(m.Data))
	ex.ledger.Sent(wire.Bind, note{binds: st, text: st.Rewritten, changes: ex.req.rewrite.of != 0})
	ex.forwarded(m)
}

// takePortal forgets a portal and returns its statement, or nil if it is not in ex.portals.
func (ex *exchange) takePortal(name []byte) *session.Statement {
	i := slices.IndexFunc(ex.portals, func(p portal) bool { return p.name == string(wire.ClipName(name)) })
	if i < 0 {
		return nil
	}
	st := ex.portals[i].statement
	ex.portals = slices.Delete(ex.portals, i, i+1)
	return st
}

// forwardUnknown forwards a message about a statement that the client does not
// have, once it is sure that the server has none of that name either.
func (ex *exchange) forwardUnknown(m plan.Message, name []byte) {
	if isOwnName(string(name)) {
		ex.fail(m, errReservedName)
		return
	}
	ex.closeStatement(string(name), inline)
	if len(name) == 0 {
		ex.server.prepared.unnamed = nil
	}
	ex.relay(m, note{})
}

func (ex *exchange) forwardDescribe(m plan.Message) {
	name, ok := m.Statement()
	if !ok {
		ex.relay(m, note{})
		return
	}
	st := ex.session.Statements.Lookup(name)
	if st == nil {
		ex.forwardUnknown(m, name)
		return
	}
	if onServer, ok := ex.provide(st); ok {
		inject(ex, &pgproto3.Describe{ObjectType: 'S', Name: onServer}, note{describes: st})
		ex.forwarded(m)
	}
}

func (ex *exchange) forwardExecute(m plan.Message) {
	name, allRows := m.Execute()
	if len(name) == 0 && allRows {
		ex.session.Transaction.Portal = false
	}
	st := ex.takePortal(name)
	if st == nil {
		ex.relay(m, note{})
		return
	}
	ex.relay(m, note{query: st.Query})
	facts := st.Facts()
	if len(name) == 0 && !facts.Kind.ReturnsRows() {
		ex.session.Transaction.Portal = false // whatever the limit
	}
	if facts.Kind == classify.Set {
		ex.session.Turn.ExpectSet(facts, st.Text)
	}
	ex.req.mayCommit = ex.req.mayCommit || facts.Kind == classify.Commit // its Bind may have been in an earlier request
	if facts.Kind == classify.Prepare {
		ex.req.script = script{prepares: []*session.Statement{ex.session.NewSQLStatement([]byte(st.Text), facts)}}
	}
	if facts.Kind == classify.CopyIn || facts.Kind.ChangesStatements() || len(ex.session.RestoreSQL(facts)) > 0 {
		ex.awaitReplies() // what follows depends on how it ends
	}
}

func (ex *exchange) forwardClose(m plan.Message) {
	rawName, ok := m.Statement()
	switch name := string(wire.ClipName(rawName)); {
	case !ok:
		ex.relay(m, note{})
	case isOwnName(name):
		ex.fail(m, errReservedName)
	default:
		ex.session.Statements.Change(name, nil)
		ex.server.prepared.forget(name)
		ex.relay(m, note{changes: true})
	}
}

func (ex *exchange) forwardCall(m plan.Message) {
	v := ex.judgeCall(m)
	ex.expect(&classify.Statement{}, &v)
	ex.session.Transaction.Anchored = true
	ex.relay(m, note{})
}

// judgeCall judges a FunctionCall, which names its function by OID. Drivers use
// it for large objects. Any other function could do anything.
func (ex *exchange) judgeCall(m plan.Message) catalog.Verdict {
	switch body := m.Body(); {
	case len(body) < 4 || !slices.Contains(largeObjectFunctions, binary.BigEndian.Uint32(body)):
		return catalog.Verdict{Reason: classify.Utility, Effects: classify.Effects{Flags: classify.Opaque | classify.Unproved}}
	case ex.server.unrestricted:
		return catalog.Verdict{Reason: classify.Utility}
	}
	return catalog.Verdict{Reason: classify.Read} // the transaction is read-only, or it would have moved
}

// largeObjectFunctions are the OIDs of lo_create, lo_open and their kin.
var largeObjectFunctions = []uint32{715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172, 3457, 3458, 3459, 3460}
