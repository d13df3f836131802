package classify

import (
	"fmt"
	"strings"
	"testing"
)

var (
	kindNames = strings.Fields(`Other Begin Commit Rollback Savepoint Release RollbackTo SetTransaction Set Reset ResetAll
		Show DiscardAll DiscardSequences Load Prepare Execute Deallocate DeallocateAll Listen Unlisten UnlistenAll Declare Fetch CopyIn DropDatabase CopyDatabase`)
	effectNames = strings.Fields(`temp hold lock listens releases opaque advances currval ddl unknown-local cursor chains
		unproved freezes unflushed logins`)
)

// describe writes the facts that are not zero. Names are left out unless asked for.
func describe(s *Statement, names bool) string {
	parts := []string{s.Reason.String()}
	if s.Kind != Other {
		parts = append(parts, strings.TrimSuffix(kindNames[s.Kind]+":"+s.Name, ":"))
	}
	for bit, name := range effectNames {
		if s.Effects.Flags&(1<<bit) != 0 {
			parts = append(parts, name)
		}
	}
	if s.Isolation != DefaultIsolation {
		parts = append(parts, []string{"", "committed", "repeatable", "serializable"}[s.Isolation])
	}
	if s.Access != DefaultAccess {
		parts = append(parts, []string{"", "ro", "rw"}[s.Access])
	}
	list := func(label string, items []string) {
		if len(items) > 0 {
			parts = append(parts, label+"="+strings.Join(items, ","))
		}
	}
	list("set", s.Effects.Settings)
	list("local", s.Effects.Locals)
	for _, call := range s.SetConfigs {
		parts = append(parts, fmt.Sprint(call))
	}
	if names {
		list("r", spell(s.Names.Reads))
		list("w", spell(s.Names.Writes))
		list("i", spell(s.Names.Inserts))
		list("f", spell(s.Names.Functions))
		list("fields", spell(s.Names.Fields))
		list("changes", s.Changes)
	}
	if s.Prepared != nil {
		parts = append(parts, "("+describe(s.Prepared, names)+")")
	}
	return strings.Join(parts, " ")
}

func spell(names []Name) (texts []string) {
	for _, n := range names {
		texts = append(texts, strings.TrimPrefix(n.Schema+"."+n.Name, "."))
	}
	return texts
}

func describeAll(q *Query, names bool) string {
	var all []string
	for i := range q.Statements {
		all = append(all, describe(&q.Statements[i], names))
	}
	return strings.Join(all, "; ")
}

type example struct{ sql, want string }

var nameExamples = []example{
	{`SELECT a FROM s.T JOIN "U" USING (id) WHERE upper(b) = 'x'`, "read r=U,s.t f=upper"},
	{`select 1 from t where a between 1 and 2 and b != all (select c from u)`, "read r=t,u"},
	{`with t as (select * from t), u as (select * from t, v) select * from u`, "read r=t,v"},
	{`with a as (select * from b), b as (select 1) select * from a, s.a`, "read r=s.a,b"},
	{`with recursive a as (select * from b), b as (select * from a) table a`, "read"},
	{`select * from (with t as (select 1) table t) x, t`, "read r=t"},
	{`(with t as (select 1) table t) union table t`, "read r=t"},
	{`with t as (select 1) delete from t`, "write w=t"},
	{`with w as (insert into t values (1) returning id) select count(*) from w`, "write w=t i=t f=count"},
	{`update t set a = 1 from u`, "write r=u w=t"},
	{`update t set a = default`, "write w=t i=t"},
	{`merge into t using u on true when matched then delete`, "write r=u w=t i=t"},
	{`select * from (select id from t x FOR /* ! */ NO KEY UPDATE OF x SKIP LOCKED) s`, "write r=t"},
	{`truncate a, b`, "write w=a,b"},
	{`copy t from stdin`, "write CopyIn w=t i=t"},
	{`copy t from '/f'`, "write w=t i=t"},
	{`copy t to stdout`, "read r=t"},
	{`copy t to '/f'`, "utility r=t"},
	{`copy (select f() from t) to stdout`, "read r=t f=f"},
	{`explain analyze select * from t`, "read r=t"},
	{`call p(f(1))`, "utility f=f,p"},
	{`create trigger x before insert on t execute function f()`, "write ddl unproved"},
	{`alter table t rename to u; alter table t rename a to b`, "write ddl unproved; write ddl unproved"},
	{`alter function s.f rename to g`, "write ddl unproved"},
	{`create view v as table t; create view v as select from t, u`,
		"write ddl unproved r=t changes=t,v; write ddl unproved r=t,u changes=t,u,v"},
	{`create table p partition of t default; alter table t attach partition p default`,
		"write ddl changes=p,t; write ddl unproved changes=p,t"},
	{`create function f() returns void language sql as 'delete from t'`, "write ddl unproved"},
	{`prepare p as insert into t values (nextval('s'))`, "session_state Prepare:p (write advances w=t i=t f=nextval)"},
	{`explain execute P(f())`, "read Execute:p f=f"},
	{`select * from pg_temp.t`, "primary_relation r=pg_temp.t"},
	{`select * from U&"d\0061t\+000061", U&"!0062" UESCAPE '!', "a""b", Żółw`, `read r=a"b,b,data,Żółw`},
	{`table ` + strings.Repeat("a", 70), "read r=" + strings.Repeat("a", 63)},
	{`table "` + strings.Repeat("é", 40) + `"`, "read r=" + strings.Repeat("é", 31)},
	{`merge into t using u on f(1) when not matched by source then delete`, "unparsed unproved r=u w=t i=t f=f"},
	{`do $$ begin insert into t select f(x) from u, v; end $$`, "utility r=u,v w=t i=t f=f"},
	{`do $$ begin update only (s.t) set (a, b) = (default, 1); end $$`, "utility w=s.t i=s.t f=set fields=t"},
	{`do $$ begin open c for update t set a = 1 returning a; end $$`, "utility cursor w=t"},
	{`do $$ begin for r in table t for update loop null; end loop; end $$`, "utility r=t"},
	{`do $$ begin perform is(1, 2), (x).a.b; end $$`, "utility f=is fields=a,b"},
	{`select t.a, (t).b, c, (1).pg_advisory_lock from t`, "session_state lock r=t f=pg_advisory_lock fields=a,b"},

	{`drop table a, s.b; drop table a cascade; drop function f`,
		"write releases ddl unproved changes=a,b; write releases ddl unproved; write releases ddl unproved"},
	{`create index on t (a); create index on t (f(a))`, "write ddl unproved changes=t; write ddl unproved f=f"},
	{`create table t (a int references u)`, "write ddl changes=t,u"},
}

var factExamples = []example{
	{``, ""},
	{`/* ping */ ; ; -- x`, ""},
	{`select $$; begin; $$, $x$ $$; set a = 1 $x$, 'it''s; begin', 1 as "; begin"`, "read"},
	{`select E'\'', '\', 1 as a$b$; insert into t values ($q$'$q$)`, "read; write"},
	{"select E'a' -- c\n '\\''; commit", "read; read Commit"},
	{`/* select /* nested */ select */ delete from t`, "write"},
	{`select 1 +-- ; ` + "\n" + `2; select 1 */*;*/ 2`, "read; read"},
	{`insert into t values (1); selec 2`, "write; unparsed unproved"},
	{`select 'unterminated; commit`, "unparsed unproved"},
	{`create rule r as on insert to t do (delete from a; delete from b); end`, "write ddl unproved; read Commit"},
	{`create function f() returns int begin atomic select case when true then 1 end; select 2; end; end`, "write ddl unproved; read Commit"},
	{`select begin atomic; end`, "read; read Commit"},

	{`begin; start transaction isolation level repeatable read, read only`, "read Begin; read Begin repeatable ro"},
	{`begin read write isolation level serializable deferrable`, "read Begin serializable rw"},
	{`commit and chain; abort`, "read Commit chains; read Rollback"},
	{`savepoint A; release "B"; rollback to c`, "read Savepoint:a; read Release:B; read RollbackTo:c"},
	{`prepare transaction 'x'; commit prepared 'x'`, "write Commit; write"},
	{`set transaction isolation level read uncommitted`, "read SetTransaction committed"},
	{`set transaction_isolation = 'SERIALIZABLE'`, "read SetTransaction serializable"},
	{`set transaction_read_only = 0; set local "Transaction_Read_Only" to 'on'`, "read SetTransaction rw; read SetTransaction ro"},
	{`reset transaction_read_only`, "session_state SetTransaction"},
	{`set transaction snapshot '1-1'`, "session_state SetTransaction"},

	{`SET App.Tenant = '17'`, "read Set:app.tenant set=app.tenant"},
	{`set local work_mem = 1`, "read Set:work_mem local=work_mem"},
	{`set role x; reset role`, "read Set:role set=role; read Reset:role set=role"},
	{`set session authorization default`, "read Reset:session_authorization set=role,session_authorization"},
	{`set time zone interval '1' hour; set time zone local`, "read Set:timezone set=timezone; read Reset:timezone set=timezone"},
	{`set names 'LATIN1'; set schema 'x'`, "read Set:client_encoding set=client_encoding; read Set:search_path set=search_path"},
	{`set local a.b to default; reset all`, "read Reset:a.b local=a.b; read ResetAll"},
	{`set session characteristics as transaction read only`, "read Set:default_transaction_read_only set=default_transaction_read_only"},
	{`set constraints all deferred`, "read Set"},
	{`set seed = 0.5; select setseed(0); load 'x'`, "session_state Set:seed opaque; session_state opaque; session_state Load:x"},
	{`select pg_create_physical_replication_slot('s', false, true)`, "session_state opaque"},
	{`update pg_settings set setting = '1'`, "write opaque"},
	{`show work_mem; show transaction isolation level`, "read Show:work_mem; read Show:transaction_isolation"},
	{`show all; show in_hot_standby`, "node_local Show:all; node_local Show:in_hot_standby"},
	{`select current_setting('a.b', true), now(), version(), inet_server_port()`, "read"},
	{`select current_setting('transaction_read_only'); select current_setting($1)`, "node_local; node_local"},
	{`select pg_catalog.pg_is_in_recovery(); table pg_stat_activity; table pg_stats`, "node_local; node_local; read"},

	{`select pg_catalog.set_config('Work_Mem', '7', false), set_config('b.c', '9', true)`, "read set=work_mem local=b.c"},
	{`select "set_config"(cast('a.b' as text), 'x', 't'), set_config(E'c\x2ed', 'x', f())`, "read set=c.d local=a.b"},
	{`select U&"set\005fconfig"('a.b', 'x', false)`, "read set=a.b"},
	{`select 1 in (set_config('a.a', '', false), set_config('a.b', '', false))`, "read set=a.a,a.b"},
	{`select set_config($4::text, $2, $3), set_config('a.b', $1, $5), set_config($6, '', true)`, "read { 4 false 3} {a.b 0 false 5} { 6 true 0}"},
	{`select set_config('app.' || x, '', false)`, "session_state opaque"},
	{`select set_config('a.bc'::varchar(3), '', false)`, "session_state opaque"},
	{`select set_config(x, '', true)`, "read unknown-local"},
	{`prepare p as select set_config($1, $2, false)`, "session_state Prepare:p (session_state opaque)"},
	{`select set_config(name, 'view', false) from pg_settings where name = 'restrict_x'`, "node_local set=restrict_x"},
	{`select set_config(name, '1', false) from pg_settings where name > 'a'`, "node_local opaque"},

	{`select pg_try_advisory_lock(1); select pg_advisory_xact_lock(1)`, "session_state lock; session_state"},
	{`select nextval('s'); select lastval()`, "write advances; session_state currval"},
	{`SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL`,
		"session_state releases; read Fetch releases; session_state UnlistenAll releases; read ResetAll"},
	{`discard all; discard temp`, "session_state DiscardAll releases; session_state releases"},
	{`deallocate "S1"; deallocate prepare all`, "read Deallocate:S1; read DeallocateAll"},
	{`listen Ch; unlisten ch; notify ch, 'x'`, "session_state Listen:ch; session_state Unlisten:ch releases; utility"},
	{`declare c cursor for select 1; fetch 2 from c`, "read Declare:c cursor; read Fetch:c"},
	{`declare c no scroll cursor with hold for select 1`, "session_state Declare:c hold cursor"},

	{`create temp table t (a float(53)); select 1 into temp t; create temp view v as select 1`,
		"write temp; write temp unproved; write temp unproved"},
	{`create temp table t (a int) on commit drop; create temp table t on commit drop as select 1`, "write; write unproved"},
	{`create table pg_temp.t (); create type pg_temp.e as enum ()`, "write temp; write temp ddl unproved"},
	{`select 1 into t; create table t as execute p; drop table t`,
		"write ddl unproved; write Execute:p ddl unproved; write releases ddl unproved"},
	{`vacuum t; lock t; grant all on t to x; comment on table t is 'x'`, "utility unproved; utility; write unproved; write unproved"},
	{`explain analyze delete from t; explain delete from t`, "write; utility"},
	{`drop database D; alter database a rename to b; create database x template 'y'`,
		"write DropDatabase:d unproved logins; write DropDatabase:a unproved logins; write CopyDatabase:y unproved"},
	{`create function f() returns void language plpgsql as $$ begin set a.b = 1; perform pg_advisory_lock(1); execute x; end $$`,
		"write ddl unproved"},
	{`create procedure p() begin atomic select set_config('a.b', '', false); end`, "write ddl unproved"},
	{`do language plpython3u 'plpy.execute("SET a.b = 1")'`, "utility ddl unproved"},
	{`do $$ begin execute format('alter table %I set schema x', t); end $$`, "utility ddl unproved"},
	{`truncate t cascade; select query_to_xml(q, true, true, '')`, "write unproved; volatile_function unproved"},
	{`select set_limit(0.1); select isn_weak(true)`, "read set=pg_trgm.similarity_threshold; session_state opaque"},
	{`alter role r nologin; revoke connect on database d from r; grant r to s`,
		"write unproved logins; write unproved logins; write unproved logins"},

	// Syntax of PostgreSQL 17 and 18.
	{`select set_config('a.b', now() at local, false), pg_advisory_lock(1)`, "unparsed lock unproved set=a.b"},
	{`select set_config($1, now() at local, $2)`, "unparsed unproved { 1 false 2}"},
	{`prepare p (int) as select nextval('s'), now() at local`, "unparsed Prepare:p unproved (unparsed advances unproved)"},
	{`execute p(now() at local); explain execute q(now() at local)`, "unparsed Execute:p unproved; unparsed Execute:q unproved"},
	{`declare c cursor with hold for select now() at local`, "unparsed Declare:c hold cursor unproved"},
	{`create temp table t (a int, b int generated always as (a) virtual)`, "unparsed temp unproved"},
	{`select now() at local into temp t`, "unparsed temp unproved"},
	{`copy t (a) from stdin (force_null *) where now() at local is null`, "unparsed CopyIn unproved"},
	{`alter table t alter a set expression as (1)`, "unparsed ddl unproved"},
}

func TestFacts(t *testing.T) {
	c := New(1 << 20)
	for names, examples := range map[bool][]example{true: nameExamples, false: factExamples} {
		for _, e := range examples {
			q := c.Classify([]byte(e.sql), Dialect{})
			if got := describeAll(q, names); got != e.want {
				t.Errorf("%s\n got %s\nwant %s", e.sql, got, e.want)
			}
			if q.Unparsed != strings.Contains(e.want, "unparsed") {
				t.Errorf("%s: Unparsed is %v", e.sql, q.Unparsed)
			}
		}
	}
}

func TestDialects(t *testing.T) {
	c := New(1 << 20)
	in := func(name string) Dialect { return Dialect{Encoding: EncodingOf(name)} }
	for _, e := range []struct {
		dialect   Dialect
		sql, want string
	}{
		{Dialect{}, `select '\'; commit --'`, "read; read Commit"},
		{Dialect{BackslashEscapes: true}, `select '\'; commit --'`, "read"},
		{in("LATIN1"), "select E'\x95\\'; commit --'", "read"},
		{in("SJIS"), "select E'\x95\\'; commit --'", "read; read Commit"},
		{in("SJIS"), "select E'\xb1\\'; commit --'", "read"},
		{in("BIG5"), "select E'\xb3\\'; commit --'", "read; read Commit"},
		{in("GBK"), "select E'\x81\\'; commit --'", "read; read Commit"},
		{in("GB18030"), "select E'\x810\x810\\'; commit --'", "read"},
		{in("SJIS"), "table \x95\\\x83A", "read r=表ア"},
		{in("UHC"), "deallocate \x81AB", "read Deallocate:\x81Ab"},
		{in("LATIN1"), "select caf\xe9() from \"\xe9\"; set a.\xe9 = 1", "read r=é f=café; read Set:a.\xe9 set=a.\xe9"},
		{in("SQL_ASCII"), "table \xe9", "read r=\xe9"},
	} {
		if got := describeAll(c.Classify([]byte(e.sql), e.dialect), true); got != e.want {
			t.Errorf("%q in %v\n got %q\nwant %q", e.sql, e.dialect, got, e.want)
		}
	}
}

var codeExamples = []example{
	{`declare load int; prepare text; begin load := 1; return case when a then load else listen end; end`, "read"},
	{`begin select a into temp from t; return temp; end`, "read"},
	{`begin update t set a = 1; insert into t values (1) on conflict (a) do update set b = 2; end`, "write"},
	{`begin perform set_config('app.tenant', t, false); set local role x; end`, "read set=app.tenant local=role"},
	{`begin if a then set time zone 'UTC'; else reset a.b; end if; end`, "read set=a.b,timezone"},
	{`select set_config($1, $2, false)`, "session_state unknown-local unproved"},
	{`select set_config('a.' || $1, $2, true)`, "read unknown-local"},
	{`begin listen c; perform pg_advisory_unlock(1); end`, "session_state listens releases"},
	{`begin prepare p as select 1; end`, "session_state opaque"},
	{`deallocate all`, "session_state opaque"},
	{`reset all`, "session_state unproved"},
	{`begin open c for select 1 for update; end`, "write cursor"},
	{`begin create temp table t (a int); drop table t; end`, "write temp releases unproved"},
	{`begin create temp table t on commit drop as select 1; end`, "write unproved"},
	{`begin drop table t; end`, "write releases ddl unproved"},
	{`begin grant execute on function f to x; create trigger x after insert on t execute function f(); end`, "write ddl unproved"},
	{`begin explain analyze create temp table t as select 1; end`, "read unproved"},
	{`begin x := 'it\'s'; perform f(); end`, "read unproved"},
	{"#variable_conflict use_column\n<<l>> declare a t.b%type; begin for i in 1..n loop a[1:2] := $1; end loop; for i in 1..9 loop end loop; end", "read"},
	{`begin raise notice 'set a = 1; listen x'; /* set b = 1; */ end`, "read"},

	{`begin execute 'set a.b = ' || quote_literal(x); execute format('set role %I', r); end`, "unknown_name unproved set=a.b,role"},
	{`begin execute format('select set_config(%L, %L, false)', a, b); end`, "session_state unknown-local unproved"},
	{`begin execute 'set ' || name || ' = 1'; end`, "session_state unknown-local unproved"},
	{`begin execute concat('set ', name, ' = 1'); end`, "session_state unknown-local unproved"},
	{`begin execute format('set local app.%s = 1', name); end`, "unknown_name unknown-local unproved"},
	{`begin execute format('listen %I', c); end`, "session_state listens unproved"},
	{`begin execute format('prepare %I as select 1', p); end`, "session_state opaque unproved"},
	{`begin execute function; end`, "unknown_name unproved"},
	{`begin execute $1; end`, "unknown_name unproved"},
	{`begin execute q; end`, "unknown_name unproved"},
	{`begin execute 'select 1; ' || q; end`, "unknown_name unproved"},
	{`begin return query execute 'select * from t where a = $1' using a; end`, "unknown_name unproved"},
	{`declare q text := ''; begin q := q || 'set a.b = 1;'; execute q; end`, "unknown_name unproved"},
	{`begin select body into q from scripts; execute q; end`, "unknown_name unproved"},
	{`begin execute (select 'truncate ' || string_agg(n, ',') from x); end`, "unknown_name unproved"},
}

func TestCode(t *testing.T) {
	for _, e := range codeExamples {
		s := Code("plpgsql", e.sql)
		if got := describe(&s, false); got != e.want {
			t.Errorf("%s\n got %s\nwant %s", e.sql, got, e.want)
		}
	}
	s := Code("plperl", `spi_exec_query("select pg_advisory_lock(1)"); spi_exec_query('create temp table t ()');`)
	if got, want := describe(&s, false), "write temp lock ddl unproved"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAddSharesNothing(t *testing.T) {
	shared := append(make([]string, 0, 4), "a")
	other := Effects{Flags: Opaque, Settings: []string{"a", "b"}, Locals: []string{"c"}}
	e := Effects{Settings: shared}
	e.Add(other)
	if got := fmt.Sprint(e); got != fmt.Sprint(other) {
		t.Errorf("got %s", got)
	}
	e.Locals[0] = "changed"
	if other.Locals[0] != "c" || shared[:2][1] != "" {
		t.Errorf("wrote through to %v or %v", other.Locals, shared[:2])
	}
}
