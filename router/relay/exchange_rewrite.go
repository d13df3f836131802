package relay

import (
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/autoprepare"
	"pgtandem/router/plan"
)

// A rewrite replaces the messages of a request that has one statement. The answer is translated
// into the one that the client's own messages would have got. The request stays in the inbox meanwhile.
type rewrite struct {
	of   byte              // the Query or Parse that the request begins with; 0 if it goes as it is
	form *autoprepare.Form // nil for a Query that goes as the unnamed statement
	name string            // of the form's statement on the server
}

// rewriteAs has the request run as the statement of a form, unless the server has no room for that.
func (ex *exchange) rewriteAs(f *autoprepare.Form, of byte) bool {
	set, key := &ex.server.prepared, ex.session.KeyOf(f.Statement)
	shared := set.shared[key]
	if shared == nil && len(set.shared) > ex.limits.MaxServerStatements {
		return false
	}
	// Shapes that differ only in a sign share a statement, and are renewed at about the same time.
	if shared == nil || shared.generation < f.Generation {
		var existed bool
		shared, existed = set.replace(key)
		if existed {
			ex.closeStatement(shared.name, inline)
		}
		shared.generation = f.Generation
		inject(ex, &pgproto3.Parse{Name: shared.name, Query: f.Statement.Text, ParameterOIDs: f.Statement.Types}, note{origin: inline})
	}
	shared.usedIn = ex.req.serial
	ex.req.rewrite = rewrite{of, f, shared.name}
	return true
}

var (
	describePortal = wire.Append(nil, &pgproto3.Describe{ObjectType: 'P'})
	executePortal  = wire.AppendExecute(nil)
	closePortal    = wire.Append(nil, &pgproto3.Close{ObjectType: 'P'})
	syncMessage    = wire.Append(nil, &pgproto3.Sync{})
	parseComplete  = wire.Append(nil, &pgproto3.ParseComplete{})
)

// sendRewritten sends extended messages in place of a Query.
func (ex *exchange) sendRewritten(m plan.Message, sql []byte) {
	s, r := ex.server, &ex.req.rewrite
	ex.session.Statements.Define("", nil)
	if r.form == nil {
		inject(ex, &pgproto3.Parse{Query: string(sql)}, note{})
		s.out, s.prepared.unnamed = wire.AppendTextBind(s.out, ""), nil
	} else {
		s.out = r.form.AppendBind(s.out, r.name, sql)
	}
	ex.ledger.Sent(wire.Bind, note{})
	if r.form == nil || r.form.Returns {
		ex.send(describePortal, note{})
	}
	ex.send(executePortal, note{query: m.Judgement.Query})
	if ex.req.inBlock {
		ex.send(closePortal, note{})
	}
	ex.send(syncMessage, note{})
	ex.forwarded(m)
}

// passOnRewritten is passOn for the answer to a rewritten request, up to its ReadyForQuery.
func (ex *exchange) passOnRewritten(kind byte, msg []byte) {
	s, r := ex.server, &ex.req.rewrite
	if r.of == wire.Parse {
		if kind == wire.BindComplete {
			ex.passOn(parseComplete)
		}
		ex.passOn(msg)
		return
	}
	// For a Query, a server sends the command tag only after the commit, and a write's
	// RowDescription only after the write has run. So both are held back until more follows.
	switch kind {
	case wire.BindComplete:
		s.heldBack = s.heldBack[:0]
	case wire.ParseComplete, wire.CloseComplete, wire.NoData:
	case wire.RowDescription:
		if r.form != nil && r.form.Writes {
			s.heldBack = append(s.heldBack, msg...)
		} else {
			ex.passOn(msg)
		}
	default:
		if len(s.heldBack) > 0 {
			ex.passOn(s.heldBack)
		}
		s.heldBack = s.heldBack[:0]
		if kind == wire.CommandComplete {
			s.heldBack = append(s.heldBack, msg...)
		} else if kind != wire.ReadyForQuery {
			ex.passOn(msg)
		}
	}
}

const insufficientPrivilege = "42501"

// rewriteFailed takes an error of a rewritten request, and returns the ErrorResponse that the
// client's own messages would have got. It may make a retry due, and may change d to match.
func (ex *exchange) rewriteFailed(d *wire.Debt[note], e *wire.Error, msg []byte) []byte {
	req, r := &ex.req, &ex.req.rewrite
	ex.server.heldBack = ex.server.heldBack[:0]
	if r.form == nil || d.Kind != wire.Parse && d.Kind != wire.Bind {
		return msg
	}
	ex.server.prepared.doubtOwn()
	// Errors of these classes come from the analysis of a statement, or from its values.
	class := e.Code[:min(2, len(e.Code))]
	stale := slices.Contains([]string{"0A", "26", "3F", "42"}, class)
	ofValues := d.Kind == wire.Bind && slices.Contains([]string{"08", "22", "23"}, class)
	if stale {
		r.form.Failed()
	}
	switch {
	case ex.stage == cleaning: // its client has left, and the inbox is empty
		return msg
	case (stale || ofValues) && !req.inBlock && req.interrupted == nil:
		req.retry = retryDue // none of it has run
	case r.of != wire.Parse || req.retry == retryIfFailed:
	case ofValues, d.Kind == wire.Bind && (e.Code == readOnlyTransaction || e.Code == insufficientPrivilege): // as the executor starts
		ex.confirmChange()
		ex.passOn(parseComplete)
	default:
		d.Kind, d.Note.changes = wire.Parse, true // where the original would have failed
	}
	var report pgproto3.ErrorResponse
	if report.Decode(msg[wire.HeaderSize:]) != nil || report.Position == 0 {
		return msg
	}
	for m := range wire.Messages(ex.in.request()) {
		return wire.WithPosition(msg, r.form.Position(m.SQL(), int(report.Position)))
	}
	return msg
}
