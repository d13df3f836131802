package relay

import (
	"math/bits"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/session"
)

const (
	beginSQL            = "BEGIN ISOLATION LEVEL READ COMMITTED"
	commitSQL           = "COMMIT"
	discardSequencesSQL = "DISCARD SEQUENCES"
)

// keptSQL are the statements of our own that run so often that a server prepares them once.
var keptSQL = []string{
	session.ShortCheckSQL, session.CheckSQL, session.FullCheckSQL, beginSQL, commitSQL, discardSequencesSQL, "RESET ALL", session.AllowWritesSQL(session.NoSettings),
	session.LabelSQL[0], session.LabelSQL[1], session.SequenceSQL, session.OneSequenceSQL,
}

var keptNames = func() (names []string) {
	for i := range keptSQL {
		names = append(names, ownPrefix+"own"+strconv.Itoa(i))
	}
	return names
}()

// A keptSet has a bit for each of keptSQL that a server has prepared.
type keptSet uint16

func (k keptSet) len() int { return bits.OnesCount16(uint16(k)) }

func (k keptSet) has(sql string) bool { return k&(1<<slices.Index(keptSQL, sql)) != 0 }

func (k *keptSet) forget(statements ...string) {
	for _, sql := range statements {
		*k &^= 1 << slices.Index(keptSQL, sql)
	}
}

// parseOwn has the server parse a statement of our own, and returns its name. That is the
// unnamed statement, unless it is one of keptSQL. If the Parse fails or is skipped, the caller
// must close the server or call keptSet.forget.
func (ex *exchange) parseOwn(sql string, n note) (name string) {
	set, i := &ex.server.prepared, slices.Index(keptSQL, sql)
	if i < 0 {
		inject(ex, &pgproto3.Parse{Query: sql}, n)
		set.unnamed = nil
		return ""
	}
	if set.kept&(1<<i) == 0 {
		inject(ex, &pgproto3.Close{ObjectType: 'S', Name: keptNames[i]}, n)
		inject(ex, &pgproto3.Parse{Name: keptNames[i], Query: sql}, n)
		set.kept |= 1 << i
	}
	return keptNames[i]
}

// runOwn queues a statement of our own in the unnamed portal, with no Sync.
func (ex *exchange) runOwn(sql string, n note, parameters ...string) {
	name := ex.parseOwn(sql, n)
	ex.server.out = wire.AppendExecute(wire.AppendTextBind(ex.server.out, name, parameters...))
	ex.ledger.Sent(wire.Bind, n)
	ex.ledger.Sent(wire.Execute, n)
}
