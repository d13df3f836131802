package relay

import (
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file preserves a client's values of currval and lastval, and hides them from other clients.

// A sequenceStep is how far the reading of these values has come at the end of a turn.
type sequenceStep uint8

const (
	sequencesUnasked sequenceStep = iota
	sequencesAsked
	sequencesAskedCarefully
	sequencesRead
)

// expectDraws notes the sequences that a statement which is being sent may draw from.
func (ex *exchange) expectDraws(st *classify.Statement, v *catalog.Verdict, sql func() []byte) {
	s := &ex.session
	if st.Kind == classify.DiscardAll || st.Kind == classify.DiscardSequences {
		s.ForgetSequences()
	}
	s.Turn.Draw(v.Effects.Sequences)
	if st.Effects.Flags&classify.AdvancesSequence != 0 {
		named := classify.DrawnSequences(sql(), s.Dialect)
		if st.Names.Guessed || len(named) == 0 {
			named = []string{""}
		}
		s.Turn.Draw(named)
	}
}

// askSequences asks the server for the sequence values that the turn may have changed, if there are
// any. Unless keep is set, they are forgotten instead.
func (ex *exchange) askSequences(keep bool) {
	s, n := ex.server, note{origin: ownQuery}
	list, careful, needed := ex.session.SequenceQuestion()
	ex.req.sequences = sequencesRead
	switch {
	case !needed || !s.primary: // a replica cannot draw
	case !keep || ex.serverHasOthersSequences():
		ex.session.ForgetSequences()
	case careful || s.missesSequences || ex.session.Defaults().Isolation == classify.Serializable:
		ex.req.sequences = sequencesAskedCarefully
		ex.ask(session.CarefulSequenceSQL(list))
	default:
		ex.req.sequences = sequencesAsked
		if list != "" && !strings.Contains(list, ",") {
			ex.runOwn(session.OneSequenceSQL, n, list)
		} else {
			ex.runOwn(session.SequenceSQL, n, list)
		}
		inject(ex, &pgproto3.Sync{}, n)
		ex.awaitResult()
	}
}

// takeSequences takes in the answer to askSequences, if one has come. If the quick query has
// failed, the step goes back to sequencesUnasked, so that the careful one is sent.
func (ex *exchange) takeSequences() {
	s, step := ex.server, &ex.req.sequences
	switch rows := s.result.rows; {
	case *step != sequencesAsked && *step != sequencesAskedCarefully:
		return
	case s.result.err == nil:
		ex.session.LearnSequences(string(rows[len(rows)-1]))
		*step = sequencesRead
	case *step == sequencesAsked:
		s.missesSequences, *step = true, sequencesUnasked
	default:
		ex.session.ForgetSequences()
		*step = sequencesRead
	}
	s.result = result{}
}

// serverHasOthersSequences reports whether the server has values of currval and lastval that are not the client's present ones.
func (ex *exchange) serverHasOthersSequences() bool {
	return ex.server.sequences != 0 && ex.server.sequences != ex.session.Sequences
}

// discardOthersSequences adds to the preamble what keeps the turn from seeing another
// client's currval and lastval, or older ones of its own.
func (ex *exchange) discardOthersSequences() {
	if ex.serverHasOthersSequences() {
		ex.req.preamble.statements = append(ex.req.preamble.statements, discardSequencesSQL)
		ex.server.sequences = 0
	}
}

// recordSequences records, at the end of a turn, whose currval and lastval the server now has.
func (ex *exchange) recordSequences() {
	s, own := ex.server, &ex.session
	if own.Turn.Effects&(classify.AdvancesSequence|classify.Opaque|classify.Unproved) == 0 {
		return
	}
	switch s.sequences {
	case 0:
		s.sequences = pipeline.NextID()
		own.Sequences = s.sequences
	case own.Sequences:
	default: // the turn was not expected to use any, so they are mixed with another client's
		s.sequences = pipeline.NextID()
	}
}
