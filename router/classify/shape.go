package classify

import (
	"bytes"
	"strings"
)

// A shaper reduces a query string to its key: the same SQL without comments,
// with a stand-in for each literal and parameter that cannot change the facts,
// and without the repeats in IN, ARRAY and VALUES lists. Every token is
// followed by one space.
//
// Facts are drawn from the key, never from the string. So strings of one key
// have the same facts, and a malformed literal cannot spoil them.
type shaper struct {
	key    []byte
	groups []group // the open brackets, up to maxDepth
	deeper int     // and how many more

	last             cue
	keepAll          bool // the rest of the statement stays as it is
	keepArgument     bool // strings stay, up to the next comma or closing bracket
	callDepth        int  // len(groups) inside the outermost set_config, or 0
	callCommas       int
	rowStart, rowEnd int // in key, of the VALUES row that was closed last
}

// A cue is what a token means to the one after it.
type cue uint8

const (
	cueNone cue = iota
	cueStart
	cueCreate
	cueList
	cueValues
	cueSetConfig
	cueCurrentSetting
)

// A group is an open bracket. Its numbers are offsets in the key.
type group struct {
	list, row      bool
	open           int
	item, lastItem int // lastItem is -1 in the first item
	lastRow        int // -1 in the first row
}

// keyTrailer is how many bytes at the end of a key hold the dialect and the hint.
const keyTrailer = 3

// unknownString stands for a string that was dropped.
const unknownString = "?"

// shape returns the key of sql, which is valid until the next call.
func (s *shaper) shape(sql []byte, d Dialect) []byte {
	*s = shaper{key: s.key[:0], groups: s.groups[:0], last: cueStart}
	l := lexer{src: sql, Dialect: d}
	for l.next(); l.tok != tEnd; l.next() {
		last := s.last
		s.last = cueNone
		switch l.tok {
		case tWord:
			at := len(s.key)
			s.key = d.Encoding.appendLower(s.key, l.text())
			s.word(s.key[at:], last)
			s.key = append(s.key, ' ')
		case tQuoted:
			s.quoted(&l)
		case tString:
			s.literal(&l, s.keepArgument, "'"+unknownString+"' ")
		case tNumber:
			s.literal(&l, false, "1 ")
		case tParam:
			s.literal(&l, s.callDepth > 0, "$1 ")
		case '(', '[':
			s.open(l.tok, last)
		case ')', ']':
			s.close(l.tok)
		case ',':
			s.comma()
		case ';':
			s.key = append(s.key, "; "...)
			s.last, s.keepAll = cueStart, false
		case tBad:
			s.key = append(s.key, `\ `...)
		default:
			s.copy(&l)
		}
	}
	var escapes byte
	if d.BackslashEscapes {
		escapes = 1
	}
	s.key = append(s.key, escapes, byte(d.Encoding), byte(l.hint))
	return s.key
}

func (s *shaper) copy(l *lexer) { s.key = append(append(s.key, l.text()...), ' ') }

func (s *shaper) literal(l *lexer, keep bool, standIn string) {
	if keep || s.keepAll {
		s.copy(l)
		return
	}
	s.key = append(s.key, standIn...)
}

func (s *shaper) word(word []byte, last cue) {
	switch string(word) {
	case "in", "array":
		s.last = cueList
	case "values":
		s.last = cueValues
		if n := len(s.groups); n > 0 {
			s.groups[n-1].list = false // the commas part rows, which are dropped on their own
		}
	case "set_config":
		s.last = cueSetConfig
	case "current_setting":
		s.last = cueCurrentSetting
	case "create", "replace":
		s.last = cueCreate
	case "function", "procedure", "database":
		s.keepAll = s.keepAll || last == cueCreate
	case "do", "load":
		s.keepAll = s.keepAll || last == cueStart
	case "name": // set_config(name, ...) FROM pg_settings WHERE name = '...'
		s.keepAll = s.keepAll || s.keepArgument
	case "transaction_isolation", "transaction_read_only":
		s.keepAll = true
	}
}

func (s *shaper) quoted(l *lexer) {
	s.copy(l)
	name := l.text()[1 : l.end-l.start-1]
	switch {
	case l.unicode(), equalFold(name, "transaction_isolation"), equalFold(name, "transaction_read_only"):
		s.keepAll = true
	case string(name) == "set_config", string(name) == "current_setting", string(name) == "name":
		s.word(name, cueNone)
	}
}

// top is the innermost group, if that is a list whose repeats may be dropped.
func (s *shaper) top() *group {
	if n := len(s.groups); n > 0 && s.groups[n-1].list && s.deeper == 0 && s.callDepth == 0 && !s.keepAll {
		return &s.groups[n-1]
	}
	return nil
}

func (s *shaper) open(bracket token, last cue) {
	at := len(s.key)
	g := group{open: at, item: at + 2, lastItem: -1, lastRow: -1, row: last == cueValues}
	if s.rowEnd > 0 && string(s.key[s.rowEnd:]) == ", " {
		g.row, g.lastRow = true, s.rowStart
	}
	outer := s.top()
	g.list = g.row || last == cueList || outer != nil && outer.item == at
	s.key = append(s.key, byte(bracket), ' ')
	if len(s.groups) == maxDepth {
		s.deeper++
		s.keepAll = true
		return
	}
	s.groups = append(s.groups, g)
	s.keepArgument = s.keepArgument || last == cueSetConfig || last == cueCurrentSetting
	if last == cueSetConfig && s.callDepth == 0 {
		s.callDepth, s.callCommas = len(s.groups), 0
	}
}

func (s *shaper) close(bracket token) {
	g := s.top()
	if g != nil {
		s.endItem(g)
	}
	s.key = append(s.key, byte(bracket), ' ')
	s.keepArgument = false
	if g != nil && g.row {
		s.rowStart = g.open
		if g.lastRow >= 0 && bytes.Equal(s.key[g.lastRow:g.open-2], s.key[g.open:]) {
			s.key, s.rowStart = s.key[:g.open-2], g.lastRow
		}
		s.rowEnd = len(s.key)
	}
	switch {
	case s.deeper > 0:
		s.deeper--
	case len(s.groups) > 0:
		if s.callDepth == len(s.groups) {
			s.callDepth = 0
		}
		s.groups = s.groups[:len(s.groups)-1]
	}
}

func (s *shaper) comma() {
	if g := s.top(); g != nil {
		s.endItem(g)
		g.item = len(s.key) + 2
	} else if n := len(s.groups); n > 0 && s.deeper == 0 {
		s.groups[n-1].list = false // its offsets no longer follow its items
	}
	s.key = append(s.key, ", "...)
	s.keepArgument = false
	if s.callDepth > 0 && s.callDepth == len(s.groups) {
		s.callCommas++
		s.keepArgument = s.callCommas == 2 // is_local
	}
}

// endItem makes all constants alike, and drops an item that repeats the one before.
func (s *shaper) endItem(g *group) {
	switch string(s.key[g.item:]) {
	case "'" + unknownString + "' ", "$1 ", "- 1 ", "null ", "true ", "false ", "default ":
		s.key = append(s.key[:g.item], "1 "...)
	}
	if g.lastItem >= 0 && bytes.Equal(s.key[g.lastItem:g.item-2], s.key[g.item:]) {
		s.key, s.rowEnd = s.key[:g.item-2], 0
		return
	}
	g.lastItem = g.item
}

// maxShape bounds Query.Shape, in bytes.
const maxShape = 1000

// display writes sql for people, with ? for every literal and parameter.
func display(sql []byte, d Dialect) string {
	var out []byte
	last := token('(')
	for l := lex(sql, d); l.tok != tEnd && len(out) <= maxShape; l.next() {
		switch {
		case last == '(', last == '[', last == '.', last == tCast:
		case l.tok == ')', l.tok == '[', l.tok == ']', l.tok == '.', l.tok == tCast, l.tok == ',', l.tok == ';':
		default:
			out = append(out, ' ')
		}
		switch last = l.tok; {
		case l.tok == tString, l.tok == tNumber, l.tok == tParam, l.tok == tBad:
			out = append(out, '?')
		case l.unicode():
			out = append(append(append(out, '"'), l.name()...), '"')
		default:
			out = append(out, l.text()[:min(l.end-l.start, maxShape+1)]...)
		}
	}
	shown := strings.ToValidUTF8(d.Encoding.toUTF8(string(out)), "\uFFFD")
	if len(shown) > maxShape {
		return Encoding(0).clip(shown, maxShape-len("...")) + "..."
	}
	return shown
}
