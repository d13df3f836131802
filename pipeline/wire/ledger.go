package wire

import (
	"fmt"
	"slices"
)

// A Ledger is the exact account of the replies that a server owes. Each debt
// carries its sender's note, which tells for instance the proxy's own messages
// from the client's. The zero Ledger describes an idle server.
//
// One case cannot be counted: a Sync sent behind the Execute of a COPY FROM
// STDIN is answered or ignored depending on when the copy fails. Senders wait
// for the CopyInResponse instead, and Received refuses a copy that they missed.
type Ledger[N any] struct {
	debts    []Debt[N] // oldest first, from head
	head     int
	status   byte
	unsynced bool // extended-protocol messages were sent since the last Sync
	skipping bool
	copyIn   bool
}

// A Debt is a message that has not been answered in full.
type Debt[N any] struct {
	Kind byte
	Note N
}

// Owed returns the number of messages that await their answer.
func (l *Ledger[N]) Owed() int { return len(l.debts) - l.head }

// Oldest returns the message that the server is working on, or nil. It is valid
// until the ledger changes.
func (l *Ledger[N]) Oldest() *Debt[N] {
	if l.Owed() == 0 {
		return nil
	}
	return &l.debts[l.head]
}

// Status returns the status of the last ReadyForQuery.
func (l *Ledger[N]) Status() byte {
	if l.status == 0 {
		return Idle
	}
	return l.status
}

// Skipping reports whether the server ignores everything up to the next Sync.
func (l *Ledger[N]) Skipping() bool { return l.skipping }

// CopyIn reports whether the server is waiting for COPY data.
func (l *Ledger[N]) CopyIn() bool { return l.copyIn }

// Unsynced reports whether the server needs a Sync to finish what it was sent.
func (l *Ledger[N]) Unsynced() bool { return l.unsynced || l.skipping }

// Reusable reports whether the server owes nothing and is in no transaction.
func (l *Ledger[N]) Reusable() bool { return l.Owed() == 0 && !l.Unsynced() && l.Status() == Idle }

// Reset makes the ledger describe an idle server, and lets go of its storage. It will use
// the given storage first, which may be nil, and leaves no notes in that.
func (l *Ledger[N]) Reset(storage []Debt[N]) {
	clear(l.debts)
	*l = Ledger[N]{debts: storage[:0]}
}

// Sent records a message on its way to the server.
func (l *Ledger[N]) Sent(kind byte, note N) {
	switch kind {
	case Flush, CopyData:
		return
	case CopyDone, CopyFail:
		l.copyIn = false
		return
	case Sync:
		if l.copyIn {
			return
		}
		l.skipping, l.unsynced = false, false
	default:
		if l.skipping {
			return
		}
		l.unsynced = isExtended(kind)
	}
	old := l.debts
	l.debts = append(l.debts, Debt[N]{kind, note})
	if len(old) == cap(old) {
		clear(old) // append has left this storage, which may be the one given to Reset
	}
}

// Received records a message from the server, other than the kinds that may
// come unasked. It returns the debt that the message belongs to, and whether
// that is now paid. After an error the server is in an unknown state.
func (l *Ledger[N]) Received(kind byte, body []byte) (d Debt[N], paid bool, err error) {
	if l.Owed() == 0 {
		return d, false, fmt.Errorf("the server sent %q when it owed nothing", kind)
	}
	d = l.debts[l.head]
	switch kind {
	case ReadyForQuery:
		if isExtended(d.Kind) || len(body) != 1 {
			return d, false, fmt.Errorf("the server was ready before it answered %q", d.Kind)
		}
		l.status, paid = body[0], true
	case ErrorResponse:
		l.copyIn = false
		if isExtended(d.Kind) {
			l.skipToSync()
			return d, true, nil
		}
	case CopyInResponse:
		if l.Owed() > 1 {
			return d, false, fmt.Errorf("COPY FROM STDIN began with %d messages sent behind it", l.Owed()-1)
		}
		l.copyIn = true
	case ParseComplete, BindComplete, CloseComplete, NoData, PortalSuspended:
		if paid = pays(kind, d.Kind); !paid {
			return d, false, fmt.Errorf("the server answered %q with %q", d.Kind, kind)
		}
	default:
		paid = pays(kind, d.Kind)
	}
	if paid {
		l.forget(1)
	}
	return d, paid, nil
}

func (l *Ledger[N]) skipToSync() {
	n := slices.IndexFunc(l.debts[l.head:], func(d Debt[N]) bool { return d.Kind == Sync })
	if n < 0 {
		n, l.skipping = l.Owed(), true
	}
	l.forget(n)
}

// forget drops the n oldest debts, and keeps the storage in proportion.
func (l *Ledger[N]) forget(n int) {
	const small = 32
	l.head += n
	switch {
	case l.Owed() == 0 && cap(l.debts) > small:
		l.debts, l.head = nil, 0
	case l.Owed() == 0 || l.head > small && l.head >= l.Owed():
		l.debts, l.head = slices.Delete(l.debts, 0, l.head), 0
	}
}

func isExtended(kind byte) bool { return kind != Sync && kind != Query && kind != FunctionCall }

// pays reports whether reply is the last one to an extended-protocol request.
func pays(reply, request byte) bool {
	switch reply {
	case ParseComplete:
		return request == Parse
	case BindComplete:
		return request == Bind
	case CloseComplete:
		return request == Close
	case RowDescription, NoData:
		return request == Describe
	case CommandComplete, EmptyQueryResponse, PortalSuspended:
		return request == Execute
	}
	return false
}
