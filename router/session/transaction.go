package session

import (
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// maxJournal is the size beyond which a transaction stays where it is.
const maxJournal = 64 << 10

// maxReplayed is the size from which a journal is too long to run for each request.
const maxReplayed = 8 << 10

// A Mode is a transaction block's characteristics.
type Mode struct {
	Open      bool
	ReadOnly  bool
	Isolation classify.Isolation
}

// Follow updates m for a statement that is run.
func (m *Mode) Follow(st *classify.Statement, d Defaults) {
	switch st.Kind {
	case classify.Begin, classify.SetTransaction:
		if !m.Open {
			*m = Mode{Open: st.Kind == classify.Begin, ReadOnly: d.ReadOnly, Isolation: d.Isolation}
		}
		if st.Access != classify.DefaultAccess {
			m.ReadOnly = st.Access == classify.ReadOnly
		}
		if st.Isolation != classify.DefaultIsolation {
			m.Isolation = st.Isolation
		}
	case classify.Commit, classify.Rollback:
		m.Open = m.Open && st.Effects.Flags&classify.Chains != 0
	default:
	}
}

// A Transaction is what is known of a transaction block that has not reached the
// primary. One that has only read at READ COMMITTED can begin again on another
// server, by running its journal there.
type Transaction struct {
	Mode
	// Journal holds a Parse, a Bind and an Execute for its BEGIN, each SET LOCAL and the like.
	Journal  []byte
	Deferred bool // no server has it open
	EachRead bool // it leaves its replica after each request, for as long as that is possible
	Sets     bool // its journal changes settings
	Saves    bool // its journal has a savepoint
	Snapshot bool // it reads from one snapshot, which it has taken
	Anchored bool // it has something that the journal does not bring back
	Portal   bool // its unnamed portal has rows left
	// Loss is the error for its next request, if its server died between two.
	Loss *wire.Error

	queried bool
}

// Movable reports whether the client's next request could run on another server.
// replacesPortal says that the request has no use for the present unnamed portal.
func (s *State) Movable(replacesPortal bool) bool {
	t := &s.Transaction
	return s.Status == wire.Idle || s.Status == wire.InTransaction && !t.Snapshot && !t.Anchored && (replacesPortal || !t.Portal)
}

// LeavesReplica reports whether the transaction is to give up the replica that has just answered it.
func (t *Transaction) LeavesReplica() bool {
	return t.EachRead && t.Open && !t.Snapshot && !t.Anchored && !t.Portal
}

// Long reports whether the transaction had better begin on the primary, than run its journal again and again.
func (t *Transaction) Long() bool { return len(t.Journal) > maxReplayed }

// Queried reports whether it has run a query, which its journal leaves out. That rules out a later SET TRANSACTION.
func (t *Transaction) Queried() bool { return t.queried }

// Abort follows an error that has failed the transaction without any server seeing it there.
// A transaction that is between replicas keeps its journal, which can bring its savepoints back.
func (t *Transaction) Abort() {
	if !t.LeavesReplica() {
		*t = Transaction{}
	}
}

// Follow updates t for a statement that runs on a replica, and reports whether
// the caller must Record it.
func (t *Transaction) Follow(st *classify.Statement, effects *classify.Effects, d Defaults) (record bool) {
	t.Mode.Follow(st, d)
	switch st.Kind {
	case classify.Commit, classify.Rollback:
		*t = Transaction{Mode: t.Mode, Anchored: t.Open, EachRead: t.EachRead}
		return false
	case classify.Begin, classify.SetTransaction, classify.Savepoint, classify.Release, classify.RollbackTo, classify.Set, classify.Reset:
		t.Saves = t.Saves || st.Kind == classify.Savepoint
		record = true
	case classify.Show:
	default:
		t.Snapshot = t.Snapshot || t.Open && t.Isolation != classify.ReadCommitted
		t.Anchored = t.Anchored || ComputesSettings(st, effects)
		t.queried = t.queried || t.Open
		record = sets(effects)
	}
	t.Sets = t.Sets || sets(effects)
	t.Anchored = t.Anchored || effects.Flags&(classify.OpensCursor|classify.Unproved) != 0 || len(effects.Settings) > 0 && !t.EachRead
	return record
}

func sets(e *classify.Effects) bool {
	return len(e.Locals)+len(e.Settings) > 0 || e.Flags&classify.SetsUnknownLocal != 0
}

// ComputesSettings reports whether a query sets something to a value that could differ if it ran again.
func ComputesSettings(st *classify.Statement, effects *classify.Effects) bool {
	if !sets(effects) || !st.Kind.ReadsData() {
		return false
	}
	constant := st.Kind == classify.Other && len(st.Names.Reads) == 0 && len(st.Names.Functions) == 1 && classify.Has(st.Names.Functions, "set_config")
	return !constant
}

var readWriteBegin = regexp.MustCompile(`^(?i)((?:begin|start transaction)(?: isolation level read committed)?),? read write;?$`)

// WithoutReadWrite takes those words off a BEGIN, if it is spelt as drivers do. A replica refuses them, and
// they say nothing unless the default is READ ONLY.
func WithoutReadWrite(begin string) (rest string, found bool) {
	if m := readWriteBegin.FindStringSubmatch(begin); m != nil {
		return m[1], true
	}
	return begin, false
}

// Steers reports whether a setting bears on where a transaction can wait and run. A change
// of one begins the transaction on the primary.
func Steers(name string) bool {
	return strings.HasPrefix(name, "pgtandem.") || name == idleTimeoutSetting || name == TimeoutSetting
}

// Record adds a statement to the journal, or anchors the transaction if that is full.
func (t *Transaction) Record(sql string, types []uint32, values wire.Values) {
	if len(t.Journal)+len(sql)+len(values) > maxJournal {
		t.Anchored = true
		return
	}
	journal := wire.Append(t.Journal, &pgproto3.Parse{Query: sql, ParameterOIDs: types})
	t.Journal = wire.Append(wire.AppendBind(journal, nil, "", values, 0), &pgproto3.Execute{})
}

// Fail follows an error, which the journal must not bring back. The journal had
// atStart bytes before the request. pending has its size before each of the
// request's statements that has not completed.
func (t *Transaction) Fail(atStart int, pending []int) {
	switch {
	case t.Portal, len(pending) > 0 && pending[0] > len(t.Journal): // it is unclear which statement failed
		t.Anchored = t.Anchored || len(t.Journal) != atStart
	case len(pending) > 0:
		t.Journal = t.Journal[:pending[0]]
	}
	t.Portal = false
}
