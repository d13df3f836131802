package classify

import "strings"

// command judges the word that may begin a statement. In PL/pgSQL it may as
// well be a variable or a column, so what follows must fit too.
func (s *scanner) command(l lexer) {
	if l.tok != tWord {
		return
	}
	word := l.name()
	l.next()
	if l.tok == tAssign || l.tok == '.' || l.isOperator("=") {
		return
	}
	switch word {
	case "set", "reset":
		s.set(l)
	case "show":
		name, _ := settingName(&l)
		s.shows(name)
	case "create":
		s.create(l)
	case "alter", "import":
		s.defines(ChangesCatalog | loginsIfAbout(l))
	case "drop":
		s.defines(Releases | loginsIfAbout(l))
		s.drops = true
	case "truncate":
		l.accept("table")
		for s.target(&l, false); l.tok == ','; s.target(&l, false) {
			l.next()
		}
		if s.seek(&l, "cascade") {
			s.because(Write, Unproved)
		}
	case "copy":
		if ahead := l; s.seek(&ahead, "from") {
			s.target(&l, true)
		}
	case "do":
		s.because(Utility, 0)
		body := s.routineBody(l)
		s.runs(&body)
	case "notify", "lock", "call":
		if l.isName() && !endsBranch(l) {
			s.because(Utility, 0)
		}
	case "grant", "revoke", "reassign", "comment", "security", "refresh", "analyze", "analyse", "vacuum", "reindex", "cluster":
		if !endsBranch(l) {
			s.because(Utility, Unproved)
		}
		if word == "revoke" {
			s.because(Utility, ChangesLogins)
		}
	case "load":
		if l.tok == tString {
			s.because(SessionState, Opaque)
		}
	default:
		if s.inCode {
			s.hiddenCommand(word, l)
		}
	}
}

// endsBranch reports whether the token ends a branch of a CASE. The word before it is then
// a column or a variable, and no command.
func endsBranch(l lexer) bool { return l.is("end", "else", "when") }

// loginsIfAbout returns ChangesLogins if what follows ALTER or DROP is a role or a database.
func loginsIfAbout(l lexer) Effect {
	if l.is("role", "user", "group", "database") {
		return ChangesLogins
	}
	return 0
}

// hiddenCommand judges a command inside code. When a client sends such a command itself,
// the router follows it by its Kind, but in code the router does not see it run.
func (s *scanner) hiddenCommand(word string, l lexer) {
	named := l.isName() && !endsBranch(l) || s.depth > 1 // built text may be cut anywhere
	switch {
	case word == "explain" && !endsBranch(l): // it can run a CREATE
		s.because(Read, Unproved)
	case word == "listen" && named:
		s.because(SessionState, ListensInCode)
	case word == "unlisten":
		s.because(SessionState, Releases)
	case word == "open" && named:
		s.because(Read, OpensCursor)
	case word == "close" && named:
		s.because(Read, Releases)
	case word == "deallocate" && named, word == "discard" && l.is("all", "plans", "sequences", "temp", "temporary"):
		s.because(SessionState, Opaque)
	case word == "prepare" && named:
		if s.seek(&l, "as") {
			s.because(SessionState, Opaque)
		}
	}
}

func (s *scanner) set(l lexer) {
	switch {
	case l.is("constraints"):
	case l.is("all"): // RESET ALL
		if s.inCode {
			s.because(SessionState, Unproved)
		}
	case l.acceptAll("session", "characteristics"):
		for _, mode := range []string{"isolation", "read_only", "deferrable"} {
			s.sets("default_transaction_"+mode, false)
		}
	case l.isName() || s.depth > 1: // built text may be cut anywhere
		s.sets(settingName(&l))
	}
}

// settingName reads what follows SET, RESET or SHOW. The name is empty if it cannot be told.
func settingName(l *lexer) (name string, local bool) {
	ahead := *l
	if ahead.accept("local", "session") && ahead.isName() && !ahead.is("authorization", "to") {
		local, *l = l.is("local"), ahead
	}
	for _, special := range [][]string{
		{"timezone", "time", "zone"},
		{"session_authorization", "session", "authorization"},
		{"xmloption", "xml", "option"},
		{"client_encoding", "names"},
		{"search_path", "schema"},
		{"transaction_isolation", "transaction"},
	} {
		if ahead = *l; ahead.acceptAll(special[1:]...) && ahead.tok != '.' {
			return special[0], local
		}
	}
	var parts []string
	for l.isName() {
		parts = append(parts, l.name())
		if l.next(); l.tok != '.' {
			break
		}
		if l.next(); !l.isName() { // the rest is computed
			return "", local
		}
	}
	name = strings.Join(parts, ".")
	return l.Encoding.lower(name), local
}

func (s *scanner) create(l lexer) {
	l.acceptAll("or", "replace")
	l.accept("global", "local")
	switch temp := l.is("temp", "temporary"); {
	case temp && s.seek(&l, "on", "commit", "drop"):
		s.defines(0)
	case temp:
		s.defines(CreatesTemp)
	default:
		s.defines(ChangesCatalog)
	}
}

// routineBody judges the source in the rest of a DO.
func (s *scanner) routineBody(l lexer) Statement {
	language, source := "plpgsql", ""
	for more, named := true, false; more; more = s.step(&l) {
		switch {
		case named && l.tok == tString:
			language = l.value()
		case named && l.isName():
			language = l.name()
		case l.tok == tString && l.end-l.start > len(source):
			source = l.value()
		}
		named = l.is("language")
	}
	inner := &scanner{collector: collector{dialect: s.dialect}, depth: s.depth, budget: s.budget}
	inner.code(language, source)
	s.budget = inner.budget
	return inner.finish()
}
