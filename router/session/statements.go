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
	// unsettled were parsed in the present request, under settings that are not known yet.
	unsettled []*Statement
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
func (s *Statements) DeallocateAll() { s.named = nil }

// Change is Define for a message that the server has yet to answer.
func (s *Statements) Change(name string, st *Statement) {
	previous := s.unnamed
	if name != "" {
		previous = s.named[name]
	}
	if s.changes == nil {
		s.changes = s.first[:0]
	}
	s.changes = append(s.changes, change{name, previous})
	s.Define(name, st)
}

// Confirm takes the server's answer to the oldest unconfirmed change. With
// remember, Rewind can still undo the change.
func (s *Statements) Confirm(remember bool) {
	s.confirmed = min(s.confirmed+1, len(s.changes))
	if !remember && 2*s.confirmed >= len(s.changes) { // which keeps an endless pipeline's list short
		s.changes, s.confirmed = slices.Delete(s.changes, 0, s.confirmed), 0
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

// Rewind undoes all the request's changes, so that it can be sent again.
func (s *Statements) Rewind() {
	s.undoFrom(0)
	s.unsettled = nil
}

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
	s.changes, s.confirmed, s.unsettled = s.changes[:0], 0, nil
	if cap(s.changes) > worthKeeping {
		s.changes = nil
	}
}
