package classify

import (
	"regexp"
	"strings"
)

// hole stands for a computed part in the text of a dynamic statement. It lexes as a name.
const hole = "_pgtandem_hole_"

// variables holds the start of each expression that PL/pgSQL code assigns to a
// name. An entry is emptied once it has been judged.
type variables map[string][]lexer

// assignments finds v := x (also in a declaration), SELECT x INTO v and FOR v IN SELECT x.
func (s *scanner) assignments(l lexer) variables {
	const longestDeclaration = 8 // tokens before :=
	found := variables{}
	var first lexer // of the statement
	for n := 0; l.tok != tEnd; l.next() {
		if n++; n == 1 {
			first = l
		}
		after := l
		switch {
		case l.tok == ';', l.is("declare", "begin", "loop"), l.is("then", "else") && !first.is("select"):
			n = 0
		case !first.isName():
		case l.is("into") && first.is("select", "execute"):
			after.next()
			if after.accept("strict"); after.isName() {
				found[after.name()] = append(found[after.name()], first)
			}
		case n == 2 && first.is("for", "foreach") && l.isName():
			after.next()
			after.accept("in")
			found[l.name()] = append(found[l.name()], after)
		case n <= longestDeclaration && (l.tok == tAssign || l.isOperator("=") || l.is("default")):
			after.next()
			found[first.name()] = append(found[first.name()], after)
			n = longestDeclaration
		}
	}
	return found
}

// execute judges the dynamic statement after the EXECUTE under l. Text whose
// beginning is unknown could be anything.
func (s *scanner) execute(l lexer, known variables) {
	l.next()
	s.dynamic(l, known, true)
}

// dynamic judges the text that an expression builds: whole statements, or else the rest of one.
func (s *scanner) dynamic(l lexer, known variables, whole bool) {
	format := s.passWrappers(&l)
	if whole && l.isName() {
		s.variable(l.name(), known)
		qualifiedName(&l)
		whole = false
	}
	text := s.build(l, format)
	if !whole {
		text = ", " + text
	}
	start := true
	for t := lex([]byte(text), s.dialect); t.tok != tEnd; t.next() {
		if start && t.tok == tWord && strings.Contains(t.name(), hole) {
			s.because(SessionState, Opaque)
		}
		start = t.tok == ';'
	}
	s.nested(text)
}

// variable judges all that is assigned to a variable.
func (s *scanner) variable(name string, known variables) {
	values, ok := known[name]
	if !ok || s.depth >= maxCodeDepth {
		s.because(SessionState, Opaque)
		return
	}
	s.depth++
	defer func() { s.depth-- }()
	known[name] = nil
	begun := false // by text of its own, and not by what is appended to it
	var appended []lexer
	for _, l := range values {
		at := l
		s.passWrappers(&at)
		switch {
		case at.isName() && at.name() == name:
			if at.next(); at.isOperator("||") || at.tok == ',' {
				at.next()
			}
			appended = append(appended, at)
		case at.is("null"), at.tok == tString && strings.TrimSpace(at.value()) == "":
		default:
			begun = true
			s.dynamic(l, known, true)
		}
	}
	if len(appended) == len(values) && len(values) > 0 { // it came from the caller
		s.because(SessionState, Opaque)
	}
	for _, l := range appended {
		s.dynamic(l, known, !begun)
	}
}

// passWrappers moves to what begins an expression's value, and reports whether that is a format string.
func (s *scanner) passWrappers(l *lexer) (format bool) {
	for {
		switch {
		case l.is("format"):
			format = true
		case l.tok == '(', l.tok == '.', l.is("select", "distinct", "pg_catalog", "concat", "string_agg", "replace", "coalesce"):
		default:
			return format
		}
		if !s.step(l) {
			return format
		}
	}
}

var formatSpecifier = regexp.MustCompile(`%[-*$0-9]*[sIL%]`)

// build joins the strings of an expression, with a hole for each other part.
func (s *scanner) build(l lexer, format bool) string {
	var text strings.Builder
	depth, inHole := 0, false
	for more := l.tok != ';' && l.tok != tEnd; more; more = s.step(&l) {
		if depth += l.nesting(); depth <= 0 && l.is("into", "using", "loop", "from", "as") {
			break
		}
		switch {
		case l.tok == tString && format:
			text.WriteString(formatSpecifier.ReplaceAllStringFunc(l.value(), fillSpecifier))
			inHole = false
		case l.tok == tString:
			text.WriteString(l.value())
			inHole = false
		case l.tok == ',':
			text.WriteString(" , ")
		case l.tok == tCast:
			l.next()
		case l.is("format"):
			format = true
		case l.nesting() == 0 && l.tok != tOperator && !inHole:
			text.WriteString(hole)
			inHole = true
		}
	}
	return text.String()
}

func fillSpecifier(specifier string) string {
	switch specifier[len(specifier)-1] {
	case '%':
		return "%"
	case 'L':
		return "'" + hole + "'"
	}
	return hole
}
