package relay

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A script follows the statements of a Query or an Execute as they complete.
type script struct {
	query    *classify.Query      // of a Query
	done     int                  // statements of the client's that have completed
	hidden   int                  // statements that we spliced in and that come next
	splices  map[int]int          // how many we spliced in behind each of the client's
	prepares []*session.Statement // what its PREPAREs will define
}

// hide has the answers to more statements of ours swallowed, behind the i-th of the client's or else at the start.
func (s *script) hide(i, statements int) {
	switch {
	case i < 0:
		s.hidden += statements
	case s.splices == nil:
		s.splices = map[int]int{i: statements}
	default:
		s.splices[i] += statements
	}
}

// A restoreError means that the server refused something that the client's
// request was sent behind. The server cannot go on.
type restoreError struct {
	cause   *wire.Error
	skipped bool // it has run none of the request, which is still in the inbox
}

func (e restoreError) Error() string { return e.cause.Error() }

// receive takes what the server has sent. After an error the server is in an
// unknown state.
func (ex *exchange) receive(p []byte) (err error) {
	for s := ex.server; len(p) > 0 && err == nil && s.fatal == nil; {
		var kind byte
		var piece []byte
		if kind, piece, p, err = s.framer.Next(p, ex.answersClient()); piece != nil {
			err = ex.reply(kind, piece)
		}
	}
	return err
}

// answersClient reports whether the server is working on a message of the client's.
func (ex *exchange) answersClient() bool {
	d := ex.ledger.Oldest()
	return d != nil && d.Note.origin == fromClient && ex.req.script.hidden == 0
}

// mayRunRequest is answersClient, except that a server keeps its answer to a preamble
// back while it goes on to the request.
func (ex *exchange) mayRunRequest() bool { return ex.answersClient() || ex.inPreamble() }

// answersUs reports whether the server is working on a message of our own.
func (ex *exchange) answersUs() bool { return ex.ledger.Owed() > 0 && !ex.answersClient() }

// reply takes one piece of the server's output, and queues for the client what is
// meant for it. Single and batched requests both go through here.
func (ex *exchange) reply(kind byte, msg []byte) error {
	if kind == wire.Bulk {
		ex.passOnAnswer(kind, msg)
		return nil
	}
	body := msg[wire.HeaderSize:]
	var failure *wire.Error
	switch kind {
	case wire.NoticeResponse:
		ex.notice(msg)
		return nil
	case wire.ParameterStatus:
		ex.server.parameters.announce(msg)
		return nil
	case wire.ReadyForQuery:
		for _, name := range ex.server.parameters.settle() {
			ex.parameterChanged(name)
		}
	case wire.NotificationResponse:
		ex.notification(msg)
		return nil
	case wire.ErrorResponse:
		var fatal bool
		if failure, fatal = wire.ParseError(body); fatal {
			ex.server.fatal = bytes.Clone(msg)
			return nil
		}
	}
	d, paid, err := ex.ledger.Received(kind, body)
	if err != nil {
		return err
	}
	if failure != nil {
		return ex.failed(&d, failure, msg)
	}
	n := &d.Note
	if n.describes != nil {
		ex.described(n, kind, body)
	}
	switch {
	case n.origin != fromClient:
		if kind == wire.DataRow && n.origin == ownQuery {
			ex.server.result.rows = append(ex.server.result.rows, firstColumn(body))
		}
	case kind == wire.ReadyForQuery:
		ex.answered(n)
	case ex.req.script.hidden > 0:
		if kind == wire.CommandComplete {
			ex.req.script.hidden--
		}
	default:
		if kind == wire.CommandComplete {
			ex.completed(&d, body)
		}
		if paid && n.changes {
			ex.confirmChange()
		}
		ex.passOnAnswer(kind, msg)
	}
	return nil
}

// passOnAnswer is passOn for what answers a message of the request.
func (ex *exchange) passOnAnswer(kind byte, msg []byte) {
	if ex.req.rewrite.of != 0 {
		ex.passOnRewritten(kind, msg)
	} else {
		ex.passOn(msg)
	}
}

// passOn queues a message of the server's for the client.
func (ex *exchange) passOn(msg []byte) {
	if ex.req.retry != retryDue {
		ex.req.answerSize += len(msg)
		ex.out.add(msg)
	}
}

func (ex *exchange) confirmChange() { ex.session.Statements.Confirm(ex.req.retry.possible()) }

// firstColumn returns a copy of the first value of a DataRow, or nil for NULL.
func firstColumn(row []byte) []byte {
	const start = 6
	if len(row) < start || int32(binary.BigEndian.Uint32(row[2:])) < 0 {
		return nil
	}
	return append([]byte{}, row[start:]...)
}

func (ex *exchange) notice(msg []byte) {
	e, _ := wire.ParseError(msg[wire.HeaderSize:])
	switch {
	case ex.answersUs(), ex.takeReport(e):
	case strings.HasPrefix(e.Code, "57P"):
		// A server that is going down warns of that first. We may yet carry the
		// client through.
	case ex.timedOut(e):
		// We have cut short a commit's wait for a standby. The server goes on to
		// report success, which a failover could take back.
		ex.server.fatal = errOutcomeUnknown.AppendFatal(nil)
	default:
		ex.req.heldNotice = ex.req.retry.possible()
		ex.passOn(msg)
	}
}

// timedOut reports whether e comes from the cancel that our statement_timeout sent.
func (ex *exchange) timedOut(e *wire.Error) bool {
	return ex.req.interrupted == errStatementTimeout && e.Code == errStatementTimeout.Code
}

// parameterChanged only notes the name. The client is told just before
// ReadyForQuery, if the value then differs from its own.
func (ex *exchange) parameterChanged(name string) {
	if (ex.stage == forwarding || ex.stage == finishing) && ex.req.retry != retryDue {
		ex.session.Turn.ParameterChanged(name, ex.stage == forwarding)
	}
}

// notification takes one from the client's own server. Unless code listens there,
// it is a copy of what the feed brings.
func (ex *exchange) notification(msg []byte) {
	const mayListenInCode = session.PinListen | session.PinOpaque | session.PinSession
	var n pgproto3.NotificationResponse
	s := &ex.session
	if (ex.unproved() || (s.Pins|session.PinsFor(s.Turn.Effects))&mayListenInCode != 0) && n.Decode(msg[wire.HeaderSize:]) == nil && !s.Channels.Has(n.Channel) {
		ex.req.uncounted.notification = true
		ex.out.add(msg)
	}
}

// failed takes an error that leaves the connection open.
func (ex *exchange) failed(d *wire.Debt[note], e *wire.Error, msg []byte) error {
	s := ex.server
	s.prepared.doubt()
	s.doubted = s.doubted || s.prepared.closedShared // it may have skipped some of those
	switch d.Note.origin {
	case fromClient, inline:
		ex.requestFailed(d, e, msg)
	case precondition:
		ex.req.refusal = e
	case ownQuery:
		ex.server.result.err = e
		s.prepared.kept.forget(session.ShortCheckSQL, session.CheckSQL, session.FullCheckSQL, session.SequenceSQL, session.OneSequenceSQL) // it may have skipped their Parse
	case mustSucceed, inPreamble:
		return restoreError{e, d.Note.origin == inPreamble && ex.req.preamble.holdsRequest}
	case ignored:
	}
	return nil
}

// requestFailed undoes what the server will now skip, and tells the client.
func (ex *exchange) requestFailed(d *wire.Debt[note], e *wire.Error, msg []byte) {
	req, n := &ex.req, &d.Note
	if req.rewrite.of != 0 {
		msg = ex.rewriteFailed(d, e, msg)
	}
	switch inParse := d.Kind == wire.Parse && n.changes; {
	case req.overlap.count == 0:
		if d.Kind == wire.Query {
			ex.confirmChange() // the unnamed statement is gone even so
		}
		ex.session.Statements.Fail(inParse)
	case inParse:
		ex.session.Statements.FailParse()
	}
	ex.session.Transaction.Fail(len(req.before.Journal), req.journalSizes[min(req.completed, len(req.journalSizes)):])
	ex.session.Turn.Undone = true
	req.script, req.refusal = script{}, nil

	onReplica := req.retry == retryIfRefused
	if n.substitute == nil && req.interrupted == nil && req.retry.takeError(e) {
		ex.out.keep(int(req.overlap.answered))
		if onReplica && e.Code == readOnlyTransaction {
			ex.session.Turn.Wrote = true // the catalog took it for a read
		}
		return
	}
	req.failed = true
	req.retry.giveUp()
	switch {
	case n.substitute != nil:
		ex.tell(n.substitute)
	case ex.timedOut(e):
		ex.tell(errStatementTimeout)
	default:
		ex.passOn(withClientName(ex.asOriginal(e, msg, n.text), n.binds))
	}
}

var sharedName = regexp.MustCompile(`\b` + ownPrefix + `\d+\b`)

// withClientName puts the client's name for st, which may be nil, into an error
// that has ours.
func withClientName(msg []byte, st *session.Statement) []byte {
	var e pgproto3.ErrorResponse
	if st == nil || !sharedName.Match(msg) || e.Decode(msg[wire.HeaderSize:]) != nil || e.Code != "08P01" {
		return msg
	}
	e.Message = sharedName.ReplaceAllLiteralString(e.Message, st.Name)
	return wire.Append(nil, &e)
}

// completed takes a CommandComplete for the client.
func (ex *exchange) completed(d *wire.Debt[note], tag []byte) {
	req, s := &ex.req, &ex.session
	committed := string(tag) == "COMMIT\x00"
	req.completed++
	req.uncounted.commit = req.uncounted.commit || committed || req.mayCommit
	s.Turn.Committed = s.Turn.Committed || committed

	q, index := d.Note.query, 0
	if d.Kind == wire.Query {
		index = req.script.done
		req.script.done++
		req.script.hidden = req.script.splices[index]
	}
	if q == nil || index >= len(q.Statements) {
		return
	}
	ex.server.ran(&q.Statements[index])
	switch st := &q.Statements[index]; st.Kind {
	case classify.Other:
	case classify.Load:
		s.Settings = s.Settings.WithLibrary(st.Name)
		ex.server.settings = ex.server.settings.WithLibrary(st.Name)
	case classify.Set, classify.Reset, classify.ResetAll:
		s.SettingChanged(st, req.script.hidden > 0)
	case classify.DiscardAll:
		s.SettingChanged(st, req.script.hidden > 0)
		ex.statementsChanged(st)
		s.Channels.Follow(st, committed)
		s.Turn.Discarded, s.Sequences, ex.server.sequences = true, 0, 0
	case classify.Prepare, classify.Deallocate, classify.DeallocateAll:
		ex.statementsChanged(st)
	default:
		s.Turn.Undone = s.Turn.Undone || st.Kind == classify.RollbackTo || string(tag) == "ROLLBACK\x00" || string(tag) == "PREPARE TRANSACTION\x00"
		s.Channels.Follow(st, committed)
	}
}

// answered takes the ReadyForQuery that ends the client's request.
func (ex *exchange) answered(n *note) {
	if n.changes {
		ex.confirmChange()
	}
	ex.req.uncounted.commit = ex.req.uncounted.commit || ex.ledger.Status() == wire.Idle
	if ex.req.rewrite.of == wire.Query {
		ex.passOnRewritten(wire.ReadyForQuery, nil)
	}
	if ex.req.overlap.behind > 0 {
		ex.answeredAhead()
		return
	}
	ex.session.SettleStatements(ex.server.parameters.Settings)
	if ex.stage != cleaning {
		ex.stage = finishing
	}
}
