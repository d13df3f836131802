package session

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/fanout"
	"pgtandem/pipeline/memory"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

var classifier = classify.New(1 << 20)

func parse(sql string) *classify.Query { return classifier.Classify([]byte(sql), classify.Dialect{}) }

// list reads "name=value name=value".
func list(text string) (settings pipeline.Settings) {
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		settings = append(settings, pipeline.Setting{Name: name, Value: value})
	}
	return settings
}

func show(s *Settings) string {
	var pairs []string
	for _, setting := range s.list {
		pairs = append(pairs, setting.Name+"="+setting.Value)
	}
	return strings.Join(pairs, " ")
}

func login(startup string) *State {
	s := New(&Profile{
		Settings: StartupSettings(list(startup)), Defaults: Defaults{Isolation: classify.ReadCommitted},
		Parameters: list("DateStyle=ISO standard_conforming_strings=on application_name="),
	}, nil)
	return &s
}

// run follows statements that all succeed.
func run(s *State, sql string) {
	q := parse(sql)
	for i := range q.Statements {
		st := &q.Statements[i]
		s.Turn.Expect(st, st.Reason, &st.Effects)
		switch st.Kind {
		case classify.Listen:
			s.Subscribe([]string{st.Name})
		case classify.Set, classify.Reset, classify.ResetAll, classify.DiscardAll:
			s.SettingChanged(st, false)
		default:
		}
		s.Turn.Discarded = s.Turn.Discarded || st.Kind == classify.DiscardAll
		s.Turn.Undone = s.Turn.Undone || st.Kind == classify.Rollback
		s.Channels.Follow(st, st.Kind == classify.Commit)
	}
}

func TestReplayStatements(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"", "a.b=1", `SET "a.b" TO E'1'`},
		{"a.b=1 c.d=2", "a.b=1 c.d=3", `SET "c.d" TO E'3'`},
		{"a.b=1 c.d=2", "a.b=1", `RESET ALL;SET "a.b" TO E'1'`},
		{"role=r", "role=r a.b=1", `RESET SESSION AUTHORIZATION;RESET ROLE;RESET ALL;SET "role" TO E'r';SET "a.b" TO E'1'`},
		{"", `a.b=';é\`, `SET "a.b" TO E'\x27;\xc3\xa9\x5c'`},
		{"", `a."b=1`, `SELECT pg_catalog.set_config(E'a."b', E'1', false)`},
		{"", "search_path=a,b", `SELECT pg_catalog.set_config(E'search_path', E'a,b', false)`},
	} {
		testkit.WantEqual(t, c.from+" to "+c.to, strings.Join(ReplayStatements(newSettings(list(c.from)), newSettings(list(c.to)), 0), ";"), c.want)
	}
}

func TestStartupSettingsAreSortedWithTheRoleLast(t *testing.T) {
	testkit.WantEqual(t, "settings", show(StartupSettings(list("role=r z.z=1 a.a=2 z.z=3"))), "a.a=2 z.z=3 role=r")
}

func TestOwnSettings(t *testing.T) {
	rules := &conf.Database{Route: conf.RouteAuto, Consistency: conf.ConsistencyAppliance}
	for text, want := range map[string]string{
		"":                             "auto appliance",
		"pgtandem.route=":              "auto appliance",
		"pgtandem.route=PRIMARY":       "primary appliance",
		"pgtandem.route=replica":       "auto appliance",
		"pgtandem.route=standby":       "primary appliance",
		"pgtandem.consistency=session": "auto session",
		"pgtandem.consistency=sesion":  "auto global",
	} {
		s := newSettings(list(text))
		testkit.WantEqual(t, text, fmt.Sprint(s.Route(rules, nil), " ", s.Consistency(rules)), want)
	}
}

func TestReadBack(t *testing.T) {
	value := func(s string) []byte { return hex.AppendEncode([]byte{}, []byte(s)) }
	yes, no := []byte("t"), []byte("f")
	for _, c := range []struct {
		startup, sql string
		pins         Pins
		rows         [][]byte // of the answer, which the question must ask for
		settings     string
		wantPins     Pins
	}{
		{sql: "SET work_mem = 1", rows: [][]byte{value("1kB")}, settings: "work_mem=1kB"},
		{sql: "SET sort_mem = 1", rows: [][]byte{value("1kB")}, settings: "work_mem=1kB"},
		{sql: "SELECT set_config('a.b', '1', false)", rows: [][]byte{nil}},
		{sql: "SET work_mem = 1; RESET work_mem"},
		{sql: "RESET work_mem; ROLLBACK", rows: [][]byte{value("4MB")}, settings: "work_mem=4MB"},
		{sql: "RESET a.b", rows: [][]byte{value("")}, settings: "a.b="},
		{sql: "SELECT set_config('work_mem', '1', false); RESET ALL", rows: [][]byte{value("4MB")}, settings: "work_mem=4MB"},
		{startup: "work_mem=9MB", sql: "SET work_mem = 1; RESET ALL", settings: "work_mem=9MB"},
		{sql: "SET ROLE r; SET SESSION AUTHORIZATION u", rows: [][]byte{value("u"), value("none")}, settings: "session_authorization=u role=none"},

		{sql: "SELECT pg_try_advisory_lock(1)", rows: [][]byte{no}},
		{sql: "SELECT pg_advisory_lock(1)", rows: [][]byte{yes}, wantPins: PinLock},
		{sql: "CREATE TABLE t ()"},
		{startup: "search_path=pg_temp", sql: "CREATE TABLE t ()", rows: [][]byte{yes}, settings: "search_path=pg_temp", wantPins: PinTemp},
		{pins: PinTemp | PinLock, sql: "SELECT pg_advisory_unlock(1)", rows: [][]byte{yes, no}, wantPins: PinTemp},
		{pins: PinLock, sql: "SET a.b = 1", rows: [][]byte{value("1")}, settings: "a.b=1", wantPins: PinLock},
		{sql: "SELECT setseed(1)", wantPins: PinOpaque},
		{pins: PinOpaque | PinCursor | PinSession, sql: "DISCARD ALL", rows: [][]byte{no}, wantPins: PinSession},
	} {
		s := login(c.startup)
		s.Pins = c.pins
		run(s, c.sql)
		if !s.NeedsReadBack() {
			t.Errorf("%s: nothing is read back", c.sql)
		}
		question := s.ReadBack()
		_, _, ok := s.Learn(question, append(c.rows, yes))
		testkit.WantEqual(t, c.sql+": a row too many is taken", ok, false)
		pins, _, ok := s.Learn(question, c.rows)
		testkit.WantEqual(t, c.sql+": the answer fits", ok, true)
		testkit.WantEqual(t, c.sql+": settings", show(s.Settings), c.settings)
		testkit.WantEqual(t, c.sql+": pins", pins, c.wantPins)
	}
}

func TestOrdinaryTurnsNeedNoReadBack(t *testing.T) {
	for _, sql := range []string{"SELECT 1", "BEGIN; SET LOCAL work_mem = 1; DELETE FROM t; COMMIT", "SELECT nextval('s')"} {
		s := login("")
		run(s, sql)
		testkit.WantEqual(t, sql, s.NeedsReadBack(), false)
	}
}

func TestAResetRestoresStartupSettings(t *testing.T) {
	for sql, want := range map[string]string{
		"SET a.b = 2":              "[] false",
		"RESET c.d":                "[] false",
		"RESET a.b":                `[SET "a.b" TO E'1'] false`,
		"SET LOCAL a.b TO DEFAULT": `[SET LOCAL "a.b" TO E'1'] false`,
		"RESET ALL":                `[SET "a.b" TO E'1'] false`,
		"DISCARD ALL":              `[SET "a.b" TO E'1' SET "role" TO E'r'] true`,
	} {
		s := login("a.b=1 role=r")
		run(s, sql)
		testkit.WantEqual(t, sql, fmt.Sprint(s.Turn.TakeRestores()), want)
		testkit.WantEqual(t, "owed afterwards", s.Turn.OwesRestores(), false)
	}
}

func TestTheClientIsToldOnlyOfParametersThatDiffer(t *testing.T) {
	s := login("")
	s.Turn.ParameterChanged("DateStyle", true)
	s.Turn.ParameterChanged("standard_conforming_strings", true)
	onServer := list("DateStyle=ISO standard_conforming_strings=off application_name=other")
	want := wire.Append(nil, &pgproto3.ParameterStatus{Name: "standard_conforming_strings", Value: "off"})
	testkit.WantEqual(t, "messages", string(s.AppendParameters(nil, onServer)), string(want))
	testkit.WantEqual(t, "messages the second time", string(s.AppendParameters(nil, onServer)), "")
	testkit.WantEqual(t, "backslashes are escapes", s.Dialect.BackslashEscapes, true)
	testkit.WantEqual(t, "settings to read back", fmt.Sprint(s.ReadBack().settings), "[datestyle standard_conforming_strings]")
}

func TestStatementsFollowTheServersAnswers(t *testing.T) {
	// "+a" parses a, "-a" closes it, "ok" confirms, "fail" fails a Parse, "skip"
	// fails something else. The unnamed statement is "u", and exists at first.
	for script, want := range map[string]string{
		"+a ok":                  "u a",
		"+a fail":                "u",
		"+a +b ok fail":          "u a",
		"+a ok -a +b skip":       "u a",
		"+a -a +a ok ok fail":    "u",
		"+u fail":                "",
		"+u skip":                "u",
		"-u +a ok ok rewind":     "u",
		"+u fail rewind":         "u",
		"+a ok end -a ok rewind": "u a",
	} {
		var s Statements
		s.Define("", new(Statement))
		for step := range strings.FieldsSeq(script) {
			switch name := strings.TrimPrefix(step[1:], "u"); {
			case step[0] == '+':
				s.Change(name, new(Statement))
			case step[0] == '-':
				s.Change(name, nil)
			case step == "ok":
				s.Confirm(strings.HasSuffix(script, "rewind"))
			case step == "rewind":
				s.Rewind()
			case step == "end":
				s.EndRequest()
			default:
				s.Fail(step == "fail")
			}
		}
		names := slices.DeleteFunc([]string{"u", "a", "b"}, func(name string) bool { return s.Lookup([]byte(strings.TrimPrefix(name, "u"))) == nil })
		testkit.WantEqual(t, script, strings.Join(names, " "), want)
	}
}

func TestWhichClientsShareAStatement(t *testing.T) {
	key := func(startup, sql, earlier string) StatementKey {
		s := login(startup)
		run(s, earlier)
		return s.KeyOf(s.NewStatement("a", []byte(sql), nil, parse(sql)))
	}
	plain := key("", "SELECT 1", "")
	for name, c := range map[string]struct {
		key    StatementKey
		shares bool
	}{
		"other work_mem":           {key("work_mem=1", "SELECT 1", ""), true},
		"other text":               {key("", "SELECT 2", ""), false},
		"other DateStyle":          {key("datestyle=German", "SELECT 1", ""), false},
		"other search_path":        {key("search_path=a", "SELECT 1", ""), false},
		"TimeZone set in the turn": {key("", "SELECT 1", "SET LOCAL TimeZone = 'UTC'"), false},
	} {
		testkit.WantEqual(t, name, c.key == plain, c.shares)
	}
}

func TestAStatementIsParsedAgainUnderItsFirstSettings(t *testing.T) {
	s := login("datestyle=German")
	st := s.NewStatement("a", []byte("SELECT date '1.2.2000'"), nil, parse("SELECT 1"))
	testkit.WantEqual(t, "unchanged", fmt.Sprint(s.AroundParse(st)), "[] []")
	s.Settings = NoSettings
	testkit.WantEqual(t, "changed", fmt.Sprint(s.AroundParse(st)), `[SET LOCAL "datestyle" TO E'German'] [SET LOCAL datestyle TO DEFAULT]`)
}

func TestTransactionOnAReplica(t *testing.T) {
	for _, c := range []struct {
		sql     string
		journal string // if it is movable
	}{
		{"BEGIN; SHOW work_mem", "BEGIN"},
		{"BEGIN; SET LOCAL a.b = 1; SELECT 1; SELECT 2; SAVEPOINT s", "BEGIN;SET LOCAL a.b = 1;SAVEPOINT s"},
		{"BEGIN; SELECT set_config('a.b', '1', true)", "BEGIN;SELECT set_config('a.b', '1', true)"},
		{"BEGIN; SELECT 1; COMMIT; BEGIN READ ONLY", "BEGIN READ ONLY"},
		{"BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN ISOLATION LEVEL REPEATABLE READ"},
		{"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1", ""},
		{"BEGIN; SELECT set_config('a.b', a, true) FROM t", ""},
		{"BEGIN; DECLARE c CURSOR FOR SELECT 1", ""},
		{"BEGIN; SET a.b = 1", ""},
		{"BEGIN; COMMIT AND CHAIN", ""},
		{"BEGIN; SET LOCAL a.b = '" + strings.Repeat("x", maxJournal) + "'", ""},
	} {
		s := login("")
		s.Status = wire.InTransaction
		for sql := range strings.SplitSeq(c.sql, "; ") {
			if st := &parse(sql).Statements[0]; s.Transaction.Follow(st, &st.Effects, s.Defaults()) {
				s.Transaction.Record(sql, nil, wire.NoValues)
			}
		}
		var journal []string
		for m := range wire.Messages(s.Transaction.Journal) {
			if m.Kind == wire.Parse && s.Movable(false) {
				journal = append(journal, string(m.SQL()))
			}
		}
		testkit.WantEqual(t, fmt.Sprintf("%.60s", c.sql), strings.Join(journal, ";"), c.journal)
	}
}

func TestChannelsFollowTransactions(t *testing.T) {
	for sql, want := range map[string]string{
		"LISTEN a; LISTEN b":                                                     "a b",
		"LISTEN a; ROLLBACK":                                                     "",
		"LISTEN a; COMMIT; UNLISTEN a; ROLLBACK":                                 "a",
		"LISTEN a; LISTEN b; UNLISTEN a":                                         "b",
		"LISTEN a; UNLISTEN *; LISTEN b":                                         "b",
		"LISTEN a; COMMIT; DISCARD ALL":                                          "",
		"SAVEPOINT s; LISTEN a; ROLLBACK TO s; LISTEN b":                         "b",
		"LISTEN a; SAVEPOINT s; LISTEN b; ROLLBACK TO s":                         "a",
		"LISTEN a; SAVEPOINT s; SAVEPOINT s; LISTEN b; RELEASE s":                "a b",
		"LISTEN a; SAVEPOINT s; LISTEN b; SAVEPOINT s; RELEASE s; ROLLBACK TO s": "a",
	} {
		s := login("")
		run(s, sql)
		for _, channel := range []string{"a", "b"} {
			if s.Channels.Has(channel) {
				s.Channels.Queue(fanout.New(&pgproto3.NotificationResponse{Channel: channel}, nil, memory.Divide(1<<30, 0).Notifications), 0)
			}
		}
		s.Channels.EndTransaction(true)
		s.Channels.DropUnwanted()
		var delivered []string
		for m := range wire.Messages(s.EndTurn(nil)) {
			delivered = append(delivered, string(m.Body()[4:5]))
		}
		testkit.WantEqual(t, sql, strings.Join(delivered, " "), want)
		testkit.WantEqual(t, sql+": keeps state", s.Channels != nil, want != "")
	}
}

func TestLeftoversAreRemovedEvenBetweenEqualSettings(t *testing.T) {
	own := NoSettings.With("work_mem", "8MB")
	for left, want := range map[Leftovers]string{
		0:            "",
		LeftPlans:    "DISCARD PLANS",
		LeftRole:     "RESET SESSION AUTHORIZATION;RESET ROLE",
		LeftSettings: `RESET ALL;SET "work_mem" TO ` + wire.Literal("8MB"),
		LeftAnything: "CLOSE ALL;UNLISTEN *;DEALLOCATE ALL;DISCARD TEMP;DISCARD SEQUENCES;DISCARD PLANS;RESET SESSION AUTHORIZATION;RESET ROLE;RESET ALL;" +
			`SELECT pg_catalog.pg_advisory_unlock_all();SET "work_mem" TO ` + wire.Literal("8MB"),
	} {
		testkit.WantEqual(t, fmt.Sprint("leftovers ", left), strings.Join(ReplayStatements(own, own, left), ";"), want)
	}
}

func TestACheckTurnsItsAnswerIntoEffects(t *testing.T) {
	for _, c := range []struct {
		rows     string
		effects  classify.Effect
		settings bool
	}{
		{"=6e6f6e65 n1 pknown", 0, false},
		{"=626f62 n1", 0, true},
		{"=6e6f6e65 sapp.tenant", 0, true},
		{"=6e6f6e65 #0 #2", classify.CreatesTemp | classify.TakesLock, false},
		{"=6e6f6e65 phidden", classify.Opaque, false},
	} {
		s := New(&Profile{Settings: NoSettings}, nil)
		s.Checked(s.Check([]string{"app.tenant"}, true), bytes.Fields([]byte(c.rows)), func(name string) bool { return name == "known" })
		testkit.WantEqual(t, "effects of "+c.rows, s.Turn.Effects, c.effects)
		testkit.WantEqual(t, "settings changed by "+c.rows, s.Turn.ChangedSettings(), c.settings)
	}
}

func TestAFullCheckFollowsOneThatFindsAnythingUnusual(t *testing.T) {
	s := New(&Profile{Settings: NoSettings, Defaults: Defaults{Isolation: classify.ReadCommitted, SearchPath: "public"}}, nil)
	for summary, suffices := range map[string]bool{
		"0|none|read committed|off|on|0||public":     true,
		"16400|none|read committed|off|on|0||public": false,
		"0|bob|read committed|off|on|0||public":      false,
		"0|none|serializable|off|on|0||public":       false,
		"0|none|read committed|off|off|0||public":    false,
		"0|none|read committed|off|on|0||public|x":   false,
	} {
		rows := [][]byte{[]byte("d" + strings.ReplaceAll(summary, "|", "\n"))}
		testkit.WantEqual(t, summary, s.Suffices(s.Check(nil, false), rows), suffices)
	}
}
