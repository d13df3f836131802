package classify

// Split returns where each entry of Query.Statements stands in sql, from its
// first token to its last.
func Split(sql []byte, d Dialect) []Span {
	var spans []Span
	for l := lex(sql, d); l.tok != tEnd; {
		if l.tok == ';' {
			l.next()
			continue
		}
		start := l.start
		spans = append(spans, Span{start, l.passStatement()})
	}
	return spans
}

// passStatement moves to the semicolon that ends the statement, and returns
// the end of the token before it. Semicolons in brackets (CREATE RULE) and in
// a BEGIN ATOMIC body belong to the statement.
func (l *lexer) passStatement() (end int) {
	var (
		depth, bodies int
		first         = true // the token begins a statement, perhaps one of a body
		routine       bool
		afterBegin    bool
	)
	for ; l.tok != tEnd; l.next() {
		if l.tok == ';' && depth == 0 && bodies == 0 {
			break
		}
		if first {
			routine = l.createsRoutine()
			if bodies > 0 && l.is("end") {
				bodies--
			}
		}
		first = l.tok == ';' && depth == 0
		if afterBegin && l.is("atomic") {
			bodies++
			first = true
		}
		afterBegin = routine && depth == 0 && l.is("begin")
		depth = max(0, depth+l.nesting())
		end = l.end
	}
	return end
}

// createsRoutine reports whether CREATE FUNCTION or CREATE PROCEDURE begins here.
func (l *lexer) createsRoutine() bool {
	if !l.is("create") {
		return false
	}
	ahead := *l
	ahead.next()
	ahead.acceptAll("or", "replace")
	return ahead.is("function", "procedure")
}
