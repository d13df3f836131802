package classify

import "regexp"

var (
	// A setting's value may be written as a name. Group 1 is what precedes it.
	settingValue = regexp.MustCompile(`((?:^|; )(?:alter (?:role|user|system|database) [^;]*?)?set [^;=]+? (?:=|to) )(?:"[^"]*"?|[^;"])+`)
	// After a quoting mistake, parts of a literal pass for names.
	firstLiteral = regexp.MustCompile(`(?s)(\?|\bpassword\b).+`)
)

// Shown returns the Shape without the values that the lexer cannot tell from names.
func (q *Query) Shown() string {
	shape := settingValue.ReplaceAllString(q.Shape, "${1}?")
	if q.Unparsed {
		return firstLiteral.ReplaceAllString(shape, "${1} ...")
	}
	return shape
}

// ShowUnparsed is Shown for SQL that may be cut short or wrong. It ends at the first value.
func ShowUnparsed(sql []byte, d Dialect) string {
	key := new(shaper).shape(sql, d)
	q := Query{Shape: display(key[:len(key)-keyTrailer], d), Unparsed: true}
	return q.Shown()
}
