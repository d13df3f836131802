package classify

import (
	"strconv"
	"strings"
)

// A scanner judges SQL and PL/pgSQL from tokens alone. It errs towards finding
// too much.
type scanner struct {
	collector
	drops  bool
	depth  int // of code within strings
	budget int // bytes left for looking ahead, which keeps the time linear
}

const maxCodeDepth = 12

func newScanner(d Dialect, size int) *scanner {
	s := &scanner{collector: collector{dialect: d}, budget: 32*size + 1024}
	s.Names.Guessed = true
	return s
}

// guess judges one statement that the parser does not take.
func guess(sql []byte, d Dialect) Statement {
	s := newScanner(d, len(sql))
	l := lex(sql, d)
	if !s.guessPrepare(l) {
		s.guessKind(l)
		s.scan(l)
	}
	return s.finishUnparsed()
}

// finishUnparsed is finish for a statement that the parser has not seen. Unparsed replaces any other reason.
func (s *scanner) finishUnparsed() Statement {
	s.Reason = Unparsed
	s.because(Unparsed, Unproved)
	return s.finish()
}

func (s *scanner) guessPrepare(l lexer) bool {
	if !l.accept("prepare") || !l.isName() {
		return false
	}
	name := l.name()
	if !s.seek(&l, "as") {
		return false
	}
	inner := newScanner(s.dialect, len(l.src))
	inner.scan(l)
	inner.unbind()
	prepared := inner.finishUnparsed()
	s.Kind, s.Name, s.Prepared = Prepare, name, &prepared
	return true
}

// guessKind knows the kinds that can hold an expression or a list. The others
// are so simple that the server refuses what the parser does.
func (s *scanner) guessKind(l lexer) {
	kind := Other
	switch {
	case l.accept("execute"):
		kind = Execute
	case l.accept("declare"):
		kind = Declare
		s.because(Read, OpensCursor)
	case l.accept("set"):
		if name, _ := settingName(&l); name != "" {
			s.Kind, s.Name = Set, name
		}
	case l.accept("copy"):
		if s.seek(&l, "from") && l.is("stdin", "stdout") {
			s.Kind = CopyIn
		}
	case l.accept("explain"):
		if s.seek(&l, "execute") {
			kind = Execute
		}
	case l.accept("create"):
		if s.seek(&l, "as") && l.accept("execute") {
			kind = Execute
		}
	}
	if kind != Other && l.isName() {
		s.Kind, s.Name = kind, l.name()
	}
}

// step moves a look-ahead on, and reports whether it is still in the statement.
func (s *scanner) step(l *lexer) bool {
	if s.budget < 0 {
		s.because(Unparsed, Unproved)
		return false
	}
	from := l.end
	l.next()
	s.budget -= l.end - from
	return l.tok != tEnd && l.tok != ';'
}

// seek moves past the next place in the statement, outside brackets, where the keywords stand.
func (s *scanner) seek(l *lexer, keywords ...string) bool {
	for depth := 0; ; {
		if depth == 0 && l.acceptAll(keywords...) {
			return true
		}
		if depth += l.nesting(); !s.step(l) {
			return false
		}
	}
}

// holds reports whether the keyword stands in the rest of the statement, in brackets or not.
func (s *scanner) holds(l lexer, keyword string) bool {
	for !l.is(keyword) {
		if !s.step(&l) {
			return false
		}
	}
	return true
}

// A place is what the tokens so far say about the next one.
type place struct {
	start    bool   // it may begin a statement
	last     string // the previous token, if that is an unquoted word
	relation bool   // a name here may be a relation
	inFrom   bool   // the statement has had a FROM or USING
	creating bool   // the statement is a CREATE
	afterDot bool   // which follows a bracket
}

// scan reads statements to the end of the source.
func (s *scanner) scan(l lexer) {
	for p := (place{start: true}); l.tok != tEnd; {
		if l.tok == tBad { // the server may read it otherwise
			s.because(Read, Unproved)
		}
		if !l.isName() {
			p = place{
				start:    l.tok == ';' || s.inCode && l.isOperator(">>"),
				relation: p.inFrom && (l.tok == ',' || l.tok == '(' && p.relation),
				inFrom:   p.inFrom && l.tok != ';',
				creating: p.creating && l.tok != ';',
				afterDot: l.tok == '.',
			}
			l.next()
			continue
		}
		if p.start {
			p.creating = p.creating || l.is("create")
			s.command(l)
		}
		p = s.name(&l, p)
	}
}

// name passes a name, with its qualifiers.
func (s *scanner) name(l *lexer, p place) place {
	var word string
	if l.tok == tWord {
		word = l.name()
	}
	schema, name := qualifiedName(l)
	if schema != "" {
		word = ""
	}
	if p.creating && isTempSchema(schema) {
		s.defines(CreatesTemp)
	}
	next := place{last: word, inFrom: p.inFrom, creating: p.creating}
	switch {
	case keywords[word]:
	case l.tok == '(' && p.last != "into" && p.last != "as" && p.last != "table" && p.last != "references":
		s.call(Name{schema, name}, *l)
	case p.relation:
		s.reads(Name{schema, name})
	}
	if l.tok != '(' && (schema != "" || p.afterDot) {
		s.selects(name)
	}
	if p.afterDot && schema != "" {
		s.selects(schema)
	}
	switch word {
	case "from", "using", "join":
		next.relation, next.inFrom = true, true
	case "table", "copy":
		next.relation = true
	case "only", "lateral":
		next.relation = p.relation
	case "begin", "then", "else", "loop":
		next.start = s.inCode
	case "atomic":
		next.start = p.last == "begin"
	default:
		s.clause(word, p.last, *l)
	}
	return next
}

// clause judges a keyword that may stand anywhere in a statement; l is just after it.
func (s *scanner) clause(word, last string, l lexer) {
	switch {
	case word == "share" && (last == "for" || last == "key"), word == "update" && (last == "key" || last == "for" && endsLocking(l)):
		s.because(Write, 0)
	case (word == "insert" || word == "merge") && l.accept("into"):
		s.target(&l, true)
	case word == "delete" && l.accept("from"):
		s.target(&l, false)
	case word == "update" && last != "on" && last != "or" && !l.is("set", "on", "of", "or"):
		defaults := s.holds(l, "default")
		s.target(&l, defaults)
	case word == "execute" && s.inCode:
		s.execute(l)
	case word == "hold" && last == "with":
		s.because(SessionState, HoldsCursor)
	case word == "cursor":
		s.because(Read, OpensCursor)
	case word == "into" && last != "insert" && last != "merge":
		s.selectInto(l)
	}
}

// endsLocking tells what follows the FOR UPDATE of a query from that of OPEN c FOR UPDATE t.
func endsLocking(l lexer) bool {
	return !l.isName() || l.is("of", "nowait", "skip", "for", "limit", "offset", "fetch", "into", "loop")
}

func (s *scanner) selectInto(l lexer) {
	l.accept("local", "global")
	temp := l.accept("temp", "temporary") && l.isName() && !l.is("from")
	l.accept("table")
	switch schema, _ := qualifiedName(&l); {
	case temp, isTempSchema(schema):
		s.defines(CreatesTemp)
	case !s.inCode: // where it would name a variable
		s.defines(ChangesCatalog)
	}
}

func (s *scanner) target(l *lexer, defaults bool) {
	if l.accept("only") && l.tok == '(' {
		l.next()
	}
	if schema, name := qualifiedName(l); name != "" {
		s.writes(Name{schema, name}, defaults)
	}
}

func qualifiedName(l *lexer) (schema, name string) {
	for l.isName() {
		schema, name = name, l.name()
		if l.next(); l.tok != '.' {
			break
		}
		l.next()
	}
	return schema, name
}

// call judges a call whose opening bracket is under l.
func (s *scanner) call(name Name, l lexer) {
	s.calls(name)
	if name.Name != "set_config" && name.Name != "current_setting" {
		return
	}
	l.next()
	var call SetConfig
	call.Name, call.NameParam = s.argument(&l)
	if name.Name == "current_setting" {
		s.shows(call.Name)
		return
	}
	s.argument(&l)
	local, param := s.argument(&l)
	call.LocalParam = param
	call.Local, _ = parseBool(local)
	s.setConfig(call)
}

// argument passes an argument, and returns it if it is a constant or a parameter.
func (s *scanner) argument(l *lexer) (constant string, param int) {
	switch {
	case l.tok == tString:
		constant = l.value()
	case l.is("true", "false"):
		constant = l.name()
	case l.tok == tParam && !s.inCode:
		param, _ = strconv.Atoi(string(l.text()[1:]))
	}
	if constant != "" || param != 0 {
		if l.next(); l.tok == tCast {
			if l.next(); l.isName() && isPlainType(l.name()) {
				l.next()
			}
		}
	}
	if l.tok != ',' && l.tok != ')' || constant == unknownString || strings.Contains(constant, "%") {
		constant, param = "", 0
	}
	for depth := 0; depth > 0 || l.tok != ',' && l.tok != ')'; {
		if depth += l.nesting(); !s.step(l) {
			return "", 0
		}
	}
	if l.tok == ',' {
		l.next()
	}
	return constant, param
}

// keywords are the words that often stand before a bracket or after FROM, and
// cannot name a function or a relation there.
var keywords = func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`all and any array as case cast check coalesce default distinct else except
		from greatest group having in intersect into lateral least limit not null nullif offset on only
		or primary returning select some table then union unique using when where with`) {
		set[word] = true
	}
	return set
}()
