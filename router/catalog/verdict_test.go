package catalog

import (
	"context"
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

create function pure(n int) returns int stable language plpgsql as $$ begin return n + abs(1); end $$;
create function marked_volatile() returns int language sql as 'select 1';
create function random(text) returns int stable language sql as 'select 1';
create function timeofday(int) returns int language sql as 'select 1';
create function enter(t text) returns text language plpgsql as $$ begin return set_config('app.tenant', t, false); end $$;
create function claim(a int, b int) returns bool immutable language sql as 'select pg_try_advisory_lock(a, b)';
create function ping(n int) returns int stable language plpgsql as $$ begin return pong(n); end $$;
create function pong(n int) returns int stable language plpgsql as $$ begin perform enter(''); return ping(n); end $$;
create function peek() returns bigint stable language sql as 'select count(*) from plain, unlogged';
create function atomic() returns text stable begin atomic select set_config('app.atomic', '', false); end;
create function run(q text) returns void language plpgsql as $$ begin execute q; end $$;
create function compiled(int) returns int immutable language internal as 'int4abs';
create function defaulted(n bigint default nextval('seq')) returns int stable language sql as 'select 1';
create operator === (leftarg = int, rightarg = int, function = claim);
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

func TestVerdicts(t *testing.T) {
	schema(t, objects)
	t.Cleanup(func() {
		testkit.Must(t, cluster.Nodes[0].Exec(context.Background(), sandbox.Database,
			"drop foreign data wrapper w cascade; drop table public.pg_rewrite_twin"))
	})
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
		`table missing`:            "unknown_name",
		"table \xff":               "unknown_name",
		`select missing()`:         "unknown_name?",
		"select \xff()":            "unknown_name opaque",
		`select pure(1)`:           "read",
		`select marked_volatile()`: "volatile_function",
		`select timeofday()`:       "volatile_function",
		`select pg_table_size(1)`:  "node_local",
		`select lo_creat(1)`:       "volatile_function",
		`select enter('x')`:        "volatile_function [app.tenant]",
		`select claim(1, 2)`:       "volatile_function lock",
		`select ping(1)`:           "volatile_function [app.tenant]",
		`select peek()`:            "primary_relation",
		`select atomic()`:          "read [app.atomic]",
		`select run('x')`:          "volatile_function opaque",
		`select compiled(1)`:       "session_state opaque",
		`select defaulted()`:       "write advances",
		`select 1 === 2`:           "volatile_function lock",
		`select claim_all(1)`:      "volatile_function lock",

		`do $$ begin perform enter('x'), nothing(1) from nowhere; end $$`: "utility [app.tenant]",
		`select set_config('a.b', enter('x'), false)`:                     "volatile_function [a.b app.tenant]",

		`table harmless`:      "read",
		`table over_view`:     "primary_relation",
		`table counting`:      "write advances",
		`table locking`:       "write",
		`table entering`:      "read [app.é]",
		`table entering_any`:  "session_state opaque",
		`table standby`:       "node_local",
		`table activity`:      "node_local",
		`table stored`:        "read",
		`table tenants`:       "read",
		`delete from tenants`: "write lock",
		`table guarded`:       "primary_relation",

		`insert into plain values (1)`:          "write",
		`insert into missing values (1)`:        "write advances",
		`insert into serials (v) values (1)`:    "write advances",
		`update serials set v = 1`:              "write",
		`update serials set id = default`:       "write advances",
		`copy identities from stdin`:            "write advances",
		`insert into domains default values`:    "write advances",
		`insert into over_serials values (1)`:   "write advances",
		`delete from over_serials`:              "write",
		`update checked set id = 1`:             "write lock",
		`delete from owners`:                    "write advances [app.audited]",
		`delete from bystanders`:                "write",
		`select * from owners, pets, serials s`: "read",
		`update ruled set id = 1`:               "write advances",
	} {
		expect(t, c, sql, want)
	}
}

func TestEventTriggersFollowDDL(t *testing.T) {
	schema(t, `create function note() returns event_trigger language plpgsql as $$ begin set app.migrated = 1; end $$;
		create event trigger note on ddl_command_end when tag in ('CREATE TABLE') execute function note()`)
	c, _ := start(t, Options{})
	expect(t, c, "create table t ()", "write ddl [app.migrated]")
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
	exec(t, "create database latin encoding LATIN1 locale 'C' template template0")
	c, _ := start(t, Options{Connect: connector(0, "latin")})
	learn(c, usual, statement("table 日本"), statement("table pg_class"))
	expect(t, c, "table pg_class", "read")
	expect(t, c, "table 日本", "unknown_name")

	c.Disconnect()
	exec(t, "drop database latin") // which waits for connections to go
}
