package classify

import (
	"strconv"
	"strings"

	"pgtandem/pipeline/wire"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// The parser recurses on the C stack, where an overflow ends the process, and
// takes microseconds for each token. A statement beyond these limits, after
// its lists have been collapsed, is judged lexically. The deepest one within
// them needs under 1 MB of stack, where glibc gives a thread 2 MB or more.
const (
	maxTokens = 32 << 10
	maxDepth  = 2000 // as parsable counts it
)

// parse judges one statement by its syntax tree, if it can have one.
func parse(sql []byte, d Dialect) (Statement, bool) {
	if !parsable(sql, d) {
		return Statement{}, false
	}
	text, hidden := render(sql, d)
	tree, err := pg.Parse(text)
	if err != nil || len(tree.GetStmts()) != 1 {
		return Statement{}, false
	}
	w := walker{collector: collector{dialect: d}, hidden: hidden}
	w.statement(tree.GetStmts()[0].GetStmt(), lex(sql, d))
	return w.finish(), true
}

// parsable bounds the size of the tree, and its depth from above. Within one
// pair of brackets, each level of the tree needs a word or an operator, and
// only set operations nest across commas.
func parsable(sql []byte, d Dialect) bool {
	type level struct{ setOperations, run, longestRun, deepestChild int }
	depth := func(v level) int { return v.setOperations + v.longestRun + v.deepestChild + 2 }
	var outer []level
	var v level
	tokens := 0
	for l := lex(sql, d); l.tok != tEnd; l.next() {
		switch l.tok {
		case tBad:
			return false
		case '(', '[':
			outer, v = append(outer, v), level{}
		case ')', ']':
			if len(outer) == 0 {
				return false
			}
			child := depth(v)
			outer, v = outer[:len(outer)-1], outer[len(outer)-1]
			v.deepestChild = max(v.deepestChild, child)
		case ',':
			v.run = 0
		case tOperator:
			v.run += l.end - l.start
		case tWord, tCast:
			v.run++
			if l.is("union", "intersect", "except") {
				v.setOperations++
			}
		default:
		}
		v.longestRun = max(v.longestRun, v.run)
		if tokens++; tokens > maxTokens || depth(v) > maxDepth {
			return false
		}
	}
	return len(outer) == 0
}

// hiddenTexts are the names and strings that the parser is not shown. It sees
// an index between two marks instead.
type hiddenTexts []string

const hiddenMark = "\x01"

// render writes sql in plain ASCII, so that the parser need know nothing of
// the dialect and its tree is valid UTF-8.
func render(sql []byte, d Dialect) (string, hiddenTexts) {
	var out strings.Builder
	var hidden hiddenTexts
	quote := func(mark, text string) {
		if !plain(text) {
			hidden = append(hidden, text)
			text = hiddenMark + strconv.Itoa(len(hidden)-1) + hiddenMark
		}
		out.WriteString(mark)
		out.WriteString(text)
		out.WriteString(mark)
	}
	for l := lex(sql, d); l.tok != tEnd; l.next() {
		switch {
		case l.tok == tString:
			quote(`'`, l.value())
		case l.tok == tQuoted, l.tok == tWord && !plain(string(l.text())):
			quote(`"`, l.name())
		default:
			out.Write(l.text())
		}
		out.WriteByte(' ')
	}
	return out.String(), hidden
}

func plain(text string) bool {
	return len(text) <= wire.MaxName && !strings.ContainsFunc(text, func(r rune) bool {
		return r < ' ' || r > '~' || r == '\'' || r == '"'
	})
}

// reveal undoes render in a string of the tree.
func (h hiddenTexts) reveal(s string) string {
	if !strings.Contains(s, hiddenMark) {
		return s
	}
	parts := strings.Split(s, hiddenMark)
	for i := 1; i < len(parts); i += 2 {
		if n, err := strconv.Atoi(parts[i]); err == nil && n < len(h) {
			parts[i] = h[n]
		}
	}
	return strings.Join(parts, "")
}
