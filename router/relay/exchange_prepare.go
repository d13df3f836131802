package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file makes a server look like the client's own, before a request is sent.

// replaySettings gives the server the client's settings, and reports whether it
// lacked them. The request is never sent before the server has confirmed them,
// because it could run with another client's rights.
func (ex *exchange) replaySettings() (needed bool) {
	if ex.server.settings.Equal(ex.session.Settings) {
		return false
	}
	ex.ask(session.ReplaySQL(ex.server.settings, ex.session.Settings))
	return true
}

// replayFailure gives the server a failed transaction, if the client was told
// that it is in one and the server is not. The server then refuses and accepts
// just what it should. replayFailure reports whether it had to.
func (ex *exchange) replayFailure() (needed bool) {
	if ex.session.Status != wire.Failed || ex.ledger.Status() == wire.Failed {
		return false
	}
	ex.discardOthersSequences() // while that can still be done
	ex.ask("BEGIN")
	ex.injectFailure(note{origin: ignored})
	inject(ex, &pgproto3.Sync{}, note{origin: ignored})
	return true
}

// replayJournal begins the client's transaction on its new server. No Sync
// follows, so the server skips the request if any of this fails.
func (ex *exchange) replayJournal() {
	t := &ex.session.Transaction
	for m := range wire.Messages(t.Journal) {
		ex.send(m.Data, note{origin: mustSucceed})
	}
	inject(ex, &pgproto3.Close{ObjectType: 'P'}, note{origin: mustSucceed})
	ex.server.prepared.unnamed, t.Deferred = nil, false
}

// discardOthersSequences makes sure that the turn cannot see another client's
// currval and lastval, or older ones of its own.
func (ex *exchange) discardOthersSequences() {
	if s := ex.server; s.sequences != 0 && s.sequences != ex.session.Sequences {
		ex.injectQuery("DISCARD SEQUENCES", mustSucceed)
		s.sequences = 0
	}
}

// recordSequences is for the end of a turn. It records whose currval and lastval
// the server now has.
func (ex *exchange) recordSequences() {
	s, own := ex.server, &ex.session
	switch {
	case own.Turn.Effects&(classify.AdvancesSequence|classify.Opaque) != 0 && (s.sequences == 0 || s.sequences != own.Sequences):
		s.sequences = pipeline.NextID()
		own.Sequences = s.sequences
	case own.Turn.Wrote && s.sequences == 0: // code that we cannot see into may have drawn from one
		s.sequences = pipeline.NextID()
		if own.Pins != 0 {
			own.Sequences = s.sequences
		}
	}
}
