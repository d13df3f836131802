package catalog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/router/classify"
)

func TestNewFunctionIsSeenAtOnce(t *testing.T) {
	c, _ := start(t, Options{})
	expect(t, c, "select f()", "unknown_name?")
	schema(t, "create function f() returns int stable language sql as 'select 1'")
	expect(t, c, "select f()", "read")
}

func TestInvalidate(t *testing.T) {
	schema(t, "create table t ()")
	c, _ := start(t, Options{})
	expect(t, c, "table t", "read")
	exec(t, "alter table s.t set unlogged")
	expect(t, c, "table t", "read")
	c.Invalidate()
	expect(t, c, "table t", "primary_relation")
}

func TestInvalidateDuringALookUp(t *testing.T) {
	var c *Catalog
	c, _ = start(t, Options{Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		c.Invalidate()
		return connector(0, sandbox.Database)(ctx)
	}})
	expect(t, c, "table pg_class", "unknown_name?")
	expect(t, c, "table pg_class", "read")
}

func TestOnlyNamesInUseAreRefreshed(t *testing.T) {
	schema(t, "create table t ()")
	c, _ := start(t, Options{Refresh: 20 * time.Millisecond})
	s := statement("table t")
	learn(c, s, statement("table pg_class"))
	unused := c.entry(key{readRelation, "pg_class"})
	exec(t, "alter table s.t set unlogged")
	testkit.Until(t, "the change to be seen", func() bool { return describe(c.Judge(s)) == "primary_relation" })
	if c.entry(key{readRelation, "pg_class"}) != unused {
		t.Error("an unused name was looked up again")
	}
	testkit.Until(t, "the unused name to expire", func() bool { return unused.begun < c.standard().oldest })
}

func TestFailure(t *testing.T) {
	var down atomic.Bool
	c, _ := start(t, Options{Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		if down.Load() {
			return nil, errors.New("down")
		}
		return connector(0, sandbox.Database)(ctx)
	}})
	const terminate = "select pg_terminate_backend(pid, 10000) from pg_stat_activity where usename = 'other'"
	expect(t, c, "table pg_class", "read")
	exec(t, terminate)
	expect(t, c, "table pg_type", "read") // on a new connection

	down.Store(true)
	exec(t, terminate)
	c.entries[readRelation].Store("pg_class", &entry{begun: -24 * time.Hour})
	expect(t, c, "table pg_class", "read")
	expect(t, c, "select never_seen()", "unknown_name opaque?")
	expect(t, c, "select count(*) from pg_proc", "unknown_name?")
	c.Invalidate()
	expect(t, c, "table pg_class", "unknown_name?")

	down.Store(false)
	testkit.Until(t, "recovery", func() bool {
		learn(c, statement("table pg_proc"))
		return describe(c.Judge(statement("table pg_proc"))) == "read"
	})
}

func TestLookUpTimesOut(t *testing.T) {
	c, _ := start(t, Options{Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	expect(t, c, "table pg_class", "unknown_name?")
}

func TestEveryLearnerIsAnsweredAcrossShutdown(t *testing.T) {
	c, stop := start(t, Options{})
	var pending sync.WaitGroup
	for i := range 100 {
		pending.Add(1)
		c.Learn([]*classify.Statement{statement(fmt.Sprint("table t", i))}, pending.Done)
		c.Disconnect()
		if i == 50 {
			stop()
		}
	}
	pending.Wait()
}

func TestReplicaServesUntilThereIsAPrimary(t *testing.T) {
	testkit.Must(t, cluster.CatchUp(t.Context()))
	var node atomic.Int32
	node.Store(1)
	c, _ := start(t, Options{Refresh: 20 * time.Millisecond, Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		return connector(int(node.Load()), sandbox.Database)(ctx)
	}})
	testkit.Must(t, cluster.Nodes[1].PauseReplay(t.Context()))
	defer func() { testkit.Must(t, cluster.Nodes[1].ResumeReplay(t.Context())) }()
	schema(t, "create table t ()")
	s := statement("table t")
	learn(c, s)
	testkit.Until(t, "the replica's answer", func() bool { return describe(c.Judge(s)) == "unknown_name" })
	node.Store(0)
	testkit.Until(t, "the primary's answer", func() bool { return describe(c.Judge(s)) == "read" })
}

func TestCacheIsBounded(t *testing.T) {
	c, _ := start(t, Options{})
	for batch := range 25 {
		s := new(classify.Statement)
		for i := range 1000 {
			s.Names.Reads = append(s.Names.Reads, fmt.Sprint("\xff", batch, "_", i)) // needs no round trip
		}
		learn(c, s)
		if _, known := c.Judge(s); !known {
			t.Fatalf("batch %d is not known", batch)
		}
	}
	entries := 0
	if c.each(func(key, *entry) { entries++ }); entries > maxEntries {
		t.Errorf("%d entries", entries)
	}
}

const pointSelect = "select relname from pg_class where oid = 1"

func TestJudgeAllocatesNothing(t *testing.T) {
	c, _ := start(t, Options{})
	expect(t, c, pointSelect, "read")
	s := statement(pointSelect)
	if n := testing.AllocsPerRun(1000, func() { c.Judge(s) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkJudge(b *testing.B) {
	c, _ := start(b, Options{})
	s := statement(pointSelect)
	learn(c, s)
	b.ReportAllocs()
	for b.Loop() {
		c.Judge(s)
	}
}

func BenchmarkLookUp(b *testing.B) {
	for name, sql := range map[string]string{"table": pointSelect, "view": "table information_schema.columns"} {
		b.Run(name, func(b *testing.B) {
			c, _ := start(b, Options{})
			s := statement(sql)
			learn(c, s)
			for b.Loop() {
				c.Invalidate()
				learn(c, s)
			}
		})
	}
}
