// Package identity gives each client one identity in SQL, whichever server runs its statement. It
// rewrites the places where a statement asks about sessions, and encodes the answers for them.
//
// The package only computes.
package identity

import (
	"cmp"
	"slices"

	"pgtandem/router/classify"
)

// An Edit replaces a span of a text, which may be empty.
type Edit struct {
	classify.Span
	With string
}

// A Text is SQL as a server gets it, in place of the client's.
type Text struct {
	SQL   string
	moves []move
}

// A move is where an edit stands, in characters from 0.
type move struct {
	from, end  int // in the client's text
	to, length int // in Text.SQL
}

// Apply makes edits that do not overlap. Those at one place stay in their order. It returns nil if there are none.
func Apply(sql []byte, d classify.Dialect, edits []Edit) *Text {
	if len(edits) == 0 {
		return nil
	}
	slices.SortStableFunc(edits, func(a, b Edit) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
	var out []byte
	var t Text
	var last move
	copied := 0
	for _, e := range edits {
		kept := d.Characters(sql[copied:e.Start])
		m := move{from: last.end + kept, to: last.to + last.length + kept, length: d.Characters([]byte(e.With))}
		m.end = m.from + d.Characters(sql[e.Start:e.End])
		out = append(append(out, sql[copied:e.Start]...), e.With...)
		copied, last = e.End, m
		t.moves = append(t.moves, m)
	}
	t.SQL = string(append(out, sql[copied:]...))
	return &t
}

// Position turns the position of an error in t into one in the client's text. Both count from 1.
func (t *Text) Position(position int) int {
	for _, m := range slices.Backward(t.moves) {
		if past := position - 1 - m.to; past >= m.length {
			return 1 + m.end + past - m.length
		} else if past >= 0 {
			return 1 + m.from
		}
	}
	return position
}
