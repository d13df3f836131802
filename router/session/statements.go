package session

import (
	"cmp"
	"maps"
	"slices"

	"pgtandem/pipeline/wire"
)

// Statements is a client's prepared statements by name, where "" is the unnamed one.
//
// A Parse or a Close changes them when it is sent, which is right for all the
// messages behind it that the server does not skip. So each change is remembered
// until the server confirms it, and is undone if the server fails or skips it.
type Statements struct {
	named   map[string]*Statement
	unnamed *Statement

	changes   []change  // of the present request, oldest first
	confirmed int       // how many of those
	first     [1]change // storage for changes, of which a usual request has one

	account Account // nil if nothing is counted
	size    int     // of the statements that count
}

// An Account counts the memory of prepared statements.
type Account interface {
	// Count adds a statement if sign is 1, and takes it away again if sign is -1.
	Count(st *Statement, sign int)
}

// maxUncounted is the longest text of an unnamed statement that is not counted.
const maxUncounted = 16 << 10

// Size estimates the memory that a statement holds.
func (st *Statement) Size() int {
	const fixed = 256 // with its place in a map
	size := fixed + len(st.Name) + len(st.Text) + 4*len(st.Types)
	if st.Rewritten != nil {
		size += len(st.Rewritten.SQL)
	}
	return size
}

// OpenAccount has the statements counted in a. There must be none yet.
func (s *Statements) OpenAccount(a Account) { s.account = a }

// CloseAccount takes all the statements out of the account, for a client that has left.
func (s *Statements) CloseAccount() {
	s.Define("", nil)
	s.DeallocateAll()
	s.account = nil
}

// Size returns the memory that the client's statements would hold if no other
// client shared their texts.
func (s *Statements) Size() int { return s.size }

func (s *Statements) count(st *Statement, sign int) {
	if st != nil && (st.Name != "" || len(st.Text) > maxUncounted) && s.account != nil {
		s.size += sign * st.Size()
		s.account.Count(st, sign)
	}
}

type change struct {
	name     string
	previous *Statement
}

// Lookup returns the statement that a name in a message means, or nil.
func (s *Statements) Lookup(name []byte) *Statement {
	if len(name) == 0 {
		return s.unnamed
	}
	return s.named[string(wire.ClipName(name))]
}

// Named returns the statement that a name in SQL means, or nil.
func (s *Statements) Named(name string) *Statement { return s.named[name] }

// Len returns the number of named statements.
func (s *Statements) Len() int { return len(s.named) }

// OldestFirst returns the named statements in the order of their making.
func (s *Statements) OldestFirst() []*Statement {
	return slices.SortedFunc(maps.Values(s.named), func(a, b *Statement) int { return cmp.Compare(a.serial, b.serial) })
}

// Define gives a name a meaning for good, or none if st is nil.
func (s *Statements) Define(name string, st *Statement) {
	s.count(st, 1)
	s.count(s.meaning(name), -1)
	switch {
	case name == "":
		s.unnamed = st
	case st == nil:
		delete(s.named, name)
	case s.named == nil:
		s.named = map[string]*Statement{name: st}
	default:
		s.named[name] = st
	}
}

// DeallocateAll forgets the named statements.
func (s *Statements) DeallocateAll() {
	for _, st := range s.named {
		s.count(st, -1)
	}
	s.named = nil
}

func (s *Statements) meaning(name string) *Statement {
	if name == "" {
		return s.unnamed
	}
	return s.named[name]
}

// Change is Define for a message that the server has yet to answer.
func (s *Statements) Change(name string, st *Statement) {
	if s.changes == nil {
		s.changes = s.first[:0]
	}
	s.changes = append(s.changes, change{name, s.meaning(name)})
	s.Define(name, st)
}

// Confirm takes the server's answer to the oldest unconfirmed change. With
// remember, Rewind can still undo the change.
func (s *Statements) Confirm(remember bool) {
	s.confirmed = min(s.confirmed+1, len(s.changes))
	if !remember && 2*s.confirmed >= len(s.changes) { // which keeps an endless pipeline's list short
		s.Settle()
	}
}

// Fail undoes the unconfirmed changes. inParse says that the oldest of them is a
// Parse that has failed, which destroys the unnamed statement all the same.
func (s *Statements) Fail(inParse bool) {
	destroyed := inParse && s.changes[s.confirmed].name == ""
	s.undoFrom(s.confirmed)
	if destroyed {
		s.Change("", nil)
		s.confirmed++
	}
}

// FailParse follows a failed Parse in an overlap. If later requests have made changes, those
// stand and nothing is undone. Otherwise it is Fail(true).
func (s *Statements) FailParse() {
	if s.confirmed+1 == len(s.changes) {
		s.Fail(true)
	} else {
		s.confirmed++
	}
}

// Settle makes the confirmed changes final.
func (s *Statements) Settle() { s.changes, s.confirmed = slices.Delete(s.changes, 0, s.confirmed), 0 }

// Rewind undoes all the request's changes, so that it can be sent again.
func (s *Statements) Rewind() { s.undoFrom(0) }

func (s *Statements) undoFrom(n int) {
	for _, ch := range slices.Backward(s.changes[n:]) {
		s.Define(ch.name, ch.previous)
	}
	s.changes, s.confirmed = slices.Delete(s.changes, n, len(s.changes)), n
}

// EndRequest makes the request's changes final.
func (s *Statements) EndRequest() {
	const worthKeeping = 4
	clear(s.changes)
	s.changes, s.confirmed = s.changes[:0], 0
	if cap(s.changes) > worthKeeping {
		s.changes = nil
	}
}
