package classify

import (
	"bytes"
	"slices"

	"pgtandem/pipeline/wire"
)

// An Outline is where the values stand in the text of one statement, at the few places
// where a parameter means just what a literal does.
type Outline struct {
	Values []Value // in the order of the text
	// Plain means one table, no subquery, and either INSERT ... VALUES, or a condition made
	// only of columns that are compared with values, NULL or truth, joined by AND.
	Plain   bool
	Inserts bool
	Returns bool     // it may return rows
	Equated []string // the columns that a Plain condition fixes to a value
	Filters []string // every name from its WHERE on
	// Loose means that it has a parameter somewhere else than in Values, LIMIT and OFFSET.
	Loose bool
}

// A Value is a number with its sign, a string in plain quotes, or a parameter.
type Value struct {
	Span
	Use       Use
	Column    string // empty in an INSERT that lists no columns
	Position  int    // then, of the column, from 0
	Reference Span   // of the column, if it is Compared
	Parameter int    // n of $n
	Cast      string // the type that follows it behind ::
}

// A Use is what a statement does with a value.
type Use uint8

// The uses.
const (
	Compared Use = iota // with a column, in WHERE
	Stored              // in a column
	Added               // to a column or subtracted from it, in SET
)

// OutlineOf outlines SQL that the grammar has taken as one statement. It fails unless that is
// a query or a write, whose parsing raises no notice.
func OutlineOf(sql []byte, d Dialect) (o Outline, ok bool) {
	p, ok := phraseOf(sql, d)
	if !ok || d.BackslashEscapes || len(p) < 2 {
		return o, false
	}
	end := p.find("returning")
	body := p[1:end]
	switch p[0].word() {
	case "select":
		from := body.find("from")
		o.Returns, o.Plain = true, from < len(body) && o.where(body[from+1:])
	case "delete":
		o.Plain = o.where(body[1:])
	case "update":
		set := body.find("set")
		where := set + body[set:].find("from", "where")
		o.assignments(body[min(set+1, where):where])
		o.Plain = o.where(slices.Concat(body[:set], body[where:]))
	case "insert":
		o.Inserts, o.Plain = true, o.rows(body[1:])
	case "with", "values", "table":
		o.Returns = true
	default:
		return o, false
	}
	o.Returns = o.Returns || end < len(p)
	for i, l := range p[1:] {
		switch before := p[i].word(); {
		case l.word() == "select", l.word() == "table":
			o.Plain = false
		case l.tok == tParam && before != "limit" && before != "offset":
			o.Loose = o.Loose || !slices.ContainsFunc(o.Values, func(v Value) bool { return v.Start == l.Start })
		}
	}
	return o, true
}

func phraseOf(sql []byte, d Dialect) (p phrase, ok bool) {
	for l := lex(sql, d); l.tok != tEnd; l.next() {
		next := lexeme{Span{l.start, l.end}, l.tok, string(l.text())}
		switch {
		case l.tok == ';':
			continue
		case l.isName() && len(next.text) > wire.MaxName, l.unicode():
			return nil, false
		case l.isName():
			next.text = l.name()
		case l.tok == tOperator && len(next.text) > 1 && bytes.HasSuffix(l.text(), []byte("-")) && !bytes.ContainsAny(l.text(), "~!@#%^&|`?"):
			// The server takes the minus apart.
			p = append(p, lexeme{Span{l.start, l.end - 1}, tOperator, next.text[:len(next.text)-1]})
			next.Start, next.text = l.end-1, "-"
		}
		p = append(p, next)
	}
	return p, true
}

// value reports whether p is one value and nothing else.
func (p phrase) value() (v Value, ok bool) {
	if len(p) == 3 && p[0].tok != tNumber && p[1].tok == tCast && p[2].tok == tWord {
		v.Cast, p = p[2].text, p[:1]
	}
	switch {
	case len(p) == 2 && p[0].tok == tOperator && p[0].text == "-" && p[1].tok == tNumber && p[0].End == p[1].Start:
	case len(p) != 1:
		return v, false
	case p[0].tok == tParam:
		n, _ := number([]byte(p[0].text[1:]), 10, 5)
		v.Parameter = int(n)
	case p[0].tok != tNumber && (p[0].tok != tString || p[0].text[0] != '\''):
		return v, false
	}
	v.Span = Span{p[0].Start, p[len(p)-1].End}
	return v, true
}

// where outlines what follows FROM, and reports whether that is Plain.
func (o *Outline) where(p phrase) (plain bool) {
	start := p.find("where")
	if start == len(p) {
		return false
	}
	_, alias := p[:start].name()
	if len(alias) > 0 && alias[0].word() == "as" {
		alias = alias[1:]
	}
	p = p[start+1:]
	for _, l := range p {
		if l.isName() {
			o.Filters = append(o.Filters, l.text)
		}
	}
	end := p.find("order", "group", "having", "window", "limit", "offset", "fetch", "for", "union", "intersect", "except")
	oneTable := len(alias) == 0 || len(alias) == 1 && alias[0].isName()
	return o.condition(p[:end]) && oneTable && p.find("union", "intersect", "except") == len(p)
}

// condition reports whether p is Plain.
func (o *Outline) condition(p phrase) (plain bool) {
	if p.find("between", "case") < len(p) { // whose AND joins no conditions
		return false
	}
	plain = p.find("or") == len(p)
	for _, item := range p.split(func(l lexeme) bool { return l.word() == "and" || l.word() == "or" }) {
		if inside, rest, ok := item.bracket(); ok && len(rest) == 0 && len(inside) > 0 && inside.find("select", "with", "values", "table") == len(inside) {
			plain = o.condition(inside) && plain
		} else {
			plain = o.comparison(item) && plain
		}
	}
	return plain
}

var comparisons = []string{"=", "<>", "!=", "<", ">", "<=", ">="}

// valueWords look like columns, and mean none even in a table that has one of that name.
var valueWords = []string{
	"user", "current_user", "session_user", "system_user", "current_role", "current_schema", "current_catalog",
	"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "null", "true", "false",
}

// comparison reports whether p is Plain.
func (o *Outline) comparison(p phrase) (plain bool) {
	if len(p) > 0 && p[0].word() == "not" {
		column, rest := p[1:].name()
		return len(column) > 0 && len(rest) == 0
	}
	column, rest := p.name()
	if len(column) == 0 || len(column) == 1 && slices.Contains(valueWords, column[0].word()) {
		return false
	}
	if len(rest) > 1 && rest[0].tok == tOperator && slices.Contains(comparisons, rest[0].text) {
		v, ok := rest[1:].value()
		if !ok {
			return len(rest) == 2 && (rest[1].word() == "true" || rest[1].word() == "false")
		}
		v.Column, v.Reference = column[len(column)-1].text, Span{column[0].Start, column[len(column)-1].End}
		o.Values = append(o.Values, v)
		if rest[0].text == "=" {
			o.Equated = append(o.Equated, v.Column)
		}
		return true
	}
	return !slices.ContainsFunc(rest, func(l lexeme) bool { return !slices.Contains([]string{"is", "not", "null", "true", "false"}, l.word()) })
}

// assignments outlines what follows the SET of an UPDATE.
func (o *Outline) assignments(p phrase) {
	for _, item := range p.split(isComma) {
		if len(item) < 3 || !item[0].isName() || item[1].text != "=" {
			continue
		}
		use, source := Stored, item[2:]
		if inside, rest, ok := source.bracket(); ok && len(rest) == 0 {
			source = inside
		}
		if column, rest := source.name(); len(column) > 0 && column[len(column)-1].text == item[0].text &&
			len(rest) > 1 && rest[0].tok == tOperator && (rest[0].text == "+" || rest[0].text == "-") {
			use, source = Added, rest[1:]
		}
		if v, ok := source.value(); ok {
			v.Use, v.Column = use, item[0].text
			o.Values = append(o.Values, v)
		}
	}
}

// rows outlines what follows INSERT INTO, and reports whether that is Plain.
func (o *Outline) rows(p phrase) (plain bool) {
	_, p = p.name()
	if len(p) > 2 && p[0].word() == "as" {
		p = p[2:]
	}
	list, p, listed := p.bracket()
	columns := list.split(isComma)
	if len(p) == 0 || p[0].word() != "values" || listed && slices.ContainsFunc(columns, func(c phrase) bool { return len(c) != 1 }) {
		return false
	}
	var values []Value
	for _, row := range p[1:p.find("on")].split(isComma) {
		items, rest, ok := row.bracket()
		if !ok || len(rest) > 0 { // with ORDER BY or the like, the columns give its strings no types
			return false
		}
		for i, item := range items.split(isComma) {
			v, ok := item.value()
			if !ok || listed && i >= len(columns) {
				continue
			}
			v.Use, v.Position = Stored, i
			if listed {
				v.Column = columns[i][0].text
			}
			values = append(values, v)
		}
	}
	o.Values = values
	return true
}
