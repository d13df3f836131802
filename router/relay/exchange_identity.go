package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/identity"
	"pgtandem/router/plan"
)

// This file rewrites the statements that ask about sessions, and interprets the warnings and errors that they cause.

// An inquiry is the state of a turn that asks about sessions: the answers for it, and the signals that it sends.
type inquiry struct {
	answer   identity.Answer // for the message at hand
	gathered bool            // gather has filled in answer.Clients, and awaitClients has yet to see that
	// allowed are the signals that the client has a right to, each with the role of its target.
	allowed  map[identity.Signal]uint32
	reported []signalFor // the signals that the server has reported, and that have yet to be sent
	// These describe the database that a statement needs to be vacant. See catalog.FoundRights.
	// Here, pooled connections count as occupying it too.
	foreign, occupied bool

	sending int // how many goroutines are sending signals
}

func (ex *exchange) openInquiry() *inquiry {
	if ex.inquiry == nil {
		ex.inquiry = new(inquiry)
	}
	return ex.inquiry
}

// answerNow brings the answer's sequences up to date, and returns it. Call it after expectDraws.
func (ex *exchange) answerNow() *identity.Answer {
	a := &ex.inquiry.answer
	a.Sequences = ex.session.KnownSequences()
	return a
}

// identityEdits returns the edits that the i-th statement of a Query needs.
func (ex *exchange) identityEdits(sql []byte, j *plan.Judgement, i int) (edits []identity.Edit) {
	st, span, d := &j.Query.Statements[i], j.Span(i, sql, ex.session.Dialect), ex.session.Dialect
	if st.Kind == classify.Prepare {
		return identity.Edits(sql, span, d, st, st.Asks, nil)
	}
	a, wanted := ex.answerNow(), st.Asks
	if a.Untranslated {
		wanted &^= classify.AsksOwnID | classify.AsksActivity
	}
	if len(a.Sequences) == 0 {
		wanted &^= classify.AsksSequences
	}
	if asks := j.Verdict(i, nil).Asks; st.Kind == classify.Execute && asks != 0 {
		ex.req.script.hide(i-1, 1)
		edits = []identity.Edit{{Span: classify.Span{Start: span.Start, End: span.Start}, With: a.SetSQL(asks) + ";"}}
	}
	return append(edits, identity.Edits(sql, span, d, st, wanted, a)...)
}

// takeReport reports whether a warning was the server's way to tell us of a signal.
func (ex *exchange) takeReport(warning *wire.Error) bool {
	signal, ok := identity.Reported(warning)
	if !ok || ex.inquiry == nil || ex.inquiry.allowed[signal] == 0 {
		return false
	}
	ex.inquiry.reported = append(ex.inquiry.reported, signalFor{signal, ex.inquiry.allowed[signal]})
	ex.req.retry.giveUp()
	return true
}

// asOriginal turns the error of a rewritten statement into the one that the client's own SQL would have caused.
// text is nil if the SQL was not rewritten.
func (ex *exchange) asOriginal(e *wire.Error, msg []byte, text *identity.Text) []byte {
	if ex.inquiry != nil {
		if denial := identity.Denial(e, ex.inquiry.answer.Version); denial != nil {
			return denial.Append(nil)
		}
	}
	var report pgproto3.ErrorResponse
	if text == nil || report.Decode(msg[wire.HeaderSize:]) != nil || report.Position == 0 {
		return msg
	}
	return wire.WithPosition(msg, text.Position(int(report.Position)))
}
