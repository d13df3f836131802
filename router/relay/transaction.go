package relay

import (
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// maxJournal is the size beyond which a transaction stays where it is.
const maxJournal = 64 << 10

// A transaction is what we know of a transaction block that has not reached the
// primary. One that has done nothing but read at READ COMMITTED can begin again
// on another server, by running its journal there.
type transaction struct {
	mode
	journal  []byte // Parse, Bind and Execute of its BEGIN, SET LOCAL and the like
	deferred bool   // no server has seen its BEGIN
	queried  bool
	snapshot bool        // it reads from one snapshot, which it has taken
	anchored bool        // it has something that the journal does not bring back
	portal   bool        // its unnamed portal has rows left
	loss     *wire.Error // for the next request: its server died between two
}

// A mode is a transaction block's characteristics.
type mode struct {
	open      bool
	readOnly  bool
	isolation classify.Isolation
}

// follow updates m for a statement that is run.
func (m *mode) follow(st *classify.Statement, d session.Defaults) {
	switch st.Kind {
	case classify.Begin, classify.SetTransaction:
		if !m.open {
			*m = mode{open: st.Kind == classify.Begin, readOnly: d.ReadOnly, isolation: d.Isolation}
		}
		if st.Access != classify.DefaultAccess {
			m.readOnly = st.Access == classify.ReadOnly
		}
		if st.Isolation != classify.DefaultIsolation {
			m.isolation = st.Isolation
		}
	case classify.Commit, classify.Rollback:
		m.open = m.open && st.Effects.Flags&classify.Chains != 0
	default:
	}
}

func (m *mode) suitsReplica(policy conf.ReplicaTransactions) bool {
	if m.readOnly {
		return policy != conf.TransactionsNone && m.isolation != classify.Serializable
	}
	return policy == conf.TransactionsUntilWrite && m.isolation == classify.ReadCommitted
}

// movable reports whether the next request could run on another server.
func (t *transaction) movable(status byte, rebinds bool) bool {
	return status == wire.Idle || status == wire.InTransaction && !t.snapshot && !t.anchored && (rebinds || !t.portal)
}

// follow updates t for a statement that is run, and reports whether that
// belongs in the journal.
func (t *transaction) follow(st *classify.Statement, effects classify.Effects, d session.Defaults) (journalled bool) {
	t.mode.follow(st, d)
	switch st.Kind {
	case classify.Commit, classify.Rollback:
		*t = transaction{mode: t.mode, anchored: t.open}
		return false
	case classify.Begin, classify.SetTransaction, classify.Savepoint, classify.Release, classify.RollbackTo, classify.Set, classify.Reset:
		journalled = true
	case classify.Show:
	default:
		t.snapshot = t.snapshot || t.open && t.isolation != classify.ReadCommitted
		journalled = setsLocals(effects)
		t.anchored = t.anchored || computesLocals(st, effects)
		if t.open && !t.queried { // which rules out a later SET TRANSACTION
			t.queried = true
			t.record("SELECT", nil, noValues)
		}
	}
	if effects.Flags&classify.OpensCursor != 0 || len(effects.Settings) > 0 {
		t.anchored = true
	}
	return journalled
}

func setsLocals(e classify.Effects) bool {
	return len(e.Locals) > 0 || e.Flags&classify.SetsUnknownLocal != 0
}

// computesLocals reports whether a query sets something for its transaction to a
// value that could differ if it ran again.
func computesLocals(st *classify.Statement, effects classify.Effects) bool {
	constant := st.Kind == classify.Other && len(st.Names.Reads) == 0 && slices.Equal(st.Names.Functions, []string{"set_config"})
	return setsLocals(effects) && readsData(st.Kind) && !constant
}

// cutJournal follows an error, which the journal must not bring back.
func (c *Client) cutJournal() {
	if r := &c.req; c.txn.portal || r.completed < len(r.marks) && r.marks[r.completed] > len(c.txn.journal) {
		c.txn.anchored = c.txn.anchored || len(c.txn.journal) != len(r.saved.journal)
	} else if r.completed < len(r.marks) {
		c.txn.journal = c.txn.journal[:r.marks[r.completed]]
	}
	c.txn.portal = false
}

// noValues is the tail of a Bind without parameters.
var noValues = make([]byte, 6)

// record adds a statement to the journal. values is the tail of its Bind.
func (t *transaction) record(sql string, types []uint32, values []byte) {
	if len(t.journal)+len(sql)+len(values) > maxJournal {
		t.anchored = true
		return
	}
	j := wire.Append(t.journal, &pgproto3.Parse{Query: sql, ParameterOIDs: types})
	t.journal = wire.Append(appendBind(j, len(values), nil, "", values), &pgproto3.Execute{})
}

// replayJournal begins the client's transaction on its new server. No Sync
// follows, so the server skips the request if any of this fails.
func (c *Client) replayJournal() {
	for rest := c.txn.journal; len(rest) > 0; {
		var m message
		m, rest = cut(rest)
		c.send(m.data, note{origin: vital})
	}
	inject(c, &pgproto3.Close{ObjectType: 'P'}, note{origin: vital})
	c.server.prepared.unnamed, c.txn.deferred = nil, false
}

// resumeFailed gives the server a failed transaction, for a client that was told
// that it is in one. The server then refuses and accepts just what it should.
func (c *Client) resumeFailed() {
	c.claimSequences() // while it still can be done
	c.ask("BEGIN")
	inject(c, &pgproto3.Describe{ObjectType: 'S', Name: missingStatement}, note{origin: ignored})
	inject(c, &pgproto3.Sync{}, note{origin: ignored})
}
