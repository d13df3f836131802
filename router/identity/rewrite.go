package identity

import (
	"fmt"
	"regexp"
	"strings"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// What follows is put in place of the sites. {self} and the like are the parts of an Answer, as
// jsonb. {1} and {2} are the arguments of a call, which stay where they are.
//
// Each result keeps its type and the name of its column. A cast takes that name from what it casts,
// a subquery from its column, and a CASE from its ELSE. A cast can also stand in a FROM.
const (
	ownID = `CAST(CASE WHEN {self} ->> 0 IS NOT NULL THEN ({self} ->> 0)::int4 ELSE pg_catalog.pg_backend_pid() END AS int4)`

	lastValue = `CAST(CASE WHEN {sequences} ->> 'last' IS NOT NULL THEN ({sequences} ->> 'last')::int8 ELSE pg_catalog.lastval() END AS int8)`
	// {copy} repeats the argument.
	currentValue = `CAST(CASE WHEN {sequences} ->> ({1})::regclass::oid::text IS NOT NULL
		AND (({copy})::regclass = ANY (pg_catalog.string_to_array({sequences} ->> 'drawn', ',')::regclass[])) IS NOT TRUE
		THEN ({sequences} ->> ({copy})::regclass::oid::text)::int8 ELSE pg_catalog.currval({copy}) END AS int8)`

	channels = `pg_catalog.unnest(ARRAY(SELECT c FROM (
		SELECT pg_catalog.convert_from(pg_catalog.decode(c, 'hex'), pg_catalog.pg_client_encoding()) COLLATE "default", n
		FROM pg_catalog.jsonb_array_elements_text({channels}) WITH ORDINALITY t (c, n)
		UNION ALL SELECT pg_catalog.pg_listening_channels(), NULL) t (c, n) GROUP BY c ORDER BY pg_catalog.min(n)))`

	// Overriding a view's row by the names of its columns suits every version.
	processView = `(SELECT r.* FROM pg_catalog.{name} v, pg_catalog.jsonb_populate_record(v,
		pg_catalog.jsonb_strip_nulls(pg_catalog.jsonb_build_object('pid', (SELECT {ids}) -> v.pid::text))) r)`

	activityView = `(SELECT r.* FROM pg_catalog.pg_stat_activity a
		FULL JOIN (SELECT c, (c ->> 'backend')::int4, (c ->> 'role')::oid FROM pg_catalog.jsonb_array_elements({clients}) c) t (c, backend, role)
		ON t.backend = a.pid,
		pg_catalog.jsonb_populate_record(a,
			pg_catalog.jsonb_strip_nulls(pg_catalog.jsonb_build_object('leader_pid', (SELECT {ids}) -> (pg_catalog.to_jsonb(a) ->> 'leader_pid'), 'pid', c -> 'pid'))
			|| CASE WHEN a.pid IS NULL THEN pg_catalog.jsonb_build_object(
				'datid', (SELECT oid FROM pg_catalog.pg_database WHERE datname = c ->> 'datname'), 'datname', c -> 'datname',
				'usesysid', role, 'usename', pg_catalog.pg_get_userbyid(role), 'application_name', c -> 'application_name') ELSE '{}' END
			|| CASE WHEN c IS NULL THEN '{}'
				WHEN c -> 'details' IS NULL OR NOT (pg_catalog.pg_has_role(role, 'USAGE') OR pg_catalog.pg_has_role('pg_read_all_stats', 'USAGE'))
				THEN '{"query": "<insufficient privilege>"}'
				WHEN a.pid IS NULL THEN (c -> 'details') || (c -> 'state') ELSE c -> 'details' END) r
		WHERE c IS NOT NULL OR (SELECT {hidden}) -> pg_catalog.concat('pid ', a.pid) IS NULL AND (SELECT {hidden}) -> pg_catalog.concat('name ', a.application_name) IS NULL)`

	// These are the values of calls that take a process id, which is t.pid. A further argument is t.more.
	backendOf = `COALESCE(((SELECT {backends}) ->> %[1]s::text)::int4, %[1]s)`
	blockers  = `CASE WHEN t.pid IS NOT NULL THEN
		ARRAY(SELECT COALESCE(((SELECT {ids}) ->> b::text)::int4, b) FROM pg_catalog.unnest(pg_catalog.{name}(%s)) b) END`
	isBlocked = `pg_catalog.{name}(%s, ARRAY(SELECT %s FROM pg_catalog.unnest(t.more) b))`

	// A signal for another client is sent to its id, which no process has. The server warns about
	// that id, and Reported reads the warning. Plain SQL cannot raise an error, so a signal that is
	// not allowed casts a marked text to int4, and Denial translates the resulting error.
	signal = `CASE WHEN t.pid = ({self} ->> 1)::int4 THEN pg_catalog.{name}(pg_catalog.pg_backend_pid(){more})
		ELSE (SELECT CASE WHEN c IS NULL THEN pg_catalog.{name}(t.pid{more})
			WHEN (c ->> 'super')::bool AND pg_catalog.current_setting('is_superuser') <> 'on'
			THEN pg_catalog.concat('` + deniedMark + `{name} super ', t.pid)::int4 = 0
			WHEN NOT ((c ->> 'allowed')::bool AND (pg_catalog.pg_has_role((c ->> 'role')::oid, 'USAGE') OR pg_catalog.pg_has_role('pg_signal_backend', 'USAGE')))
			THEN pg_catalog.concat('` + deniedMark + `{name} member ', t.pid)::int4 = 0
			ELSE pg_catalog.concat(pg_catalog.set_config('client_min_messages', 'warning', true), pg_catalog.{name}({sign}t.pid),
				pg_catalog.set_config('client_min_messages', level, true)) <> '' END
			FROM (SELECT (SELECT {targets}) -> t.pid::text, pg_catalog.current_setting('client_min_messages') OFFSET 0) s (c, level)) END`
)

// template returns what stands for a site.
func template(s *classify.Site) string {
	switch s.Form {
	case classify.QualifierSite:
		return "{name}"
	case classify.TableSite:
		return "SELECT * FROM " + view(s) + " {name}"
	case classify.ViewSite:
		return view(s) + alias(s)
	case classify.CallSite:
	}
	switch s.Name {
	case "pg_backend_pid":
		return ownID
	case "lastval":
		return lastValue
	case "currval":
		return currentValue
	case "pg_listening_channels":
		return channels + alias(s)
	case "pg_cancel_backend":
		return withProcess(s, strings.NewReplacer("{sign}", "", "{more}", "").Replace(signal), "bool", "")
	case "pg_terminate_backend":
		more := strings.Repeat(", t.more", len(s.Arguments)-1)
		return withProcess(s, strings.NewReplacer("{sign}", "-", "{more}", more).Replace(signal), "bool", "pg_catalog.int8up({2})")
	case "pg_isolation_test_session_is_blocked":
		return withProcess(s, fmt.Sprintf(isBlocked, fmt.Sprintf(backendOf, "t.pid"), fmt.Sprintf(backendOf, "b")), "bool", "({2})::int4[]")
	}
	return withProcess(s, fmt.Sprintf(blockers, fmt.Sprintf(backendOf, "t.pid")), "int4[]", "")
}

func view(s *classify.Site) string {
	if s.Asks == classify.AsksActivity {
		return activityView
	}
	return processView
}

func alias(s *classify.Site) string {
	if s.Bare {
		return " AS {name}"
	}
	return ""
}

// withProcess evaluates the arguments once, and gives them the types that the call would.
func withProcess(s *classify.Site, value, result, more string) string {
	arguments := "pg_catalog.int4up({1}) AS pid"
	if len(s.Arguments) > 1 {
		arguments += ", " + more + " AS more"
	}
	query := "SELECT " + value + " AS {name} FROM (SELECT " + arguments + " OFFSET 0) t"
	if s.Expands {
		return "pg_catalog.unnest(ARRAY(" + query + "))" + alias(s)
	}
	return "CAST((" + query + ") AS " + result + ")"
}

var (
	placeholder = regexp.MustCompile(`\{[a-z]+\}`)
	argument    = regexp.MustCompile(`\{[12]\}`)
)

// Edits returns the edits for the statement at span in sql, whose facts are st. It replaces only the
// sites that ask for one of wanted. If a is nil, the new SQL reads the settings that Answer.SetSQL makes.
func Edits(sql []byte, span classify.Span, d classify.Dialect, st *classify.Statement, wanted classify.Asks, a *Answer) (edits []Edit) {
	sql = sql[span.Start:span.End]
	for _, s := range classify.Sites(sql, d, st) {
		if s.Asks&wanted == 0 {
			continue
		}
		fill := func(name string) string {
			switch name = name[1 : len(name)-1]; {
			case name == "name":
				return wire.Identifier(s.Name)
			case name == "copy":
				return string(sql[s.Arguments[0].Start:s.Arguments[0].End])
			case a == nil:
				return "pg_catalog.current_setting('" + settingPrefix + name + "')::pg_catalog.jsonb"
			}
			return wire.Literal(a.part(name)) + "::pg_catalog.jsonb"
		}
		start := s.Start
		for i, piece := range argument.Split(strings.Join(strings.Fields(template(&s)), " "), -1) {
			end, next := s.End, s.End
			if i < len(s.Arguments) {
				end, next = s.Arguments[i].Start, s.Arguments[i].End
			}
			// The spaces keep it apart from the tokens beside it.
			edits = append(edits, Edit{classify.Span{Start: span.Start + start, End: span.Start + end}, " " + placeholder.ReplaceAllStringFunc(piece, fill) + " "})
			start = next
		}
	}
	return edits
}

// ForPreparing returns the text to prepare in place of sql, or nil if sql needs no change.
func ForPreparing(sql []byte, d classify.Dialect, st *classify.Statement) *Text {
	if st == nil || st.Asks == 0 {
		return nil
	}
	return Apply(sql, d, Edits(sql, classify.Span{End: len(sql)}, d, st, st.Asks, nil))
}
