package session

import (
	"slices"
	"strconv"
	"strings"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// A Check asks a server what an unproved turn has done to the session. Its answer
// becomes effects of the turn, as if its statements had been read, and a ReadBack
// then deals with them. Usually there are none.
type Check struct {
	own     []string // the client's own settings, whose values are compared here
	watched []string // others, which the server compares with their defaults
}

// The first character of a row of CheckSQL says what the rest is.
const (
	valueRow     = '=' // of the next of Check.own, in hexadecimal
	changedRow   = 's' // one of Check.watched
	statementRow = 'p' // the name of one that a PREPARE has made
	parsedRow    = 'n' // how many statements Parse messages have made
	pinRow       = '#' // an index into pinKinds
)

// CheckSQL never changes, so a server plans it once: the sub-selects keep the
// planner from looking at the parameters. set_config with NULL returns a setting's
// default, and unlike pg_settings it also knows the custom ones.
var CheckSQL = func() string {
	names := func(parameter string) string {
		return " FROM pg_catalog.unnest(pg_catalog.string_to_array((SELECT " + parameter + "::pg_catalog.text), ',')) n"
	}
	row := func(kind rune, value string) string {
		return "SELECT pg_catalog.concat('" + string(kind) + "', " + value + ")"
	}
	parts := []string{
		row(valueRow, "pg_catalog.encode(pg_catalog.convert_to(pg_catalog.current_setting(n, true), pg_catalog.getdatabaseencoding()), 'hex')") + names("$1"),
		row(statementRow, "name") + " FROM pg_catalog.pg_prepared_statement() WHERE from_sql",
		row(parsedRow, "pg_catalog.count(*)") + " FROM pg_catalog.pg_prepared_statement() WHERE NOT from_sql",
	}
	for i, kind := range pinKinds {
		if kind.probe != "" {
			parts = append(parts, row(pinRow, strconv.Itoa(i))+" WHERE "+strings.TrimPrefix(kind.probe, "SELECT "))
		}
	}
	parts = append(parts, row(changedRow, "n")+names("$2")+" WHERE CASE WHEN pg_catalog.current_setting(n, true) IS NOT NULL THEN "+
		"pg_catalog.current_setting(n) OPERATOR(pg_catalog.<>) pg_catalog.set_config(n, NULL, true) END")
	return strings.Join(parts, " UNION ALL ")
}()

// These bound what a turn's text adds to its Check.
const (
	maxMentioned   = 200
	maxSearchedSQL = 64 << 10
)

// Mention takes the SQL or the parameters of an unproved statement.
func (t *Turn) Mention(text []byte) {
	for word := range classify.MentionedSettings(text[:min(len(text), maxSearchedSQL)], true) {
		if len(t.mentioned) < maxMentioned && !slices.Contains(t.mentioned, word) {
			t.mentioned = append(t.mentioned, word)
		}
	}
}

// Mentioned returns the words in the turn's unproved SQL that may be names of settings.
func (t *Turn) Mentioned() []string { return t.mentioned }

// NeedsCheck reports whether the turn has run code that nobody has read, on a
// server that another client may get.
func (s *State) NeedsCheck() bool {
	return s.Turn.Effects&classify.Unproved != 0 && (s.Pins|PinsFor(s.Turn.Effects))&(PinOpaque|PinSession) == 0
}

// Superuser reports whether a server with these parameters lets its session set anything.
func Superuser(parameters pipeline.Settings) bool {
	value, _ := parameters.Lookup("is_superuser")
	return value == "on"
}

// Check returns the question for a turn in which the named settings may have changed.
func (s *State) Check(names []string) (c Check) {
	c.own = []string{"role"}
	for _, setting := range s.Settings.list {
		if isPlain(setting.Name) && !isRole(setting.Name) {
			c.own = append(c.own, setting.Name)
		}
	}
	for _, name := range slices.Concat(DefaultNames, names) {
		if _, own := s.Settings.Lookup(name); !own && !isRole(name) {
			c.watched = append(c.watched, name)
		}
	}
	return c
}

// Parameters returns the values to bind CheckSQL to.
func (c Check) Parameters() [][]byte {
	return [][]byte{[]byte(strings.Join(c.own, ",")), []byte(strings.Join(c.watched, ","))}
}

// Checked takes the first column of each row of the answer. known reports whether
// the server is known to have a statement that PREPARE made under a name. Checked
// returns how many other named statements the server has, CheckSQL among them.
func (s *State) Checked(c Check, rows [][]byte, known func(name string) bool) (parsed int) {
	t, own := &s.Turn, c.own
	var pins Pins
	for _, row := range rows {
		switch rest := row[1:]; row[0] {
		case valueRow:
			was, ok := s.Settings.Lookup(own[0])
			if !ok {
				was = "none" // it is the role
			}
			if DecodeSetting(rest) != was {
				t.touch(own[0], byCode)
			}
			own = own[1:]
		case changedRow:
			t.touch(string(rest), byCode)
		case statementRow:
			if !known(string(rest)) {
				t.Effects |= classify.Opaque
			}
		case parsedRow:
			parsed, _ = strconv.Atoi(string(rest)) // the server has written it
		case pinRow:
			kind := pinKinds[rest[0]-'0']
			if pins |= kind.pin; s.Pins&kind.pin == 0 {
				t.Effects |= kind.effect
			}
		}
	}
	if s.Pins&^pins != 0 {
		t.Effects |= classify.Releases
	}
	t.checked = true
	return parsed
}

// CheckFailed has the ReadBack ask for what it can without the names of any other settings.
func (s *State) CheckFailed() {
	s.Turn.Effects |= classify.CreatesTemp | classify.HoldsCursor | classify.TakesLock | classify.ListensInCode
	s.Turn.touch("role", byCode)
}
