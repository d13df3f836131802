package classify

import (
	"bytes"
	"unicode/utf8"
)

// A token is a kind of lexeme. Each of ( ) [ ] , ; . : is its own kind.
type token uint8

const (
	tEnd    token = iota
	tWord         // a keyword or an unquoted name
	tQuoted       // a quoted name
	tString       // in any kind of quotes
	tNumber
	tParam    // $n
	tOperator // a run of operator characters, which the server may split
	tCast     // ::
	tAssign   // :=
	tRange    // ..
	tBad      // a stray byte, or all that follows an opening that is never closed
)

// A lexer divides SQL where the server does, without allocating. A copy of it
// serves to look ahead.
type lexer struct {
	src []byte
	Dialect
	tok        token
	hint       Hint // the strongest so far
	start, end int  // of tok
}

// lex returns a lexer that stands on the first token of src.
func lex(src []byte, d Dialect) lexer {
	l := lexer{src: src, Dialect: d}
	l.next()
	return l
}

const (
	classSpace = 1 << iota
	classLetter
	classDigit
	classDollar
	classOperator
)

var classes = func() (t [256]uint8) {
	for class, members := range map[uint8]string{
		classSpace: " \t\n\r\f\v", classDigit: "0123456789", classDollar: "$", classOperator: "~!@#^&|`?+-*/%<>=",
	} {
		for _, c := range []byte(members) {
			t[c] = class
		}
	}
	for c := range t {
		if c == '_' || c >= utf8.RuneSelf || c|0x20 >= 'a' && c|0x20 <= 'z' {
			t[c] = classLetter
		}
	}
	return t
}()

func (l *lexer) text() []byte { return l.src[l.start:l.end] }

// at is the byte at i, or zero past the end.
func (l *lexer) at(i int) byte {
	if i < len(l.src) {
		return l.src[i]
	}
	return 0
}

// next moves to the next token.
func (l *lexer) next() {
	l.scan()
	if !l.unicode() {
		return
	}
	ahead := *l
	if ahead.scan(); ahead.is("uescape") {
		if ahead.scan(); ahead.tok == tString && !ahead.unicode() {
			l.end, l.hint = ahead.end, ahead.hint
		}
	}
}

// unicode reports whether the token is U&'...' or U&"...".
func (l *lexer) unicode() bool {
	return (l.tok == tString || l.tok == tQuoted) && l.src[l.start]|0x20 == 'u'
}

// scan is next, except that it leaves a UESCAPE clause unread.
func (l *lexer) scan() {
	i := l.end
	for i < len(l.src) && classes[l.src[i]] == classSpace {
		i++
	}
	if c := l.at(i); c == '-' || c == '/' {
		i = l.skipComments(i)
	}
	l.start = i
	if i == len(l.src) {
		l.tok, l.end = tEnd, i
		return
	}
	c, after := l.src[i], l.at(i+1)
	switch class := classes[c]; {
	case class == classLetter:
		if (after != '\'' && after != '&') || !l.scanPrefixed(c|0x20, after) {
			l.tok, l.end = tWord, l.span(i, classLetter|classDigit|classDollar)
		}
	case class == classDigit, c == '.' && classes[after] == classDigit:
		l.scanNumber()
	case c == '(', c == ')', c == ',', c == ';', c == '[', c == ']':
		l.tok, l.end = token(c), i+1
	case c == '\'':
		l.scanString(i, l.BackslashEscapes)
	case c == '"':
		l.scanQuoted(i)
	case c == '$':
		l.scanDollar()
	case class == classOperator:
		l.scanOperator()
	case c == ':' && after == ':':
		l.tok, l.end = tCast, i+2
	case c == ':' && after == '=':
		l.tok, l.end = tAssign, i+2
	case c == '.' && after == '.':
		l.tok, l.end = tRange, i+2
	case c == '.', c == ':':
		l.tok, l.end = token(c), i+1
	default:
		l.tok, l.end = tBad, i+1
	}
}

// span returns the end of the run of the given classes at i.
func (l *lexer) span(i int, class uint8) int {
	src := l.src
	for i < len(src) && classes[src[i]]&class != 0 {
		if src[i] >= utf8.RuneSelf {
			i += l.Encoding.width(src[i:]) - 1
		}
		i++
	}
	return i
}

// skipComments passes comments and white space, noting hints. It stops at a
// comment that is never closed.
func (l *lexer) skipComments(i int) int {
	for {
		switch c, after := l.at(i), l.at(i+1); {
		case classes[c] == classSpace:
			i++
		case c == '-' && after == '-':
			end := l.lineEnd(i)
			l.noteHint(l.src[i+2 : end])
			i = end
		case c == '/' && after == '*':
			end := l.commentEnd(i)
			if end < 0 {
				return i
			}
			l.noteHint(l.src[i+2 : end-2])
			i = end
		default:
			return i
		}
	}
}

func (l *lexer) lineEnd(i int) int {
	for i < len(l.src) && l.src[i] != '\n' && l.src[i] != '\r' {
		i++
	}
	return i
}

func (l *lexer) commentEnd(i int) int {
	for depth := 0; i+1 < len(l.src); i++ {
		switch {
		case l.src[i] == '/' && l.src[i+1] == '*':
			depth++
			i++
		case l.src[i] == '*' && l.src[i+1] == '/':
			i++
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func (l *lexer) noteHint(comment []byte) {
	if equalFold(bytes.TrimSpace(comment), "no load balance") { // Pgpool-II's
		l.hint = HintPrimary
	}
	const prefix = "pgtandem:"
	comment = bytes.TrimSpace(comment)
	if len(comment) < len(prefix) || !equalFold(comment[:len(prefix)], prefix) {
		return
	}
	switch wish := bytes.TrimSpace(comment[len(prefix):]); {
	case equalFold(wish, "primary"):
		l.hint = HintPrimary
	case equalFold(wish, "replica") && l.hint == NoHint:
		l.hint = HintReplica
	}
}

// scanPrefixed reads a quoted token that begins with a letter, if this is one.
func (l *lexer) scanPrefixed(letter, after byte) bool {
	i := l.start
	switch {
	case after == '\'' && (letter == 'e' || letter == 'b' || letter == 'x'):
		l.scanString(i+1, l.escapes())
	case after == '&' && letter == 'u' && l.at(i+2) == '\'':
		l.scanString(i+2, false)
	case after == '&' && letter == 'u' && l.at(i+2) == '"':
		l.scanQuoted(i + 2)
	default:
		return false
	}
	return true
}

// escapes reports whether backslashes are special in the string at l.start.
func (l *lexer) escapes() bool {
	c := l.src[l.start]
	return c|0x20 == 'e' || l.BackslashEscapes && c == '\''
}

func (l *lexer) scanString(quote int, escapes bool) {
	for i := quote + 1; i < len(l.src); {
		if !escapes {
			n := bytes.IndexByte(l.src[i:], '\'')
			if n < 0 {
				break
			}
			i += n
		}
		switch c := l.src[i]; {
		case c == '\\' && i+1 < len(l.src):
			i += 1 + l.Encoding.width(l.src[i+1:])
		case c != '\'':
			i += l.Encoding.width(l.src[i:])
		case l.at(i+1) == '\'':
			i += 2
		default:
			end := i + 1
			if i = l.continuation(end); i < 0 {
				l.tok, l.end = tString, end
				return
			}
		}
	}
	l.tok, l.end = tBad, len(l.src)
}

// continuation returns where a string closed before i goes on, on a later line, or -1.
func (l *lexer) continuation(i int) int {
	for newline := false; ; {
		switch c := l.at(i); {
		case classes[c] == classSpace:
			newline = newline || c == '\n' || c == '\r'
			i++
		case c == '-' && l.at(i+1) == '-':
			i = l.lineEnd(i)
		case c == '\'' && newline:
			return i + 1
		default:
			return -1
		}
	}
}

func (l *lexer) scanQuoted(quote int) {
	for i := quote + 1; ; i++ {
		n := bytes.IndexByte(l.src[i:], '"')
		if n < 0 {
			l.tok, l.end = tBad, len(l.src)
			return
		}
		if i += n + 1; l.at(i) != '"' {
			l.tok, l.end = tQuoted, i
			return
		}
	}
}

func (l *lexer) scanDollar() {
	i := l.start + 1
	if classes[l.at(i)] == classDigit {
		l.tok, l.end = tParam, l.span(i, classDigit)
		return
	}
	body := l.span(i, classLetter|classDigit) + 1
	if l.at(body-1) != '$' {
		l.tok, l.end = tBad, i
		return
	}
	tag := l.src[l.start:body]
	if n := bytes.Index(l.src[body:], tag); n >= 0 {
		l.tok, l.end = tString, body+n+len(tag)
		return
	}
	l.tok, l.end = tBad, len(l.src)
}

func (l *lexer) scanNumber() {
	// What follows 0x or 1_ is digits since PostgreSQL 16 and a name before. It ends at the same place.
	const word = classLetter | classDigit | classDollar
	digits := func(i int) int {
		if i = l.span(i, classDigit); l.at(i) == '_' && classes[l.at(i+1)] == classDigit {
			return l.span(i, word)
		}
		return i
	}
	l.tok = tNumber
	if base := l.at(l.start+1) | 0x20; l.src[l.start] == '0' && (base == 'x' || base == 'o' || base == 'b') {
		if c := l.at(l.start + 2); classes[c] == classDigit || c == '_' || base == 'x' && hexDigit(c) >= 0 {
			l.end = l.span(l.start, word)
			return
		}
	}
	i := digits(l.start)
	if l.at(i) == '.' && l.at(i+1) != '.' {
		i = digits(i + 1)
	}
	if l.at(i)|0x20 == 'e' {
		exponent := i + 1
		if c := l.at(exponent); c == '+' || c == '-' {
			exponent++
		}
		if classes[l.at(exponent)] == classDigit {
			i = digits(exponent)
		}
	}
	l.end = i
}

func (l *lexer) scanOperator() {
	i := l.start
	for ; classes[l.at(i)] == classOperator; i++ {
		if c, after := l.src[i], l.at(i+1); c == '-' && after == '-' || c == '/' && after == '*' {
			break
		}
	}
	if l.tok, l.end = tOperator, i; i == l.start { // a comment that is never closed
		l.tok, l.end = tBad, len(l.src)
	}
}

// is reports whether the token is one of the keywords, given in lower case.
func (l *lexer) is(keywords ...string) bool {
	if l.tok == tWord {
		for _, k := range keywords {
			if equalFold(l.text(), k) {
				return true
			}
		}
	}
	return false
}

// accept passes the token if it is one of the keywords.
func (l *lexer) accept(keywords ...string) bool {
	found := l.is(keywords...)
	if found {
		l.next()
	}
	return found
}

// acceptAll passes a sequence of keywords, or nothing.
func (l *lexer) acceptAll(keywords ...string) bool {
	ahead := *l
	for _, k := range keywords {
		if !ahead.accept(k) {
			return false
		}
	}
	*l = ahead
	return true
}

func (l *lexer) isName() bool { return l.tok == tWord || l.tok == tQuoted }

func (l *lexer) isOperator(op string) bool { return l.tok == tOperator && string(l.text()) == op }

// nesting is how the token changes the depth of brackets.
func (l *lexer) nesting() int {
	switch l.tok {
	case '(', '[':
		return 1
	case ')', ']':
		return -1
	default:
		return 0
	}
}

// equalFold compares b with lower-case ASCII.
func equalFold(b []byte, lower string) bool {
	if len(b) != len(lower) {
		return false
	}
	for i, c := range b {
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		if c != lower[i] {
			return false
		}
	}
	return true
}
