package catalog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/router/classify"
)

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
	s := statement("table pg_class")
	learn(c, usual, s) // before Judge, which would start a scan of its own
	c.mu.RLock()
	testkit.WantEqual(t, "the facts are outdated", c.changes.outdated(anyDDL), true)
	c.mu.RUnlock()
	expect(t, c, "table pg_class", "read")
}

func TestFailure(t *testing.T) {
	var down atomic.Bool
	c, _ := start(t, Options{Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		if down.Load() {
			return nil, errors.New("down")
		}
		return connector(0, sandbox.Database)(ctx)
	}})
	terminate := func() { testkit.Must(t, cluster.Nodes[0].Terminate(t.Context(), "usename = 'other'")) }
	expect(t, c, "table pg_class", "read")
	terminate()
	expect(t, c, "table pg_type", "read") // on a new connection

	down.Store(true)
	terminate()
	expect(t, c, "select never_seen()", "unknown_name unproved?")
	expect(t, c, "table pg_class", "read")

	c.mu.Lock()
	c.checkedUntil = 0
	c.mu.Unlock()
	expect(t, c, "table pg_class", "read unproved freezes") // old facts still say where to run
	c.Invalidate()
	expect(t, c, "table pg_class", "unknown_name unproved freezes?")

	down.Store(false)
	settles(t, c, "table pg_proc", "read")
}

func TestSlowLookUpIsWaitedForOnce(t *testing.T) {
	proceed := make(chan struct{})
	c, _ := start(t, Options{Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return connector(0, sandbox.Database)(ctx)
	}})
	expect(t, c, "table pg_class", "unknown_name unproved freezes?")
	expect(t, c, "select 1", "read unproved freezes")
	testkit.WantEqual(t, "the next one waits", c.Learn(nil, func() {}), false)
	close(proceed)
	settles(t, c, "table pg_class", "read")
}

func TestUnreadableCatalog(t *testing.T) {
	exec(t, "revoke select on pg_catalog.pg_trigger from public")
	t.Cleanup(func() { cleanUp(t, "grant select on pg_catalog.pg_trigger to public") })
	c, _ := start(t, Options{})
	expect(t, c, "table pg_class", "unknown_name unproved freezes?")
	expect(t, c, "select 1", "read unproved freezes")
}

func TestConnectionGivesWay(t *testing.T) {
	opened := make(chan *pgconn.PgConn, 1)
	var crowded atomic.Bool
	c, _ := start(t, Options{Crowded: crowded.Load, Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		conn, err := connector(0, sandbox.Database)(ctx)
		opened <- conn
		return conn, err
	}})
	expect(t, c, "table pg_class", "read")
	crowded.Store(true)
	select {
	case <-testkit.Await(t, opened).CleanupDone():
	case <-time.After(idleTimeout - time.Second):
		t.Error("the connection stayed open")
	}
	expect(t, c, "table pg_class", "read")
}

func TestEveryLearnerIsAnsweredAcrossShutdown(t *testing.T) {
	c, stop := start(t, Options{})
	var pending sync.WaitGroup
	for i := range 100 {
		pending.Add(1)
		if !c.Learn([]Question{{Scope: usual, Statement: statement(fmt.Sprint("table t", i))}}, pending.Done) {
			pending.Done()
		}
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
	settles(t, c, "table t", "unknown_name unproved")
	node.Store(0)
	settles(t, c, "table t", "read")
}

func TestMemoryIsBounded(t *testing.T) {
	// Other catalogs hold nearly all of it.
	const share = 128 << 10
	memory := new(Memory)
	memory.catalogs.Store(MaxMemory/share - 1)
	memory.bytes.Store(MaxMemory - share)
	c, stop := start(t, Options{Memory: memory})
	for batch := range 15 {
		s := new(classify.Statement)
		for i := range 200 {
			s.Names.Reads = append(s.Names.Reads, classify.Name{Name: fmt.Sprint("\xff", batch, "_", i)}) // needs no round trip
		}
		learn(c, usual, s)
		if _, known := c.Judge(usual, s); !known {
			t.Fatalf("batch %d is not known", batch)
		}
	}
	learn(c, usual)
	if bytes := memory.bytes.Load(); bytes > MaxMemory || bytes <= MaxMemory-share {
		t.Errorf("%d bytes are counted", bytes)
	}
	stop()
	if entries := len(c.entries[usual]); entries*int(unsafe.Sizeof(entry{})) > share {
		t.Errorf("%d entries", entries)
	}
	testkit.WantEqual(t, "bytes at the end", memory.bytes.Load(), MaxMemory-share)
}

const pointSelect = "select relname from pg_class where oid = 1"

func TestJudgeAllocatesNothing(t *testing.T) {
	c, _ := start(t, Options{})
	expect(t, c, pointSelect, "read")
	s := statement(pointSelect)
	if n := testing.AllocsPerRun(1000, func() { c.Judge(usual, s) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkJudge(b *testing.B) {
	c, _ := start(b, Options{})
	s := statement(pointSelect)
	learn(c, usual, s)
	b.ReportAllocs()
	for b.Loop() {
		c.Judge(usual, s)
	}
}

func BenchmarkLookUp(b *testing.B) {
	for name, sql := range map[string]string{"table": pointSelect, "view": "table information_schema.columns"} {
		b.Run(name, func(b *testing.B) {
			c, _ := start(b, Options{})
			s := statement(sql)
			learn(c, usual, s)
			for b.Loop() {
				c.BeginChange(Everything.Without(anyDDL))
				c.EndChange(Everything.Without(anyDDL))
				learn(c, usual, s)
			}
		})
	}
}
