package relay

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file makes a server look like the client's own, before a request is sent.

// replaySettings rids the server of left and gives it the client's settings, and
// reports whether it had to. The request is never sent before the server has
// confirmed other settings, because it could run with another client's rights.
func (ex *exchange) replaySettings(left session.Leftovers) (needed bool) {
	s, own := ex.server, ex.session.Settings
	same := s.settings.Equal(own)
	if same && left == 0 {
		return false
	}
	sql := session.ReplayStatements(s.settings, own, left)
	if left != 0 {
		s.leftovers = 0
	}
	if left&session.LeftAnything != 0 {
		s.prepared.deallocateAll()
		s.sequences = 0
	}
	if same && left&session.LeftAnything == 0 && !own.HasRole() && ex.session.Status != wire.Failed {
		ex.req.reset = sql
	} else {
		ex.ask(strings.Join(sql, ";"))
	}
	return true
}

// sendReset sends what replaySettings has kept for the request's own write. No Sync
// follows, so the server skips the request if any of this fails, and the COMMIT keeps
// a request that fails from taking it back.
func (ex *exchange) sendReset() {
	if ex.req.reset == nil {
		return
	}
	n := note{origin: mustSucceed}
	for _, sql := range slices.Concat([]string{"BEGIN ISOLATION LEVEL READ COMMITTED"}, ex.req.reset, []string{"COMMIT"}) {
		inject(ex, &pgproto3.Parse{Query: sql}, n)
		inject(ex, &pgproto3.Bind{}, n)
		inject(ex, &pgproto3.Execute{}, n)
	}
	ex.server.prepared.unnamed, ex.req.reset = nil, nil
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
		const discard = "DISCARD SEQUENCES"
		if ex.req.reset != nil {
			ex.req.reset = append(ex.req.reset, discard) // which spares the server a reply of its own
		} else {
			ex.injectQuery(discard, mustSucceed)
		}
		s.sequences = 0
	}
}

// recordSequences is for the end of a turn. It records whose currval and lastval
// the server now has.
func (ex *exchange) recordSequences() {
	s, own := ex.server, &ex.session
	switch {
	case own.Turn.Effects&(classify.AdvancesSequence|classify.Opaque|classify.Unproved) != 0 && (s.sequences == 0 || s.sequences != own.Sequences):
		s.sequences = pipeline.NextID()
		own.Sequences = s.sequences
	case own.Turn.Wrote && s.sequences == 0: // code that we cannot see into may have drawn from one
		s.sequences = pipeline.NextID()
		if own.Pins != 0 {
			own.Sequences = s.sequences
		}
	}
}
