package classify

import "slices"

// DrawnSequences returns the first argument of each nextval and setval in sql. It is empty where it is not a plain string.
func DrawnSequences(sql []byte, d Dialect) (names []string) {
	for l := lex(sql, d); l.tok != tEnd; {
		draws := l.is("nextval", "setval") || l.tok == tQuoted && (l.name() == "nextval" || l.name() == "setval")
		if l.next(); !draws || l.tok != '(' {
			continue
		}
		name := ""
		if l.next(); l.tok == tString {
			value := l.value()
			if l.next(); l.tok == tCast {
				if l.next(); l.is("regclass") {
					l.next()
				}
			}
			if l.tok == ')' || l.tok == ',' {
				name = value
			}
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
