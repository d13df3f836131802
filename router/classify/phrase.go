package classify

import "slices"

// A lexeme is a token together with its place and its text.
type lexeme struct {
	Span
	tok  token
	text string // a name as the server takes it, or else as it is written
}

// A phrase is a run of lexemes.
type phrase []lexeme

func (l lexeme) word() string {
	if l.tok != tWord {
		return ""
	}
	return l.text
}

func (l lexeme) isName() bool { return l.tok == tWord || l.tok == tQuoted }

// index returns the position of the first lexeme outside brackets that matches, or else len(p).
// It passes over what follows a dot, AS or DISTINCT, where a keyword begins no clause.
func (p phrase) index(matches func(lexeme) bool) int {
	depth := 0
	for i, l := range p {
		if depth == 0 && matches(l) && (i == 0 || p[i-1].tok != '.' && p[i-1].word() != "as" && p[i-1].word() != "distinct") {
			return i
		}
		depth += (&lexer{tok: l.tok}).nesting()
	}
	return len(p)
}

func (p phrase) find(words ...string) int {
	return p.index(func(l lexeme) bool { return slices.Contains(words, l.word()) })
}

// split cuts p at the lexemes outside brackets that match.
func (p phrase) split(matches func(lexeme) bool) (parts []phrase) {
	for {
		i := p.index(matches)
		parts = append(parts, p[:i])
		if i == len(p) {
			return parts
		}
		p = p[i+1:]
	}
}

func isComma(l lexeme) bool { return l.tok == ',' }

// bracket returns what is inside the parentheses that p begins with, and what follows them.
func (p phrase) bracket() (inside, rest phrase, ok bool) {
	if len(p) == 0 || p[0].tok != '(' {
		return nil, p, false
	}
	end := 1 + p[1:].index(func(l lexeme) bool { return l.tok == ')' })
	if end == len(p) {
		return nil, p, false
	}
	return p[1:end], p[end+1:], true
}

// name takes a name that may be qualified off p.
func (p phrase) name() (name, rest phrase) {
	n := 0
	for n < len(p) && p[n].isName() {
		n++
		if n+1 >= len(p) || p[n].tok != '.' || !p[n+1].isName() {
			break
		}
		n++
	}
	return p[:n], p[n:]
}

// at returns the i-th lexeme, or else one that stands for the end.
func (p phrase) at(i int) lexeme {
	if i < 0 || i >= len(p) {
		return lexeme{}
	}
	return p[i]
}
