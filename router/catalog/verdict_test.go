package catalog

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const objects = `
create table plain (id int);
create table "a""\b,{}" ();
create unlogged table unlogged ();
create sequence seq;
create table parent (); create unlogged table child () inherits (parent);
create foreign data wrapper w; create server far foreign data wrapper w;
create table sharded (id int) partition by list (id);
create foreign table shard partition of sharded default server far;
create table pg_rewrite_twin (); create unlogged table public.pg_rewrite_twin ();
create type mood as enum ('ok');
create type span as range (subtype = float8);

create function pure(n int) returns int stable language plpgsql as $$ begin return n + abs(1); end $$;
create function marked_volatile() returns int language sql as 'select 1';
create function random(text) returns int stable language sql as 'select 1';
create function timeofday(int) returns int language sql as 'select 1';
create function enter(t text) returns text language plpgsql as $$ begin return set_config('app.tenant', t, false); end $$;
create function claim(a int, b int) returns bool immutable language sql as 'select pg_try_advisory_lock(a, b)';
create function ping(n int) returns int stable language plpgsql as $$ begin return pong(n); end $$;
create function pong(n int) returns int stable language plpgsql as $$ begin perform enter(''); return ping(n); end $$;
create function peek() returns bigint stable language sql as 'select count(*) from plain, unlogged';
create function run(q text) returns void language plpgsql as $$ begin execute q; end $$;
create function fills() returns void language plpgsql as $$ begin insert into scratch values (1); end $$;
create function calls_temp() returns int stable language plpgsql as $$ begin return pg_temp.f(); end $$;
create function compiled(int) returns int immutable language internal as 'int4abs';
create function defaulted(n bigint default nextval('seq')) returns int stable language sql as 'select 1';
create function unlisted(int) returns int immutable language internal as 'int4abs';
create function step(a bool, b int) returns bool stable language sql as 'select claim(b, b)';
create aggregate claim_all(int) (sfunc = step, stype = bool);

create view harmless as select pure(id), now(), random(), current_setting('app.x', true) from plain where id > 1;
create view over_unlogged as table unlogged;
create view over_view as table over_unlogged;
create view counting as select nextval('seq');
create view locking as select * from plain for update;
create view entering as select set_config('app.é', '', false);
create view entering_any as select set_config(id::text, '', false) from plain;
create view standby as select current_setting('in_hot_standby');
create view activity as select pid from pg_stat_activity;
create materialized view stored as select marked_volatile();

create table tenants (id int); alter table tenants enable row level security;
create policy own on tenants using (id = current_setting('app.tenant')::int) with check (claim(id, 1));
create table edited (id int); alter table edited enable row level security;
create policy own on edited for update using (enter('') = '');
create table guarded (id int); alter table guarded enable row level security;
create policy own on guarded using (peek() > 0);

create table serials (id serial, v int);
create table identities (id int generated always as identity);
create domain numbered as bigint default nextval('seq'); create table domains (id numbered);
create view over_serials as table serials;
create table checked (id int check (claim(id, 1)));
create function audit() returns trigger language plpgsql as $$
	begin insert into serials (v) values (1); set app.audited = 1; return new; end $$;
create table owners (id int primary key);
create table bystanders (id int primary key);
create table pets (owner int references owners on delete cascade, friend int references bystanders) partition by list (owner);
create table other_pets partition of pets default;
create trigger audit after delete on other_pets for each row execute function audit();
create table ruled (id int);
create rule also as on update to ruled do also insert into identities default values;
`

func TestBodyInTheStandardSyntax(t *testing.T) {
	testkit.SkipBefore(t, cluster.Version, 14, "BEGIN ATOMIC")
	schema(t, "create function atomic() returns text stable begin atomic select set_config('app.atomic', '', false); end")
	c, _ := start(t, Options{})
	expect(t, c, "select atomic()", "read [app.atomic]")
}

func TestVerdicts(t *testing.T) {
	schema(t, objects)
	t.Cleanup(func() { cleanUp(t, "drop foreign data wrapper w cascade; drop table public.pg_rewrite_twin") })
	c, _ := start(t, Options{SessionFunctions: []string{"s.compiled"}})
	for sql, want := range map[string]string{
		`select id + 1, count(*), now(), version(), concat(inet_server_port()), random(), pg_sleep(0) from plain`:         "read",
		`select pg_get_expr(1), pg_partition_tree(1), format_type(1) from pg_class, information_schema.columns, pg_roles`: "read",
		`select extract(year from now()), trim(a), a like 'b' escape 'c', now() at time zone 'UTC', mood('ok')`:           "read",
		`table "a""\b,{}"`:         "read",
		`table unlogged`:           "primary_relation",
		`table seq`:                "primary_relation",
		`table parent`:             "primary_relation",
		`table sharded`:            "primary_relation",
		`table pg_rewrite_twin`:    "primary_relation",
		`table missing`:            "unknown_name unproved",
		"table \xff":               "unknown_name unproved",
		`select missing()`:         "unknown_name unproved",
		"select \xff()":            "unknown_name unproved",
		`select pure(1)`:           "read",
		`select marked_volatile()`: "volatile_function",
		`select timeofday()`:       "volatile_function",
		`select pg_table_size(1)`:  "node_local unflushed",
		`select lo_creat(1)`:       "volatile_function unflushed",
		`select unlisted(1)`:       "read unproved",
		`select span(1, 2)`:        "read",
		`select enter('x')`:        "volatile_function [app.tenant]",
		`select claim(1, 2)`:       "volatile_function lock freezes",
		`select ping(1)`:           "volatile_function [app.tenant]",
		`select peek()`:            "primary_relation",
		`select run('x')`:          "volatile_function unproved",
		`select compiled(1)`:       "session_state opaque",
		`select fills()`:           "volatile_function unproved",
		`select calls_temp()`:      "session_state unproved",
		`select defaulted()`:       "write advances",
		`select claim_all(1)`:      "volatile_function lock freezes",

		`do $$ begin perform enter('x'), nothing(1) from nowhere; end $$`: "utility [app.tenant]",
		`select set_config('a.b', enter('x'), false)`:                     "volatile_function [a.b app.tenant]",

		`table harmless`:          "read",
		`table over_view`:         "primary_relation",
		`table counting`:          "write advances",
		`table locking`:           "write",
		`table entering`:          "read [app.é]",
		`table entering_any`:      "session_state unknown-local unproved",
		`table standby`:           "node_local",
		`table activity`:          "node_local",
		`table stored`:            "read",
		`table tenants`:           "read",
		`delete from tenants`:     "write lock freezes",
		`table edited for update`: "write [app.tenant]",
		`table guarded`:           "primary_relation",

		`insert into plain values (1)`:          "write",
		`insert into missing values (1)`:        "write unproved",
		`insert into serials (v) values (1)`:    "write advances",
		`update serials set v = 1`:              "write",
		`update serials set id = default`:       "write advances",
		`copy identities from stdin`:            "write advances",
		`insert into domains default values`:    "write advances",
		`insert into over_serials values (1)`:   "write advances",
		`delete from over_serials`:              "write",
		`update checked set id = 1`:             "write lock freezes",
		`delete from owners`:                    "write advances [app.audited]",
		`delete from bystanders`:                "write",
		`select * from owners, pets, serials s`: "read",
		`update ruled set id = 1`:               "write advances",
	} {
		expect(t, c, sql, want)
	}
}

func TestNominal(t *testing.T) {
	schema(t, `create table t (); create function reads() returns bigint language sql as 'select count(*) from t';
		create function writes() returns void language sql as 'delete from t'`)
	c, _ := start(t, Options{})
	for sql, want := range map[string]bool{"select reads()": true, "select writes()": false, "select reads(), pg_is_in_recovery()": false} {
		v, _ := judge(c, usual, sql)
		testkit.WantEqual(t, sql+" is nominal", v.Nominal, want)
		testkit.WantEqual(t, sql+" reaches a user's code", v.UserCode, true)
	}
}

func TestEventTriggersWidenDDL(t *testing.T) {
	c, _ := start(t, Options{})
	const ddl = "create table t ()"
	judge(c, usual, ddl)
	testkit.WantEqual(t, "the reach", c.Changes(statement(ddl)), reachOf("t"))

	schema(t, `create function note() returns event_trigger language plpgsql as $$ begin set app.migrated = 1; end $$;
		create event trigger note on ddl_command_end when tag in ('CREATE TABLE') execute function note()`)
	expect(t, c, ddl, "write ddl unproved?")
	testkit.WantEqual(t, "the reach", c.Changes(statement(ddl)), Everything)
	testkit.WantEqual(t, "the trigger's setting is listed", slices.Contains(c.Settings(nil, false), "app.migrated"), true)
}

func TestUntracedCode(t *testing.T) {
	const functions = `create table t (id int);
		create function pure(int) returns bool immutable language sql as 'select true';
		create function sets(int) returns bool immutable language sql as $$ select set_config('a.b', '', false) = '' $$;
		create function locks(int) returns bool language sql as 'select pg_try_advisory_lock(1)';
		create function runs(int) returns bool language plpgsql as $$ begin execute q; end $$;
		create function tells(int) returns bool language sql as $$ delete from t; select pg_notify('', '') is null $$;
		create type e as enum ();
		create function to_e(int) returns e language sql as 'select null::e where sets(1)';`
	for ddl, want := range map[string]string{
		"": "read",
		"create domain d as int check (pure(value)); create index on t (pure(id))":     "read",
		"create operator !! (rightarg = int, function = pure)":                         "read",
		"create table u (id int check (sets(id)), b bool default sets(1))":             "read",
		"create table u (id int, b bool generated always as (sets(id)) stored)":        "read",
		"create type span as range (subtype = float8)":                                 "read",
		"create domain d as int check (sets(value))":                                   "read unproved freezes",
		"create domain d as text check (set_config('a.b', value, false) = '')":         "read unproved",
		"create cast (int as e) with function to_e":                                    "read unproved freezes",
		"create operator !! (rightarg = int, function = runs)":                         "read unproved",
		"create operator !! (rightarg = int, function = tells)":                        "utility unproved",
		"create operator !! (rightarg = int, function = locks)":                        "session_state unproved",
		"create operator !! (rightarg = int8, function = pg_try_advisory_lock)":        "session_state unproved",
		"create index on t (sets(id))":                                                 "read unproved freezes",
		"create index on t (id) where sets(id)":                                        "read unproved freezes",
		"create table u (id int, exclude (id with =) where (sets(id)))":                "read unproved freezes",
		"create table u (id int) partition by list (sets(id))":                         "read unproved freezes",
		"create statistics st on (sets(id)) from t":                                    "read unproved freezes",
		createExtensions("postgres_fdw", "file_fdw", "bloom", "unaccent", "dict_int"):  "read",
		createExtensions("citext", "hstore", "pg_trgm", "ltree", "cube", "btree_gist"): "read",
	} {
		t.Run(ddl, func(t *testing.T) {
			skipWithoutSyntaxOf14(t, ddl)
			schema(t, functions+ddl)
			c, _ := start(t, Options{})
			expect(t, c, "select 1", want)
		})
	}
}

func TestExtensions(t *testing.T) {
	schema(t, createExtensions("pg_trgm", "tablefunc")+"create view strict_matches as select set_limit(0.9)")
	c, _ := start(t, Options{})
	expect(t, c, "select similarity('a', 'b')", "read")
	expect(t, c, "table strict_matches", "volatile_function unflushed [pg_trgm.similarity_threshold]")
	expect(t, c, "select crosstab('select 1')", "read unproved")
}

func TestImmutableFunctionsThatAreNot(t *testing.T) {
	schema(t, `create table t (id int);
		create function tenant() returns text stable language sql as $$ select current_setting('app.tenant') $$;
		create function wrapper() returns text immutable language sql as 'select tenant()';
		create function first_id() returns int immutable language sql as 'select min(id) from t';
		create function honest(n int) returns int immutable language sql as 'select n + 1';
		create function run(q text) returns void language plpgsql as $$ begin execute q; end $$;
		create table tenants (name text); alter table tenants enable row level security;
		create policy own on tenants using (name = wrapper())`)
	c, _ := start(t, Options{})
	for sql, want := range map[string]string{
		"select tenant(), honest(1)": "read",
		"select wrapper()":           "read freezes",
		"select first_id()":          "read freezes",
		"table tenants":              "read freezes",
	} {
		expect(t, c, sql, want)
	}
}

func TestCodeThatHasNotBeenReadMayCallAnyImmutableFunction(t *testing.T) {
	for body, want := range map[string]string{
		"language sql as 'select lower(''A'')'": "volatile_function unproved",
		"language sql as 'select tenant()'":     "volatile_function unproved freezes",
		"return tenant()":                       "volatile_function unproved freezes",
		"return current_setting('app.tenant')":  "volatile_function unproved freezes",
	} {
		t.Run(body, func(t *testing.T) {
			skipWithoutSyntaxOf14(t, body)
			schema(t, `create function tenant() returns text stable language sql as $$ select current_setting('app.tenant') $$;
				create function run(q text) returns void language plpgsql as $$ begin execute q; end $$;
				create function wrapper() returns text immutable `+body)
			c, _ := start(t, Options{})
			expect(t, c, "select run('')", want)
		})
	}
}

func TestAnOperatorMayFreezeValuesInAnyStatement(t *testing.T) {
	schema(t, `create function is_mine(text) returns bool immutable language sql as $$ select $1 = current_setting('app.tenant') $$;
		create operator <?> (rightarg = text, function = is_mine)`)
	c, _ := start(t, Options{})
	expect(t, c, "select <?> 'a'", "read freezes")
}

func TestCreateTableIsProvedUnlessItCanRunCode(t *testing.T) {
	for setup, want := range map[string]string{
		"select": "write ddl",
		"create function f() returns int immutable language sql as 'select 1'": "write ddl unproved",
		`create function f() returns event_trigger language plpgsql as 'begin end';
			create event trigger e on ddl_command_end execute function f()`: "write ddl unproved",
	} {
		t.Run(want, func(t *testing.T) {
			schema(t, setup)
			c, _ := start(t, Options{})
			expect(t, c, "create table t ()", want+"?") // DDL always asks
		})
	}
}

func TestHarmlessFunctions(t *testing.T) {
	schema(t, `create sequence seq;
		create function run(q text) returns int stable language plpgsql as $$ begin execute q; end $$;
		create function report() returns int stable language sql as $$ select run(set_config('a.b', '', false)) $$;
		create function numbers() returns bigint language sql as $$ select run('') + nextval('seq') $$;
		create function compiled(int) returns int immutable language internal as 'int4abs';
		create operator !! (rightarg = int, function = compiled)`)
	c, _ := start(t, Options{HarmlessFunctions: []string{"s.Report", "numbers", "compiled"}})
	expect(t, c, "select compiled(1)", "read")
	expect(t, c, "select report()", "unknown_name")
	expect(t, c, "select numbers()", "write advances")
	expect(t, c, "select report(), run('')", "unknown_name unproved")
}

func TestSettings(t *testing.T) {
	schema(t, `create function f() returns void language plpgsql as $$ begin
			execute 'set app.in_code = 1; set work_mem = 64; set log_statement = ddl'; update t set id = 1; end $$;
		create view v as select current_setting('app.in_view')`)
	c, _ := start(t, Options{})
	judge(c, usual, "select current_setting('app.from_client')")
	settings := func(superuser bool) string {
		names := c.Settings([]string{"app.word", "app.in_code", "timezone", "column", "port", "a.'"}, superuser)
		slices.Sort(names)
		return strings.Join(names, " ")
	}
	testkit.WantEqual(t, "a user's", settings(false), "app.from_client app.in_code app.in_view app.word timezone work_mem")
	testkit.WantEqual(t, "a superuser's", settings(true), "app.from_client app.in_code app.in_view app.word log_statement timezone work_mem")
}

func TestMigrationLocksBlockNoLookUp(t *testing.T) {
	schema(t, "create table t (id serial check (id > 0)); create view v as table t")
	conn, err := pgconn.Connect(t.Context(), cluster.Nodes[0].DSN(sandbox.Superuser, sandbox.Database))
	testkit.Must(t, err)
	defer conn.Close(t.Context())
	testkit.Must(t, conn.Exec(t.Context(), "begin; lock s.v, s.t").Close())
	c, _ := start(t, Options{})
	expect(t, c, "insert into v default values", "write advances")
}

func TestNameOutsideTheEncodingFailsNoOther(t *testing.T) {
	exec(t, "create database latin encoding LATIN1 lc_collate 'C' lc_ctype 'C' template template0")
	c, _ := start(t, Options{Connect: connector(0, "latin")})
	learn(c, usual, statement("table 日本"), statement("table pg_class"))
	expect(t, c, "table pg_class", "read")
	expect(t, c, "table 日本", "unknown_name unproved")

	c.Disconnect()
	exec(t, "drop database latin") // which waits for connections to go
}
