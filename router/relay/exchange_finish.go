package relay

import (
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/session"
)

// This file has what an exchange does between the server's answer and the
// client's ReadyForQuery, and after a client has left.

// A finishStep is how far the work between a server's answer and the client's ReadyForQuery has come.
type finishStep uint8

const (
	justAnswered finishStep = iota
	restoring               // startup settings that the request has reset are being set again
	checking                // the server has been asked what unproved statements did
	checked
	readingBack // the server has been asked what the turn left
	learned     // the session is up to date
	feedSynced  // the client's notifications are up to date too
)

// restoreSettings gives the server the startup settings again that the request's
// last statement has reset.
func (ex *exchange) restoreSettings() {
	sql, _ := ex.session.Turn.TakeRestores()
	ex.req.finish = restoring
	ex.ask(strings.Join(sql, ";"))
}

// refuseBlock ends a transaction block that must not stay open.
func (ex *exchange) refuseBlock(e *wire.Error) {
	ex.tell(e)
	ex.session.Turn.Undone = true
	ex.session.Channels.EndTransaction(false)
	ex.ask("ROLLBACK")
}

// readBack asks the server for whatever the turn may have changed.
func (ex *exchange) readBack() {
	if !ex.session.NeedsReadBack() {
		ex.req.finish = learned
		return
	}
	ex.req.finish, ex.server.result = readingBack, result{}
	ex.req.retry.giveUp()
	for _, st := range ex.session.Turn.Prepared() {
		if ex.server.prepared.aliases[st.Name] == st {
			inject(ex, &pgproto3.Describe{ObjectType: 'S', Name: st.Name}, note{origin: ignored, describes: st})
			inject(ex, &pgproto3.Sync{}, note{origin: ignored})
			ex.awaitingReplies = true
		}
	}
	ex.server.readBack = ex.session.ReadBack()
	if sql := ex.server.readBack.SQL; sql != "" {
		ex.ask(sql)
	}
}

// learn takes in the answer to readBack, and returns the client's pins.
func (ex *exchange) learn() (pins session.Pins, ok bool) {
	ex.req.finish = learned
	s := &ex.session
	var warnings []*wire.Error
	if ex.server.result.err == nil {
		pins, warnings, ok = s.Learn(ex.server.readBack, ex.server.result.rows)
	}
	if !ok {
		return s.Pins | session.PinOpaque, false // the state is safe where it is, and that server is never lent again
	}
	ex.server.settings = s.Settings
	if s.Pins&^pins&session.PinOpaque != 0 {
		ex.server.doubted = true // DISCARD ALL does not undo everything
	}
	for _, e := range warnings {
		out := ex.out.open()
		*out = wire.Append(*out, &pgproto3.NoticeResponse{
			Severity: "WARNING", SeverityUnlocalized: "WARNING", Code: e.Code, Message: e.Message, Hint: e.Hint,
			Detail: "pgtandem goes on with the most cautious value of this setting.",
		})
	}
	return pins, true
}

// discardAll resets the server of a client that has left.
func (ex *exchange) discardAll() {
	ex.session.Turn, ex.proof = session.Turn{}, catalog.Proof{}
	ex.ask("DISCARD ALL")
	s := ex.server
	s.settings, s.sequences, s.needsDiscard = session.NoSettings, 0, false
	s.unchecked, s.leftovers = false, session.LeftRole
	s.prepared.deallocateAll()
}
