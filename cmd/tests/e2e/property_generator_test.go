package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
	"pgregory.net/rapid"
)

// A plot is what a few clients do, one after the other.
type plot struct {
	options [plotClients]string // of the startup packet
	scenes  []plotScene
}

const plotClients = 3

// A plotScene is one client's messages up to a ReadyForQuery, which may leave a
// transaction open.
type plotScene struct {
	client    int
	reconnect bool
	recovers  bool // it first rolls back a failed transaction, in which little can happen
	steps     []plotStep
}

// A plotStep is messages that are valid wherever they stand.
type plotStep struct {
	msgs messages
	wait bool // for the answer, if it is sure to come, before more is sent
}

const plotSchema = `
	CREATE TABLE own0 (n int PRIMARY KEY); CREATE TABLE own1 (n int PRIMARY KEY);
	CREATE TABLE own2 (n int PRIMARY KEY);
	CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
	CREATE TABLE fixed AS SELECT generate_series(1, 3) n;
	CREATE SCHEMA one; CREATE TABLE one.which AS SELECT 1 n;
	CREATE SCHEMA two; CREATE TABLE two.which AS SELECT 2 n;
	CREATE FUNCTION enter(text) RETURNS text LANGUAGE sql AS $$SELECT set_config('app.tenant', $1, false)$$`

// plotPid tells which server a client is on. Its value is not compared.
const plotPid = "SELECT 'pid', " + realPID

// plotSettings shows an unset custom setting as an empty one, since a server cannot forget it.
const plotSettings = "SELECT current_setting('work_mem'), current_setting('DateStyle'), current_setting('TimeZone'), " +
	"current_setting('application_name'), current_setting('search_path'), coalesce(current_setting('app.tenant', true), ''), " +
	"current_setting('default_transaction_read_only'), current_setting('transaction_isolation'), current_user"

var plotOptions = []string{
	"", "-c work_mem=5MB", "-c DateStyle=ISO,DMY -c app.tenant=start", "-c search_path=one,public -c application_name=start",
	"-c TimeZone=Asia/Tokyo -c work_mem=6MB", "-c default_transaction_read_only=on",
}

// plotTopics is the SQL to choose from. A plot keeps to a few topics, so that
// its statements meet. {own} is the client's table, {name} a statement's name
// and {n} a small number. Only client 0 runs what begins with "!", which may pin.
var plotTopics = [][]string{
	{"SELECT n FROM fixed ORDER BY n", "SELECT {n}", "SELECT 'x', {n}", "SELECT $1::int + {n}", plotPid, ""},
	{"SELECT 1/(n-2) FROM fixed", "SELECT 1/0", "SELECT * FROM missing", "SELEC", "INSERT INTO late VALUES (1), (1)"},
	{"BEGIN", "COMMIT", "ROLLBACK", "BEGIN READ ONLY", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN"},
	{"BEGIN READ ONLY", "COMMIT", "START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", "SET TRANSACTION READ ONLY",
		"SET TRANSACTION READ WRITE", "BEGIN ISOLATION LEVEL SERIALIZABLE", "SHOW transaction_isolation", "ROLLBACK"},
	{"BEGIN", "SAVEPOINT p", "ROLLBACK TO p", "RELEASE p", "COMMIT", "SELECT 1/0"},
	{"SET work_mem = '1{n}MB'", "RESET work_mem", "SET LOCAL work_mem = '2{n}MB'", "RESET ALL", "SHOW work_mem", "DISCARD ALL",
		"SET LOCAL work_mem TO DEFAULT", "SELECT set_config('work_mem', '3{n}MB', false)", "SET work_mem = 'bad'"},
	{"SET app.tenant = '{n}'", "SELECT set_config('app.tenant', 'c{n}', false)", "SELECT set_config('app.tenant', 'l{n}', true)",
		"RESET app.tenant", "SELECT enter('f{n}')", "SELECT set_config('app.tenant', $1, false)", "RESET ALL", plotSettings},
	{"SET DateStyle = 'SQL, DMY'", "SELECT '01/02/2020'::date", "RESET DateStyle", "SET LOCAL DateStyle = 'German'", "SET TIME ZONE 'Europe/Rome'",
		"SET application_name = 'a{n}'", "RESET ALL", "RESET application_name", "SET TIME ZONE DEFAULT", "DISCARD ALL"},
	{"SET search_path = one, public", "SELECT n FROM which", "SET search_path = two, public", "RESET search_path", "SET LOCAL search_path = two, public"},
	{"SET default_transaction_read_only = on", "RESET default_transaction_read_only", "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE",
		"SET default_transaction_isolation = 'repeatable read'", "SET default_transaction_isolation = serializable", "SET ROLE app", "RESET ROLE", "RESET ALL"},
	{"PREPARE {name} AS SELECT {n}", "EXECUTE {name}", "DEALLOCATE {name}", "PREPARE {name} AS SELECT n, 'p' FROM fixed ORDER BY n", "EXECUTE {name}(1)",
		"PREPARE {name}(int) AS INSERT INTO {own} VALUES ($1)", "DEALLOCATE ALL", "DISCARD ALL"},
	{"INSERT INTO {own} VALUES ({n})", "SELECT n FROM {own} ORDER BY n", "DELETE FROM {own}", "INSERT INTO {own} VALUES (7), (8) RETURNING n",
		"SELECT n FROM {own} ORDER BY n FOR UPDATE", "COPY (SELECT n FROM {own} ORDER BY n) TO STDOUT", "COPY (SELECT 1/(n-2) FROM fixed) TO STDOUT"},
	{"!CREATE TEMP TABLE scrap AS SELECT {n} n", "SELECT n FROM scrap", "DROP TABLE scrap", "DISCARD TEMP", "!CREATE TEMP TABLE scrap (n int) ON COMMIT DROP",
		"DISCARD ALL"},
	{"!DECLARE c CURSOR WITH HOLD FOR SELECT n FROM fixed ORDER BY n", "FETCH 1 FROM c", "CLOSE c", "DECLARE c CURSOR FOR SELECT n FROM fixed ORDER BY n", "CLOSE ALL"},
	{"!SELECT pg_advisory_lock_shared({n})", "SELECT pg_advisory_unlock_shared({n})", "SELECT pg_advisory_unlock_all()", "SELECT pg_advisory_xact_lock_shared({n})"},
	{"CREATE TABLE public.{own}_new AS SELECT 1 n", "SELECT * FROM {own}_new", "ALTER TABLE {own}_new ADD m{n} int", "DROP TABLE {own}_new",
		"PREPARE {name} AS SELECT * FROM {own}_new", "EXECUTE {name}"},
	{"DO $$BEGIN PERFORM set_config('app.tenant', 'd{n}', false);END$$", "DO $$BEGIN RAISE NOTICE 'n{n}';END$$", "DO $$BEGIN SET work_mem = '4{n}MB';END$$", plotSettings},
	{"LISTEN news{n}", "UNLISTEN news{n}", "UNLISTEN *"},
}

// A plotter draws the scenes of one plot.
type plotter struct {
	t      *rapid.T
	topics [][]string
	client int
}

func plotPick[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "choice") }

var plots = rapid.Custom(func(t *rapid.T) (p plot) {
	g := plotter{t: t, topics: [][]string{{plotSettings, "SELECT n FROM fixed ORDER BY n", plotPid}}}
	for range 4 {
		// rapid favours small numbers; the product spreads them over all topics.
		g.topics = append(g.topics, plotTopics[rapid.Uint64().Draw(t, "topic")*0x9e3779b97f4a7c15>>32%uint64(len(plotTopics))])
	}
	g.topics = append(g.topics, plotTopics[2], plotTopics[0])
	for i := range p.options {
		p.options[i] = plotPick(t, plotOptions...)
	}
	for range 60 {
		g.client = plotPick(t, g.client, 0, 1, 2)
		scene := plotScene{client: g.client, reconnect: rapid.IntRange(0, 60).Draw(t, "reconnect") == 23}
		scene.recovers = rapid.Bool().Draw(t, "recovers")
		if rapid.IntRange(0, 7).Draw(t, "locates") == 2 {
			scene.steps = []plotStep{{messages{query(plotPid)}, true}}
		}
		for range plotPick(t, 1, 2, 1, 3, 4, 6) {
			scene.steps = append(scene.steps, plotStep{g.step(), rapid.Bool().Draw(t, "wait")})
		}
		p.scenes = append(p.scenes, scene)
	}
	return p
})

func (g *plotter) sql() string {
	sql, pins := strings.CutPrefix(plotPick(g.t, plotPick(g.t, g.topics...)...), "!")
	if pins && g.client != 0 {
		return plotSettings
	}
	if g.client != 0 {
		sql = strings.Replace(sql, "EXECUTE {name}", "EXECUTE b", 1) // see step
	}
	return strings.NewReplacer("{own}", fmt.Sprint("own", g.client), "{name}", plotPick(g.t, "a", "b"), "{n}", plotPick(g.t, "1", "2", "3")).Replace(sql)
}

func (g *plotter) step() messages {
	name, portal := plotPick(g.t, "", "a", "b"), plotPick(g.t, "", "", "c")
	sql := g.sql()
	if strings.HasPrefix(sql, "FETCH") {
		return messages{query(sql)} // prepared again, it would describe the cursor as it is then
	}
	plain := strings.HasPrefix(sql, "SELECT") && !strings.Contains(sql, "set_config") || strings.HasPrefix(sql, "INSERT")
	if g.client != 0 && name == "b" && !plain {
		name = "a" // EXECUTE of such a statement pins
	}
	binding := &pgproto3.Bind{PreparedStatement: name, DestinationPortal: portal}
	run := &pgproto3.Execute{Portal: portal, MaxRows: plotPick[uint32](g.t, 0, 0, 1, 2)}
	if strings.Contains(sql, "$1") {
		binding.Parameters = [][]byte{[]byte(plotPick(g.t, "4", "x"))}
	}
	if name == "b" {
		binding.ResultFormatCodes = plotPick(g.t, nil, []int16{1})
	}
	describePortal := &pgproto3.Describe{ObjectType: 'P', Name: portal}
	copySQL := fmt.Sprintf("COPY own%d FROM STDIN", g.client)
	data := messages{copyData(plotPick(g.t, "4\n", "5\n6\n", "x\n")), plotPick[message](g.t, copyDone, copyDone, &pgproto3.CopyFail{Message: "no"})}
	return plotPick(g.t,
		messages{query(sql)},
		messages{closeStmt(name), parse(name, sql), binding, run},
		messages{query(sql)},
		messages{binding, run},
		messages{syncMsg},
		messages{parse(name, sql)},
		messages{query(sql + "; " + g.sql())},
		messages{parse(name, sql), binding, describePortal, run, syncMsg},
		messages{flushMsg},
		messages{query(sql + "; " + g.sql() + "; " + g.sql())},
		messages{binding},
		messages{run},
		messages{describe(name)},
		messages{describePortal},
		messages{closeStmt(name)},
		messages{&pgproto3.Close{ObjectType: 'P', Name: portal}},
		slices.Concat(messages{query(copySQL)}, data),
		// No other step names this statement, so no other can start a COPY that gets no data.
		slices.Concat(messages{closeStmt("copy"), parse("copy", copySQL), &pgproto3.Bind{PreparedStatement: "copy", DestinationPortal: "copy"},
			&pgproto3.Execute{Portal: "copy"}}, data),
		extended(sql),
	)
}

// simpler returns the plots that lack one thing of the i-th scene.
func (p plot) simpler(i int) (all []plot) {
	with := func(scenes ...plotScene) {
		all = append(all, plot{p.options, slices.Concat(p.scenes[:i], scenes, p.scenes[i+1:])})
	}
	with()
	scene := p.scenes[i]
	for j, step := range scene.steps {
		replace := func(steps ...plotStep) {
			with(plotScene{scene.client, scene.reconnect, scene.recovers, slices.Concat(scene.steps[:j], steps, scene.steps[j+1:])})
		}
		replace()
		if q, ok := step.msgs[0].(*pgproto3.Query); ok && strings.Contains(q.String, "; ") {
			parts := strings.Split(q.String, "; ")
			for k := range parts {
				replace(plotStep{messages{query(strings.Join(slices.Concat(parts[:k], parts[k+1:]), "; "))}, step.wait})
			}
		}
	}
	return all
}

// plotLine shows a client's message.
func plotLine(m message) string {
	switch m := m.(type) {
	case *pgproto3.Query:
		return fmt.Sprintf("Query %q", m.String)
	case *pgproto3.Parse:
		return fmt.Sprintf("Parse %q %q", m.Name, m.Query)
	case *pgproto3.Bind:
		return fmt.Sprintf("Bind %q to portal %q %q", m.PreparedStatement, m.DestinationPortal, m.Parameters)
	case *pgproto3.Describe:
		return fmt.Sprintf("Describe %c %q", m.ObjectType, m.Name)
	case *pgproto3.Close:
		return fmt.Sprintf("Close %c %q", m.ObjectType, m.Name)
	case *pgproto3.Execute:
		return fmt.Sprintf("Execute %q %d", m.Portal, m.MaxRows)
	case *pgproto3.CopyData:
		return fmt.Sprintf("CopyData %q", m.Data)
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", m), "*pgproto3.")
}
