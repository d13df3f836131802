package relay

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/session"
)

// This file makes a server look like the client's own, before a request is sent.

// A preamble is statements that go ahead of a request, in the same write. No Sync
// follows them, so the server skips the request if any of them fails. The request
// then runs elsewhere.
type preamble struct {
	statements []string // that have yet to be sent
	// holdsRequest keeps the request in the inbox until the server has got past them.
	holdsRequest bool
}

// replaySettings removes the leftovers left from the server and gives it the client's settings.
// It reports whether either was needed. If ahead is set, the statements may go into the
// preamble. Otherwise the request waits until the server has answered them.
func (ex *exchange) replaySettings(left session.Leftovers, ahead bool) (needed bool) {
	s, own := ex.server, ex.session.Settings
	s.compiled.Loaded(own)
	sql := ex.allowWrites()
	if s.compiled.Plans && !s.settings.SameLiterals(own) {
		left, s.compiled.Plans = left|session.LeftPlans, false
	}
	needed = left != 0 || !s.settings.Equal(own)
	if needed {
		sql = append(sql, session.ReplayStatements(s.settings, own, left)...)
	}
	s.leftovers &^= left
	if left&session.LeftAnything != 0 {
		s.leftovers = 0
		s.prepared.deallocateAll()
		s.sequences, ahead = 0, false
	}
	switch {
	case len(sql) == 0:
	case ahead:
		ex.req.preamble.statements = sql
		s.parameters.expect(ex.session.ParametersAfter(s.settings))
	default:
		ex.ask(strings.Join(sql, ";"))
	}
	return needed
}

// sendPreamble queues the preamble's statements in a transaction of their own, so that
// a request that fails cannot roll them back.
func (ex *exchange) sendPreamble() {
	p, n := &ex.req.preamble, note{origin: inPreamble}
	if p.statements == nil {
		return
	}
	ex.runOwn(beginSQL, n)
	for _, sql := range p.statements {
		ex.runOwn(sql, n)
	}
	ex.runOwn(commitSQL, n)
	p.statements = nil
}

// setLabels gives a batched read its client's labels where the server has others, and
// reports whether it had to. They last until its transaction ends.
func (ex *exchange) setLabels() (needed bool) {
	own := ex.session.Settings
	if own.Equal(ex.server.settings) {
		return false
	}
	var few [4]string
	for labels := range slices.Chunk(own.AppendLabels(few[:0], ex.server.settings), len(few)) {
		ex.runOwn(session.LabelSQL[len(labels)/2-1], note{origin: inline}, labels...)
	}
	return true
}

// inPreamble reports whether the server has yet to get to the request.
func (ex *exchange) inPreamble() bool {
	d := ex.ledger.Oldest()
	return d != nil && d.Note.origin == inPreamble
}

// replayFailure gives the server a failed transaction, if the client was told
// that it is in one and the server is not. The server then refuses and accepts
// just what it should. replayFailure reports whether it had to.
func (ex *exchange) replayFailure() (needed bool) {
	if ex.session.Status != wire.Failed || ex.ledger.Status() == wire.Failed {
		return false
	}
	ex.discardOthersSequences() // while that can still be done
	ex.sendPreamble()
	if ex.session.Transaction.LeavesReplica() {
		ex.replayJournal(false)
		ex.awaitingReplies = true
	} else {
		ex.ask("BEGIN")
	}
	ex.injectFailure(note{origin: ignored})
	inject(ex, &pgproto3.Sync{}, note{origin: ignored})
	return true
}

// replayJournal begins the client's transaction on its new server, as a part of the preamble.
// queries says that the request begins with a query.
func (ex *exchange) replayJournal(queries bool) {
	t := &ex.session.Transaction
	for m := range wire.Messages(t.Journal) {
		ex.send(m.Data, note{origin: inPreamble})
	}
	if t.Queried() && !queries {
		ex.runOwn("SELECT", note{origin: inPreamble})
	}
	inject(ex, &pgproto3.Close{ObjectType: 'P'}, note{origin: inPreamble})
	ex.server.prepared.unnamed, t.Deferred = nil, false
}
