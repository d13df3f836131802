package classify

import (
	"slices"
	"strings"
)

// Asks is the set of questions that a statement puts to its server about sessions, and that a
// pooled connection would answer for itself and not for the client.
type Asks uint8

// The questions.
const (
	AsksOwnID     Asks = 1 << iota // pg_backend_pid
	AsksActivity                   // pg_stat_activity
	AsksProcesses                  // the other views that have a process id, and who blocks whom
	AsksToSignal
	AsksChannels
	AsksSequences // currval and lastval
	// AsksBackends means that it gets real process ids from a source that cannot be translated.
	AsksBackends
)

// askingCalls has the numbers of arguments that each function takes.
var askingCalls = map[string]struct {
	asks        Asks
	least, most int
}{
	"pg_backend_pid":                       {AsksOwnID, 0, 0},
	"pg_cancel_backend":                    {AsksToSignal, 1, 1},
	"pg_terminate_backend":                 {AsksToSignal, 1, 2},
	"pg_blocking_pids":                     {AsksProcesses, 1, 1},
	"pg_safe_snapshot_blocking_pids":       {AsksProcesses, 1, 1},
	"pg_isolation_test_session_is_blocked": {AsksProcesses, 2, 2},
	"pg_listening_channels":                {AsksChannels, 0, 0},
	"lastval":                              {AsksSequences, 0, 0},
	"currval":                              {AsksSequences, 1, 1},
}

func askingView(name string) Asks {
	switch name {
	case "pg_stat_activity":
		return AsksActivity
	case "pg_locks", "pg_stat_ssl", "pg_stat_gssapi", "pg_stat_progress_analyze", "pg_stat_progress_basebackup", "pg_stat_progress_cluster",
		"pg_stat_progress_copy", "pg_stat_progress_create_index", "pg_stat_progress_vacuum":
		return AsksProcesses
	}
	return 0
}

// TakesBackendIDs reports whether a function of that name gives or takes real process ids,
// even in a statement whose Sites have been replaced.
func TakesBackendIDs(function string) bool {
	return slices.Contains([]string{
		"pg_lock_status", "pg_stat_get_activity", "pg_stat_get_backend_pid", "pg_stat_get_progress_info", "pg_stat_get_backend_io",
		"pg_stat_get_backend_wal", "pg_stat_reset_backend_stats", "pg_log_backend_memory_contexts",
	}, function)
}

// A Site is a place where a statement asks one of those questions.
type Site struct {
	Span // from its schema to its name, or to the bracket that ends a call
	Name string
	Asks Asks
	Form SiteForm
	// Arguments are those of a call, without their names.
	Arguments []Span
	// Bare means that it is a whole item of a FROM or of a select list, and has no alias.
	Bare bool
	// Expands means that its first argument is a set.
	Expands bool
}

// A SiteForm is how a Site is written.
type SiteForm uint8

// The forms.
const (
	CallSite      SiteForm = iota
	ViewSite               // in a FROM
	TableSite              // TABLE pg_locks, from that keyword on
	QualifierSite          // as in pg_catalog.pg_locks.pid
)

// asksOf returns what a statement with these facts asks.
func asksOf(sql []byte, d Dialect, st *Statement) (asks Asks) {
	for _, site := range Sites(sql, d, st) {
		asks |= site.Asks
	}
	if asks != 0 && slices.ContainsFunc(st.Names.Functions, func(n Name) bool { return TakesBackendIDs(n.Name) }) {
		asks |= AsksBackends
	}
	return asks
}

// Sites returns the sites of one statement, whose facts are st, in the order of its text. The
// definition of a view, a function or the like has none, since the server would store our rewriting.
func Sites(sql []byte, d Dialect, st *Statement) (sites []Site) {
	if st.Prepared != nil {
		st = st.Prepared
	}
	if !slices.ContainsFunc(st.Names.Functions, func(n Name) bool { return askingCalls[n.Name].asks != 0 }) &&
		!slices.ContainsFunc(st.Names.Reads, func(n Name) bool { return askingView(n.Name) != 0 }) {
		return nil
	}
	p := lexemesOf(sql, d)
	if !p.runsAtOnce(st) {
		return nil
	}
	noSubqueries := p[0].word() == "call" || p[0].word() == "execute"
	clauses := []clause{{}}
	for i := 0; i < len(p); i++ {
		at := &clauses[len(clauses)-1]
		if site, last, ok := p.siteAt(i, *at, st); ok {
			if !noSubqueries || site.Asks&(AsksOwnID|AsksSequences) != 0 {
				sites = append(sites, site)
			}
			i, at.begins = last, false
			continue
		}
		switch p[i].tok {
		case '(', '[':
			inner := clause{from: at.from && at.begins, begins: at.from && at.begins}
			at.begins, clauses = false, append(clauses, inner)
		case ')', ']':
			clauses = clauses[:max(1, len(clauses)-1)]
		default:
			at.pass(p[i], p.at(i-1))
		}
	}
	return sites
}

func lexemesOf(sql []byte, d Dialect) (p phrase) {
	for l := lex(sql, d); l.tok != tEnd; l.next() {
		next := lexeme{Span: Span{l.start, l.end}, tok: l.tok}
		if l.isName() {
			next.text = l.name()
		} else if l.tok == tOperator {
			next.text = string(l.text())
		}
		p = append(p, next)
	}
	return p
}

// runsAtOnce reports whether the statement's expressions are evaluated for this session, and stored nowhere.
func (p phrase) runsAtOnce(st *Statement) bool {
	switch p[0].word() {
	case "select", "insert", "update", "delete", "merge", "with", "values", "table", "declare", "prepare", "call", "execute", "":
		return true
	case "copy":
		return p.at(1).tok == '('
	case "explain":
		return !st.DDL && slices.ContainsFunc(p, func(l lexeme) bool { return l.word() == "analyze" || l.word() == "analyse" })
	case "create":
		table := p.find("table")
		return table <= 3 && p.find("as") < len(p) && p.find("execute") == len(p)
	}
	return false
}

// A clause is where the next lexeme stands, within one pair of brackets.
type clause struct {
	from, list bool // in a FROM, or in a select list
	begins     bool // the next lexeme begins an item of the FROM or the list
}

func (c *clause) pass(l, before lexeme) {
	switch word := l.word(); {
	case before.tok == '.' || before.word() == "as" && word != "select" && word != "table":
		c.begins = false
	case word == "from" && before.word() != "distinct", word == "join", word == "using", word == "table":
		*c = clause{from: true, begins: true}
	case word == "select", word == "returning":
		*c = clause{list: true, begins: true}
	case slices.Contains(endsList, word):
		*c = clause{}
	default:
		c.begins = l.tok == ',' || c.begins && (word == "lateral" || word == "only" || word == "distinct" || word == "all")
	}
}

// endsList are the words that end a FROM or a select list. joinWords are the other keywords that can follow an item.
var (
	endsList  = strings.Fields("where group having window order limit offset fetch for union intersect except into set values")
	joinWords = strings.Fields("from join inner left right full cross natural on using returning when")
)

// endsItem reports whether the item before l is complete, and has no alias.
func endsItem(l lexeme) bool {
	return l.tok == tEnd || l.tok == ',' || l.tok == ')' || l.tok == ';' || slices.Contains(endsList, l.word()) || slices.Contains(joinWords, l.word())
}

// siteAt returns the site that begins with the i-th lexeme, and the index of its name.
func (p phrase) siteAt(i int, in clause, st *Statement) (s Site, name int, ok bool) {
	name = i
	if p[i].text == "pg_catalog" && p.at(i+1).tok == '.' {
		name += 2
	}
	if p.at(i-1).tok == '.' || !p.at(name).isName() {
		return s, 0, false
	}
	s = Site{Span: Span{p[i].Start, p[name].End}, Name: p[name].text}
	next := p.at(name + 1)
	if call := askingCalls[s.Name]; call.asks != 0 {
		inside, rest, closed := p[name+1:].bracket()
		if !closed || !Has(st.Names.Functions, s.Name) || !s.takeArguments(inside) {
			return s, 0, false
		}
		s.Asks, s.End = call.asks, p[name+len(inside)+2].End
		s.Bare = in.begins && (in.from || in.list) && endsItem(rest.at(0))
		return s, name, len(s.Arguments) >= call.least && len(s.Arguments) <= call.most
	}
	s.Asks, s.Form, s.Bare = askingView(s.Name), ViewSite, endsItem(next) || next.word() == "with"
	switch before := p.at(i - 1); {
	case s.Asks == 0 || !slices.Contains(st.Names.Reads, Name{Name: s.Name}) && !slices.Contains(st.Names.Reads, Name{"pg_catalog", s.Name}):
		return s, 0, false
	case next.tok == '.':
		s.Form = QualifierSite
		return s, name, name > i
	case before.word() == "table":
		s.Form, s.Start = TableSite, before.Start
		return s, name, p.at(i-2).word() != "create"
	case before.word() == "only":
		s.Start = before.Start
	}
	return s, name, in.from && in.begins && next.tok != '('
}

// takeArguments records a call's arguments. It reports false if one is empty, or if they are named in an unusual order.
func (s *Site) takeArguments(inside phrase) bool {
	if len(inside) == 0 {
		return true
	}
	for i, argument := range inside.split(isComma) {
		if arrow := argument.at(1); arrow.tok == tAssign || arrow.text == "=>" {
			if i > 1 || s.Name != "pg_terminate_backend" || argument[0].text != [...]string{"pid", "timeout"}[i] {
				return false
			}
			argument = argument[2:]
		}
		if len(argument) == 0 {
			return false
		}
		if function, rest := argument.name(); i == 0 && len(function) > 0 && rest.at(0).tok == '(' {
			s.Expands = slices.Contains([]string{"unnest", "generate_series"}, function[len(function)-1].text)
		}
		s.Arguments = append(s.Arguments, Span{argument[0].Start, argument[len(argument)-1].End})
	}
	return true
}
