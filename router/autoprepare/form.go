package autoprepare

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"
	"unicode/utf8"
	"unique"

	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/session"
)

// A Form is a prepared statement, and the texts that it can stand for. Those differ only
// in their values, and each value must be sure to fit. It never changes.
type Form struct {
	Statement *session.Statement
	// Generation differs after the layouts have been read again. A server must then parse it
	// again, since a plan that was made for a small table must not outlive its growth.
	Generation uint64
	Returns    bool // it may return rows
	// Writes means that a Query would describe its rows only when it has run.
	Writes bool
	// Fragile means that a change of a column can make it fail where its original would not.
	Fragile bool
	// Table stands for its one table, and is zero if there are more.
	Table unique.Handle[string]

	slots   []slot
	tail    string // the text behind the last slot
	types   string // those of the original Parse, if there is one
	outcome Outcome
	runs    int          // under its shape's lock
	failed  *atomic.Bool // of its shape
}

// A slot is a value that the prepared statement has as a parameter.
type slot struct {
	before    string // the text since the last one
	kind      slotKind
	parameter int    // n of $n
	spelling  string // how the client wrote that $n
	oid       uint32
	target    *catalog.Column // nil unless it is stored
	width     int             // in characters, of what stands for it
}

type slotKind uint8

const (
	number slotKind = iota
	quoted
	parameter
)

// length returns the length of the value that p begins with, or 0 if that is not of the slot's kind.
func (s *slot) length(p []byte) int {
	switch s.kind {
	case number:
		return numberLength(p)
	case parameter:
		if bytes.HasPrefix(p, []byte(s.spelling)) {
			return len(s.spelling)
		}
		return 0
	default:
		return quotedLength(p)
	}
}

// quotedLength returns the length of the string literal that p begins with, or 0.
func quotedLength(p []byte) int {
	for i := 1; i < len(p) && p[0] == '\''; i += 2 {
		n := bytes.IndexByte(p[i:], '\'')
		if n < 0 {
			break
		}
		i += n
		if i+1 == len(p) || p[i+1] != '\'' {
			return i + 1
		}
	}
	return 0
}

// value returns what a literal stands for.
func (s *slot) value(literal []byte) []byte {
	if s.kind == number {
		return literal
	}
	if literal = literal[1 : len(literal)-1]; bytes.IndexByte(literal, '\'') >= 0 {
		return bytes.ReplaceAll(literal, []byte("''"), []byte("'"))
	}
	return literal
}

// takes reports whether the slot can stand for what is written in its place.
func (s *slot) takes(written []byte, r *Run) bool {
	if s.kind == parameter {
		if s.target == nil {
			return true
		}
		value, isBinary, isNull, ok := r.Values.Value(s.parameter)
		return ok && (isNull || fits(s.oid, value, isBinary, r.UTF8, s.target))
	}
	value := s.value(written)
	if s.kind == number && typeOfNumber(value) != s.oid || s.kind == quoted && !accepts(s.oid, value) {
		return false
	}
	return s.target == nil || fits(s.oid, value, false, r.UTF8, s.target)
}

// each calls visit with what sql has in each slot, for as long as that returns true. It
// reports whether it got to the end of a text of this form.
func (f *Form) each(sql []byte, visit func(s *slot, written []byte) bool) bool {
	for i := range f.slots {
		s := &f.slots[i]
		if len(sql) <= len(s.before) || string(sql[:len(s.before)]) != s.before {
			return false
		}
		sql = sql[len(s.before):]
		n := s.length(sql)
		if n == 0 || !visit(s, sql[:n]) {
			return false
		}
		sql = sql[n:]
	}
	return string(sql) == f.tail
}

func (f *Form) matches(r *Run) bool {
	return string(r.Types) == f.types && f.each(r.SQL, func(s *slot, written []byte) bool {
		return s.takes(written, r)
	})
}

// AppendBind appends a Bind of the statement to the literals of a Query that has this form.
func (f *Form) AppendBind(dst []byte, name string, sql []byte) []byte {
	start := len(dst)
	dst = wire.BeginTextBind(dst, name, len(f.slots))
	f.each(sql, func(s *slot, written []byte) bool {
		value := s.value(written)
		dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
		return true
	})
	return wire.EndTextBind(dst, start)
}

// Position turns the position of an error in the prepared statement into one in sql.
func (f *Form) Position(sql []byte, position int) int {
	passed := 0 // characters of sql
	f.each(sql, func(s *slot, written []byte) bool {
		before := utf8.RuneCountInString(s.before)
		if position <= before+s.width {
			position = min(position, before+1)
			return false
		}
		position, passed = position-before-s.width, passed+before+utf8.RuneCount(written)
		return true
	})
	return passed + position
}

// Failed records that a server has refused the form. The next run of its shape starts afresh.
func (f *Form) Failed() { f.failed.Store(true) }

func (f *Form) size() int {
	const fixed, perSlot = 500, 64
	return fixed + 2*len(f.Statement.Text) + perSlot*len(f.slots)
}
