package plan

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

var classifier = classify.New(1 << 20)

// A fakeCatalog knows that the table "unlogged" is only on the primary, and does
// not know the table "new". The real Catalog in it only keeps the version.
type fakeCatalog struct {
	*catalog.Catalog
	judged int
}

func newCatalog() *fakeCatalog {
	return &fakeCatalog{Catalog: catalog.New(catalog.Options{Refresh: 1 << 62})}
}

func (c *fakeCatalog) Judge(_ catalog.Scope, st *classify.Statement) (catalog.Verdict, bool) {
	c.judged++
	switch v := (catalog.Verdict{Reason: st.Reason, Effects: st.Effects}); {
	case classify.Has(st.Names.Reads, "new"):
		return catalog.Verdict{Reason: classify.UnknownName}, false
	case classify.Has(st.Names.Reads, "unlogged"):
		return catalog.Verdict{Reason: classify.PrimaryRelation}, true
	default:
		return v, true
	}
}

type messages = []pgproto3.Message

func query(sql string) messages { return messages{&pgproto3.Query{String: sql}} }

func extended(sql string, values ...string) messages {
	bind := &pgproto3.Bind{}
	for _, value := range values {
		bind.Parameters = append(bind.Parameters, []byte(value))
	}
	return messages{&pgproto3.Parse{Query: sql}, bind, &pgproto3.Execute{}, &pgproto3.Sync{}}
}

func call(name string) messages {
	return messages{&pgproto3.Bind{PreparedStatement: name}, &pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{}, &pgproto3.Sync{}}
}

type testRequest struct {
	Client
	Messages []Message
}

func (r testRequest) plan(cat Catalog) (Plan, []catalog.Question) {
	return Make(r.Messages, r.Client, cat)
}

// request returns a request of a client that has prepared "read" and "write".
func request(list messages) testRequest {
	s := session.New(&session.Profile{Settings: session.NoSettings, Defaults: session.Defaults{Isolation: classify.ReadCommitted}}, nil)
	for name, sql := range map[string]string{"read": "SELECT 1", "write": "DELETE FROM t"} {
		s.Statements.Define(name, s.NewStatement(name, []byte(sql), nil, classifier.Classify([]byte(sql), classify.Dialect{})))
	}
	r := testRequest{Client: Client{Session: &s, Rules: &conf.Database{ReplicaTransactions: conf.TransactionsReadOnly}}}
	for _, m := range list {
		for m := range wire.Messages(wire.Append(nil, m)) {
			j := new(Judgement)
			if m.HasSQL() {
				*j = Parsed(classifier.Classify(m.SQL(), classify.Dialect{}), m.SQL(), classify.Dialect{})
			}
			r.Messages = append(r.Messages, Message{Message: m, Judgement: j})
		}
	}
	return r
}

// describe gives the reason and the flags that are set.
func describe(p Plan) string {
	words := []string{p.Reason.String()}
	for _, flag := range []struct {
		set  bool
		word string
	}{
		{p.Repeatable, "repeatable"}, {p.PreparesOnly, "prepares"}, {p.NeedsFresh, "fresh"}, {p.Ends, "ends"}, {p.Commits, "commits"},
		{p.EndsFirst, "first"}, {p.Continues, "continues"}, {p.ReadsSequence, "currval"}, {p.Single.PlainRead, "plain"},
	} {
		if flag.set {
			words = append(words, flag.word)
		}
	}
	return strings.Join(words, " ")
}

func TestMake(t *testing.T) {
	policy := func(p conf.ReplicaTransactions) func(*testRequest) {
		return func(r *testRequest) { r.Rules.ReplicaTransactions = p }
	}
	setting := func(name, value string) func(*testRequest) {
		return func(r *testRequest) {
			r.Session.Settings = session.StartupSettings(pipeline.Settings{{Name: name, Value: value}})
		}
	}
	inReadOnly := func(r *testRequest) {
		r.Session.Status, r.Session.Transaction.Mode = wire.InTransaction, session.Mode{Open: true, ReadOnly: true, Isolation: classify.ReadCommitted}
	}
	const cursor = "BEGIN READ ONLY; DECLARE c CURSOR FOR SELECT 1"
	for i, c := range []struct {
		messages messages
		change   func(*testRequest)
		want     string
	}{
		{query("SELECT a FROM t"), nil, "read repeatable fresh plain"},
		{extended("SELECT a FROM t"), nil, "read repeatable fresh plain"},
		{call("read"), nil, "read repeatable fresh plain"},
		{call("write"), nil, "write fresh"},
		{call("absent"), nil, "read repeatable"},
		{query("SELECT 1; SELECT 2"), nil, "read repeatable fresh"},
		{query("SELECT 1; DELETE FROM t"), nil, "write fresh"},
		{query("TABLE unlogged"), nil, "primary_relation fresh"},
		{query("SELECT lastval()"), nil, "session_state fresh currval"},
		{query("SHOW work_mem"), nil, "read repeatable"},
		{query("EXECUTE read"), nil, "read repeatable fresh"},
		{query("EXECUTE write"), nil, "write fresh"},
		{messages{&pgproto3.FunctionCall{}}, nil, "utility"},
		{query("SELECT 1"), func(r *testRequest) { r.Messages[0].TooLarge, r.Messages[0].Judgement.Query = true, nil }, "utility"},

		// Hints and settings.
		{query("/* pgtandem: primary */ SELECT 1"), nil, "hint fresh"},
		{query("/* pgtandem: replica */ SELECT 1"), nil, "read repeatable plain"},
		{query("SELECT 1"), setting(session.RouteSetting, "primary"), "configured repeatable fresh plain"},
		{query("SELECT 1"), setting("default_transaction_isolation", "serializable"), "transaction repeatable fresh plain"},
		{query("SET work_mem = 1"), nil, "read repeatable"},
		{query("SET a.b = '" + strings.Repeat("x", 9000) + "'"), nil, "session_state"},
		{query("SELECT set_config('a.b', n, false) FROM t"), nil, "session_state fresh"},
		{extended("SELECT set_config($1, 'x', $2)", "app.a", "f"), nil, "read repeatable fresh"},
		{extended("SELECT set_config($1, 'x', $2)", "app.a", "t"), nil, "read repeatable fresh"},
		{extended("SELECT set_config($1, 'x', true)", "PGTANDEM.route"), nil, "session_state fresh"},

		// The shape of the request.
		{extended("SELECT 1")[:3], nil, "incomplete_request fresh"},
		{append(extended("SELECT 1")[:3], query("SELECT 2")...), nil, "incomplete_request fresh"},
		{messages{&pgproto3.Parse{Name: "a", Query: "SELECT 1"}, &pgproto3.Sync{}}, nil, "read repeatable prepares fresh"},
		{messages{&pgproto3.Describe{ObjectType: 'S', Name: "write"}, &pgproto3.Sync{}}, nil, "write prepares fresh"},
		{append(messages{&pgproto3.Parse{Name: strings.Repeat("n", 63) + "a", Query: "SELECT set_config($1, '', false)"}}, call(strings.Repeat("n", 63)+"b")...), nil, "session_state fresh"},

		// Transactions.
		{query("BEGIN"), nil, "transaction repeatable"},
		{query("BEGIN; SELECT 1"), nil, "transaction fresh"},
		{query("BEGIN READ ONLY; SELECT 1"), nil, "read repeatable fresh"},
		{query("BEGIN READ ONLY; SELECT 1"), policy(conf.TransactionsNone), "transaction fresh"},
		{query("BEGIN READ ONLY, ISOLATION LEVEL SERIALIZABLE; SELECT 1"), nil, "transaction fresh"},
		{query("BEGIN; SELECT 1"), policy(conf.TransactionsUntilWrite), "read repeatable fresh"},
		{query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"), policy(conf.TransactionsUntilWrite), "transaction fresh"},
		{query(cursor), nil, "read repeatable fresh"},
		{query(cursor), func(r *testRequest) { r.Outpaced = true }, "transaction fresh"},
		{query("SELECT 1"), inReadOnly, "read repeatable fresh"},
		{query("SET TRANSACTION READ WRITE"), inReadOnly, "transaction"},
		{query("SELECT set_config('app.a', a, true) FROM t"), inReadOnly, "session_state fresh"},
		{query("COMMIT"), inReadOnly, "read repeatable ends commits first"},
		{query("ROLLBACK; SELECT 1"), inReadOnly, "transaction fresh ends first continues"},
		{query("COMMIT AND CHAIN"), inReadOnly, "session_state ends commits"},
	} {
		r := request(c.messages)
		if c.change != nil {
			c.change(&r)
		}
		p, unknown := r.plan(newCatalog())
		testkit.WantEqual(t, fmt.Sprintf("case %d, %q", i, r.Messages[0].Data), describe(p), c.want)
		testkit.WantEqual(t, "unknown statements", len(unknown), 0)
	}
}

func TestSingle(t *testing.T) {
	parse, bind, execute, sync := &pgproto3.Parse{Query: "BEGIN"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{}
	for i, c := range []struct {
		messages messages
		want     string // its messages; "+" for parameters
	}{
		{query("BEGIN"), "Q"},
		{messages{parse, bind, execute, sync}, "PB"},
		{messages{parse, bind, execute, &pgproto3.Flush{}, sync}, "PB"},
		{messages{parse, &pgproto3.Bind{ResultFormatCodes: []int16{1}}, execute, sync}, "PB"},
		{messages{parse, &pgproto3.Bind{ResultFormatCodes: []int16{1, 1}}, execute, sync}, "PB+"},
		{messages{&pgproto3.Parse{Query: "BEGIN", ParameterOIDs: []uint32{23}}, bind, execute, sync}, "PB+"},
		{extended("SELECT $1", "1"), "PB+"},
		{call("read"), "BD"},

		{query(""), ""},
		{query("SELECT FROM FROM"), ""},
		{call("absent"), ""},
		{messages{parse, bind, execute}, ""},
		{messages{parse, bind, execute, execute, sync}, ""},
		{messages{parse, &pgproto3.Bind{DestinationPortal: "p"}, &pgproto3.Execute{Portal: "p"}, sync}, ""},
		{messages{parse, bind, &pgproto3.Describe{ObjectType: 'S'}, execute, sync}, ""},
		{append(messages{parse}, call("read")...), ""},
		{append(messages{&pgproto3.Parse{Name: "a", Query: "BEGIN"}}, call("a")...), ""},
	} {
		p, _ := request(c.messages).plan(newCatalog())
		got := ""
		if s := p.Single; s.Query != nil {
			mark := func(set bool, letter string) string { return map[bool]string{true: letter}[set] }
			got = cmp.Or(mark(s.Parses, "P")+mark(s.Binds, "B")+mark(s.Describes, "D")+mark(!s.NoParameters, "+"), "Q")
		}
		testkit.WantEqual(t, fmt.Sprint("case ", i), got, c.want)
	}
}

func TestAJudgementLastsUntilSomethingItRestsOnChanges(t *testing.T) {
	r, cat := request(extended("TABLE new")), newCatalog()
	for range 2 {
		_, unknown := r.plan(cat)
		testkit.WantEqual(t, "unknown statements", len(unknown), 1)
	}
	j, prepared := r.Messages[1].Judgement, &r.Session.Statements
	testkit.WantEqual(t, "judged again for the Bind", j.Update(j.Query, catalog.AnySchema, prepared, cat), false)
	testkit.WantEqual(t, "verdicts", cat.judged, 1)

	cat.Invalidate()
	testkit.WantEqual(t, "judged again after DDL", j.Update(j.Query, catalog.AnySchema, prepared, cat), true)
	j.Update(prepared.Named("write").Query, catalog.AnySchema, prepared, cat)
	testkit.WantEqual(t, "the reason for another statement", j.Verdict(0, nil).Reason, classify.Write)

	execute := classifier.Classify([]byte("EXECUTE read"), classify.Dialect{})
	j.Update(execute, catalog.AnySchema, prepared, cat)
	prepared.Define("read", prepared.Named("write"))
	j.Update(execute, catalog.AnySchema, prepared, cat)
	testkit.WantEqual(t, "the reason for a name with a new meaning", j.Verdict(0, nil).Reason, classify.Write)
}

func TestExecuteFollowsAPrepareInTheSameString(t *testing.T) {
	r := request(query("DEALLOCATE read; PREPARE read AS SELECT pg_advisory_lock(1); EXECUTE read"))
	r.plan(newCatalog())
	testkit.WantEqual(t, "effects", r.Messages[0].Judgement.Verdict(2, nil).Effects.Flags, classify.TakesLock)
}
