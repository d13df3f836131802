package catalog

import (
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestSchemasOfAScope(t *testing.T) {
	for path, want := range map[string]string{
		``:                      "pg_catalog",
		`"$user", Public`:       "pg_catalog|me|public",
		`"A, ""b""",É , $user`:  `pg_catalog|A, "b"|É|me`,
		strings.Repeat("a", 70): "pg_catalog|" + strings.Repeat("a", 63),
	} {
		testkit.WantEqual(t, path, strings.Join(Scope{path, "me"}.schemas(), "|"), want)
	}
}

// twins has the same names in two schemas. Those in s are harmless.
func twins(t *testing.T, sql string) {
	t.Helper()
	schema(t, `create table t (); create function f() returns text stable language sql as $$ select '' $$;
		create function calls() returns text stable language plpgsql as $$ begin return f(); end $$;
		create schema other; create unlogged table other.t ();
		create function other.f() returns text stable language sql as $$ select set_config('a.b', '', false) $$;`+sql)
	t.Cleanup(func() { cleanUp(t, "drop schema other cascade") })
}

func TestNamesAreLookedForInTheScope(t *testing.T) {
	twins(t, "")
	c, _ := start(t, Options{})
	const sql = "select s.calls() from t"
	expect(t, c, sql, "read")
	expect(t, c, "select other.f() from other.t", "primary_relation [a.b]")
	for _, scope := range []Scope{{"other", "app"}, {usual.SearchPath, "other"}, AnySchema} {
		expectIn(t, c, scope, sql, "primary_relation [a.b]")
		expectIn(t, c, scope, "select s.f() from s.t", "read")
	}
	expectIn(t, c, Scope{"public", "app"}, sql, "unknown_name unproved")
}

func TestFunctionsWithAScopeOfTheirOwn(t *testing.T) {
	twins(t, `create function with_path() returns text stable set search_path = other language sql as 'select s.calls()';
		create function as_owner() returns text stable security definer language sql as 'select calls()';
		alter function as_owner owner to other;
		create function moves() returns text stable language sql as $$ select set_config('search_path', 'other', true) $$;
		create function moves_and_calls() returns text stable language sql as 'select moves() || calls()'`)
	c, _ := start(t, Options{})
	expect(t, c, "select with_path()", "read [a.b]")
	expect(t, c, "select as_owner()", "read [a.b]")
	expect(t, c, "select moves_and_calls()", "read [a.b]")

	// The statement changes what the names in other code mean.
	expect(t, c, "select moves(), calls()", "read unproved")
	expect(t, c, "select set_config('search_path', 'other', true), calls()", "read unproved")
	expect(t, c, "select set_config($1, $2, true), calls()", "read unproved")
	expect(t, c, "do $$ begin set local search_path = other; perform f(); end $$", "utility unproved")
	expect(t, c, "select set_config('search_path', $1, true), set_config($2, $3, true), f.oid from pg_class f", "read")
	expect(t, c, "select set_config('c.d', $1, $2), calls()", "read")
}

func TestFunctionCalledAsAColumn(t *testing.T) {
	schema(t, `create table t (id int);
		create function entered(t) returns text stable language sql as $$ select set_config('a.b', '', false) $$;
		create function indirect(r t) returns text stable language plpgsql as $$ begin return (r).entered; end $$`)
	c, _ := start(t, Options{})
	expect(t, c, "select t.entered from t", "read [a.b]")
	expect(t, c, "select t.indirect from t", "read [a.b]")
	expect(t, c, "select t.id from t", "read")
}
