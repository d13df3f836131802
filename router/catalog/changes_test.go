package catalog

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
)

const quickly = 10 * time.Millisecond

// settles waits for a verdict, which a scan has to bring about.
func settles(t *testing.T, c *Catalog, sql, want string) {
	t.Helper()
	testkit.Eventually(t, func() error { return testkit.Equal(sql, describe(judge(c, usual, sql)), want) })
}

// entryOf tells whether a relation has been looked up again.
func entryOf(c *Catalog, relation string) *entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[usual][nameKey{readRelation, statement("table " + relation).Names.Reads[0]}]
}

func TestScanNoticesDDL(t *testing.T) {
	const objects = `create table t (id int not null, n bigint); create view v as table t; create sequence seq;
		create domain d as bigint; create table u (n d); create table referring (id int); create unique index on t (id);
		create function sets() returns bool stable language sql as $$ select set_config('a.b', '', false) = '' $$;
		create function fires() returns trigger language plpgsql as $$ begin perform sets(); end $$;
		create trigger x after delete on referring execute function fires();
		create policy p on u using (sets());
		create function f() returns bool stable language plpgsql as $$ begin return later(); end $$;
		create function g() returns bool stable language sql as 'select true'`
	const insert = "insert into t default values"
	for _, e := range []struct{ sql, before, ddl, after string }{
		{"table v", "read", "alter table t set unlogged", "primary_relation"},
		{"table v", "read", "create unlogged table child () inherits (t)", "primary_relation"},
		{"table v", "read", "create or replace view v as select * from t where sets()", "read [a.b]"},
		{"table v", "read", "alter view v rename to w", "unknown_name unproved"},
		{"table v", "read", "create schema app; create unlogged table app.v ()", "primary_relation"},
		{"table w", "unknown_name unproved", "create table w ()", "read"},
		{"table u", "read", "alter table u enable row level security", "read [a.b]"},
		{"select g()", "read", "create or replace function g() returns bool stable return sets()", "read [a.b]"},
		{"select g()", "read", "create function g(int) returns bool stable return sets()", "read [a.b]"},
		{"select f()", "read", "alter function sets rename to later", "read [a.b]"},
		{"select 1", "read", "alter domain d add check (sets())", "read unproved"},
		{insert, "write", "create trigger x after insert on t execute function fires()", "write [a.b]"},
		{insert, "write", "alter table t add check (sets())", "write [a.b]"},
		{insert, "write", "alter table t alter n set default nextval('seq')", "write advances"},
		{insert, "write", "alter table t alter id add generated always as identity", "write advances"},
		{"insert into u default values", "write", "alter domain d set default nextval('seq')", "write advances"},
		{"delete from t", "write", "alter table referring add foreign key (id) references t (id) on delete cascade", "write [a.b]"},
	} {
		t.Run(e.ddl, func(t *testing.T) {
			skipWithoutSyntaxOf14(t, e.ddl)
			schema(t, objects)
			t.Cleanup(func() { cleanUp(t, "drop schema if exists app cascade") })
			c, _ := start(t, Options{Refresh: quickly})
			var before Verdict
			testkit.Eventually(t, func() error {
				v, known := judge(c, usual, e.sql)
				before = v
				return testkit.Equal(e.sql, describe(v, known), e.before)
			})
			testkit.WantEqual(t, "corrections at first", c.Corrections(), 0)
			exec(t, "set search_path = s; "+e.ddl)
			settles(t, c, e.sql, e.after)
			testkit.Until(t, "a correction", func() bool { return c.Corrections() > 0 })
			testkit.WantEqual(t, "the proof holds", c.Holds(before.Proof) && before.Proof != Proof{}, false)
		})
	}
}

func TestFactsOutlastWhatDoesNotConcernThem(t *testing.T) {
	schema(t, "create table t (id serial primary key)")
	c, _ := start(t, Options{Refresh: quickly})
	settles(t, c, "table t", "read")
	first := entryOf(c, "t")

	conn, err := pgconn.Connect(t.Context(), cluster.Nodes[0].DSN(sandbox.Superuser, sandbox.Database))
	testkit.Must(t, err)
	defer conn.Close(t.Context())
	testkit.Must(t, conn.Exec(t.Context(), `create temp table t (id serial primary key); truncate s.t; analyze s.t; grant all on s.t to public;
		create function s.marker() returns void language sql as 'set app.marker = 1'`).Close())
	testkit.Until(t, "a scan", func() bool {
		judge(c, usual, "table t")
		return len(c.Settings(nil, false)) > 0
	})
	testkit.WantEqual(t, "the entry after DDL", entryOf(c, "t"), first)

	testkit.Until(t, "the last scan to become old", func() bool {
		c.mu.RLock()
		defer c.mu.RUnlock()
		return !c.used.Load() && pipeline.Now() > c.checkedUntil
	})
	settles(t, c, "table t", "read")
	testkit.WantEqual(t, "the entry after idleness", entryOf(c, "t"), first)
	testkit.WantEqual(t, "corrections", c.Corrections(), 0)
}

func TestTransactionsChangeNoChecksum(t *testing.T) {
	s := source{connect: connector(0, sandbox.Database)}
	defer s.closeConnection()
	// Sessions of earlier tests may still be dropping their temporary tables.
	testkit.Eventually(t, func() error {
		first, _, err := s.scan(t.Context(), fingerprint{})
		testkit.Must(t, err)
		exec(t, "select txid_current()")
		_, changed, err := s.scan(t.Context(), first)
		testkit.Must(t, err)
		return testkit.Equal("changed", changed != nil, false)
	})
}

func TestChangeThroughThisProcess(t *testing.T) {
	schema(t, "create table t (); create view v as table t; create table u ()")
	c, _ := start(t, Options{})
	view, _ := judge(c, usual, "table v")
	other, _ := judge(c, usual, "table u")
	version, kept := c.Version(), entryOf(c, "u")

	const ddl = "alter table s.t set unlogged"
	reach := c.Changes(statement(ddl))
	c.BeginChange(reach)
	testkit.WantEqual(t, "the same version", c.Version() == version, false)
	testkit.WantEqual(t, "the view's proof holds", c.Holds(view.Proof), false)
	expect(t, c, "table v", "read unproved")
	expect(t, c, "table u", "read")
	exec(t, ddl)
	c.EndChange(reach)

	expect(t, c, "table v", "primary_relation")
	testkit.WantEqual(t, "the other proof holds", c.Holds(other.Proof), true)
	testkit.WantEqual(t, "the other entry", entryOf(c, "u"), kept)
	testkit.WantEqual(t, "corrections", c.Corrections(), 0)

	both, _ := judge(c, usual, "table v")
	testkit.WantEqual(t, "the new proof holds", c.Holds(both.Proof), true)
	both.Proof.Add(view.Proof)
	testkit.WantEqual(t, "it holds together with the old one", c.Holds(both.Proof), false)
}

func TestChangesOverlap(t *testing.T) {
	c, _ := start(t, Options{})
	before, _ := judge(c, usual, "select 1")
	c.BeginChange(Everything)
	c.BeginChange(Everything)
	c.EndChange(Everything)
	testkit.WantEqual(t, "the proof holds", c.Holds(before.Proof), false)
	expect(t, c, "select 1", "read unproved")
	c.EndChange(Everything)
	expect(t, c, "select 1", "read")
}
