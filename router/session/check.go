package session

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// A Check asks a server what an unproved turn has done to the session. Its answer
// becomes effects of the turn, as if its statements had been read, and a ReadBack
// then deals with them. Usually there are none.
//
// Each part of the question costs the server as much as a point read. So the usual
// Check only finds out whether the rest is needed, which a Full one then asks.
type Check struct {
	Full    bool
	own     []string // the client's own settings, whose values are compared here
	watched []string // others, which the server compares with their defaults
}

// The first character of a row says what the rest is. A row may also be NULL.
const (
	summaryRow   = 'd' // the temporary schema, the role, and DefaultNames
	valueRow     = '=' // of the next of Check.own, in hexadecimal
	changedRow   = 's' // one of Check.watched
	statementRow = 'p' // the name of one that a PREPARE has made
	parsedRow    = 'n' // how many statements Parse messages have made
	pinRow       = '#' // an index into pinKinds
)

// The statements of a Check never change, so a server plans them once. ShortCheckSQL
// looks at no names. set_config with NULL returns a setting's default, and unlike
// pg_settings it also knows the custom ones.
var (
	ShortCheckSQL = shortCheck
	CheckSQL      = shortCheck + unionAll + namesCheck
	FullCheckSQL  = shortCheck + unionAll + rareCheck + unionAll + namesCheck
)

const unionAll = " UNION ALL "

var shortCheck, rareCheck, namesCheck = func() (string, string, string) {
	tagged := func(kind rune, value string) string {
		return "pg_catalog.concat('" + string(kind) + "', " + value + ")"
	}
	probe := func(i int) string {
		return "SELECT '" + string(pinRow) + strconv.Itoa(i) + "' FROM " + pinKinds[i].rows
	}
	summary := "pg_catalog.pg_my_temp_schema()"
	for _, name := range append([]string{"role"}, DefaultNames...) {
		summary += ", E'\\n', pg_catalog.current_setting('" + name + "', true)"
	}
	common := []string{"SELECT " + tagged(statementRow, "name") + " FROM pg_catalog.pg_prepared_statement() WHERE from_sql"}
	full := []string{"SELECT " + tagged(parsedRow, "pg_catalog.count(*)") + " FROM pg_catalog.pg_prepared_statement() WHERE NOT from_sql"}
	for i, kind := range pinKinds {
		if kind.pin == PinTemp {
			full = append(full, "("+probe(i)+" LIMIT 1)")
		} else if kind.rows != "" {
			common = append(common, probe(i))
		}
	}
	names := "SELECT CASE WHEN i OPERATOR(pg_catalog.<=) $2::pg_catalog.int8 THEN " + tagged(valueRow, SettingInHex("n")) +
		" WHEN pg_catalog.current_setting(n, true) IS NULL THEN NULL" +
		" WHEN pg_catalog.current_setting(n) OPERATOR(pg_catalog.<>) pg_catalog.set_config(n, NULL, true) THEN " + tagged(changedRow, "n") +
		" END FROM pg_catalog.unnest(pg_catalog.string_to_array($1::pg_catalog.text, ',')) WITH ORDINALITY t (n, i)"
	return "SELECT " + tagged(summaryRow, summary) + unionAll + strings.Join(common, unionAll), strings.Join(full, unionAll), names
}()

// These bound what a turn's text adds to its Check.
const (
	maxMentioned   = 200
	maxSearchedSQL = 64 << 10
)

// Mention notes the words that may name settings in the SQL or the parameters of an unproved statement.
func (t *Turn) Mention(text []byte) {
	text = text[:min(len(text), maxSearchedSQL)]
	words := slices.Collect(classify.MentionedSettings(text, true))
	if t.Effects&classify.SetsUnknownLocal != 0 { // code may build a name from any of them
		words = slices.AppendSeq(words, classify.Words(text))
	}
	for _, word := range words {
		if len(t.noted().mentioned) < maxMentioned && !slices.Contains(t.noted().mentioned, word) {
			t.edit().mentioned = append(t.edit().mentioned, word)
		}
	}
}

// Mentioned returns the words in the turn's unproved SQL that may be names of settings.
func (t *Turn) Mentioned() []string { return t.noted().mentioned }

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
func (s *State) Check(names []string, full bool) Check {
	c := Check{Full: full}
	if full {
		c.own, names = []string{"role"}, slices.Concat(DefaultNames, names)
	}
	for _, setting := range s.Settings.list {
		if isPlain(setting.Name) && !isRole(setting.Name) {
			c.own = append(c.own, setting.Name)
		}
	}
	for _, name := range names {
		if _, own := s.Settings.Lookup(name); !own && !isRole(name) {
			c.watched = append(c.watched, name)
		}
	}
	return c
}

// SQL returns the statement of the question, and the values to bind it to.
func (c Check) SQL() (sql string, parameters []string) {
	if len(c.own)+len(c.watched) == 0 {
		return ShortCheckSQL, nil
	}
	sql = CheckSQL
	if c.Full {
		sql = FullCheckSQL
	}
	return sql, []string{strings.Join(slices.Concat(c.own, c.watched), ","), strconv.Itoa(len(c.own))}
}

// Suffices reports whether the answer to c leaves nothing for a Full one to ask.
func (s *State) Suffices(c Check, rows [][]byte) bool {
	if c.Full {
		return true
	}
	fields := strings.SplitN(string(rows[0][1:]), "\n", 2+len(DefaultNames))
	var defaults Defaults
	for i, value := range fields[2:] {
		defaults.Set(DefaultNames[i], value)
	}
	return LacksTempSchema(rows) && fields[1] == s.role() && defaults == s.Defaults()
}

// LacksTempSchema reports whether the server that gave this answer has never had a temporary object.
func LacksTempSchema(rows [][]byte) bool { return bytes.HasPrefix(rows[0][1:], []byte("0\n")) }

func (s *State) role() string {
	role, _ := s.Settings.Lookup("role")
	return cmp.Or(role, "none")
}

// Checked takes the first column of each row of an answer that suffices. known reports
// whether the server is known to have a statement that PREPARE made under a name. For a
// Full one, Checked returns how many other named statements the server has.
func (s *State) Checked(c Check, rows [][]byte, known func(name string) bool) (parsed int) {
	t, own := &s.Turn, c.own
	var pins Pins
	for _, row := range rows {
		if row == nil {
			continue
		}
		switch rest := row[1:]; row[0] {
		case valueRow:
			was, ok := s.Settings.Lookup(own[0])
			if !ok {
				was = s.role()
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
			pins |= kind.pin
			if s.Pins&kind.pin == 0 {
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

// CheckFailed makes the ReadBack ask about the role, and about every pin that a server can tell.
// Other settings stay unread, since their names are not known.
func (s *State) CheckFailed() {
	s.Turn.Effects |= classify.CreatesTemp | classify.HoldsCursor | classify.TakesLock | classify.ListensInCode
	s.Turn.touch("role", byCode)
}
