package classify

import (
	"regexp"
	"strings"
)

// Code returns what the source of a function may do when it runs: a Reason,
// Effects and guessed Names. Compiled languages yield nothing. Languages
// other than SQL and PL/pgSQL are Unproved.
func Code(language, source string) Statement { return judgeCode(language, source, Dialect{}) }

func judgeCode(language, source string, d Dialect) Statement {
	s := newScanner(d, len(source))
	s.code(language, source)
	return s.finish()
}

// code judges source of any language.
func (s *scanner) code(language, source string) {
	s.Names.Guessed = true
	switch strings.ToLower(language) {
	case "c", "internal":
	case "sql", "plpgsql":
		s.nested(source)
	default:
		s.foreignCode(source)
	}
}

// nested scans SQL or PL/pgSQL that was held in a string.
func (s *scanner) nested(source string) {
	s.budget -= len(source)
	if s.depth >= maxCodeDepth || s.budget < 0 {
		s.because(Unparsed, Unproved)
		return
	}
	s.inCode = true
	s.depth++
	s.scan(lex([]byte(source), s.dialect))
	s.depth--
}

// finish counts a DROP as a change of the catalog, unless it is likely to tidy
// up the code's own temporary table.
func (s *scanner) finish() Statement {
	if s.drops && s.Effects.Flags&CreatesTemp == 0 {
		s.because(Write, ChangesCatalog)
	}
	return s.collector.finish()
}

// quoteStart matches what stands before a statement in a string of a language whose syntax we do not know.
const quoteStart = `(?i)["'{;` + "`" + `]\s*`

var (
	telltales = []struct {
		pattern *regexp.Regexp
		reason  Reason
		flags   Effect
	}{
		{regexp.MustCompile(quoteStart + `(prepare|deallocate|discard|load)\s`), SessionState, Opaque},
		{regexp.MustCompile(quoteStart + `(set|reset)\s|\bset_config\b`), SessionState, 0},
		{regexp.MustCompile(quoteStart + `listen\s`), SessionState, ListensInCode},
		{regexp.MustCompile(quoteStart + `(drop|close|unlisten)\s`), Write, Releases},
		{regexp.MustCompile(quoteStart + `(create|alter|drop)\s`), Write, ChangesCatalog},
		{regexp.MustCompile(`(?i)\b(create|into)\s+(\w+\s+){0,3}temp(orary)?\s|\bpg_temp\b`), Write, CreatesTemp},
		{regexp.MustCompile(`(?i)\bwith\s+hold\b`), SessionState, HoldsCursor},
		{regexp.MustCompile(`(?i)\b(insert|merge)\s+into\b`), Write, AdvancesSequence},
	}
	foreignCall  = regexp.MustCompile(`(\w+)\s*\(`)
	foreignRead  = regexp.MustCompile(`(?i)\b(?:from|join)\s+(?:\w+\.)?(\w+)`)
	foreignWrite = regexp.MustCompile(`(?i)\b(?:into|update|delete\s+from)\s+(?:\w+\.)?(\w+)`)
)

// foreignCode looks for the tell-tale words of SQL in another language, which say
// where it had better run.
func (s *scanner) foreignCode(source string) {
	s.because(Read, Unproved)
	for _, t := range telltales {
		if t.pattern.MatchString(source) {
			s.because(t.reason, t.flags)
		}
	}
	for _, m := range foreignCall.FindAllStringSubmatch(source, -1) {
		s.calls(Name{Name: strings.ToLower(m[1])})
	}
	for _, m := range foreignRead.FindAllStringSubmatch(source, -1) {
		s.reads(Name{Name: strings.ToLower(m[1])})
	}
	for _, m := range foreignWrite.FindAllStringSubmatch(source, -1) {
		s.writes(Name{Name: strings.ToLower(m[1])}, false)
	}
}

// execute judges an EXECUTE in code, where l is just behind the keyword. Its text
// is not known, so it is not proved. If the text begins with a string, that still
// tells of DDL and of state that has to pin the client.
func (s *scanner) execute(l lexer) {
	s.because(UnknownName, Unproved)
	for l.tok == '(' || l.tok == '.' || l.is("pg_catalog", "format", "concat") {
		l.next()
	}
	if l.tok == tString {
		s.nested(l.value())
	}
}
