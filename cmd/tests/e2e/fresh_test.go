package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const countFresh = "SELECT count(*), inet_server_port() FROM t"

// TestLaggingReplicas runs its cases in turn, since each disturbs the cluster.
func TestLaggingReplicas(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 2, Settings: map[string]string{
		"max_standby_streaming_delay": "0", "hot_standby_feedback": "off", "autovacuum": "off", "max_prepared_transactions": "2",
	}})
	for _, test := range []struct {
		name      string
		run       func(*testing.T, *proxy)
		overrides []string
	}{
		{"consistency levels", freshLevels, []string{database(`consistency = "eventual"`), `user "other" { consistency = "global" }`}},
		{"ways to write", freshAfterEveryWrite, nil},
		{"transactions", freshInTransactions, nil},
		{"recovery conflicts", freshConflicts, nil},
		{"lag limit", freshLagLimit, []string{database(`consistency = "eventual"`), block(`cluster "main"`, `max_lag = "500ms"`)}},
		{"200 clients", freshUnderLoad, []string{front(`auth = "trust"`), database("pool_size = 5")}},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := startOn(t, cluster, append([]string{readOnlyOnReplicas, block(`cluster "main"`, `max_lag = "0"`, block("monitor", `interval = "50ms"`))}, test.overrides...)...)
			p.setup("CREATE TABLE t (id int); GRANT SELECT ON t TO other")
			p.reachReplica(p.connect(), countFresh)
			test.run(t, p)
		})
	}
}

// holdReplay pauses nodes, once they have caught up, until the test ends.
func (p *proxy) holdReplay(nodes ...*sandbox.Node) {
	p.t.Helper()
	p.catchUp()
	for _, n := range nodes {
		testkit.Must(p.t, n.PauseReplay(p.t.Context()))
		p.t.Cleanup(func() { testkit.Must(p.t, n.ResumeReplay(context.Background())) })
	}
}

// lagBehind empties t, and pauses both replicas while they serve the readers.
func (p *proxy) lagBehind(readers ...*client) {
	p.t.Helper()
	p.setup("DELETE FROM t")
	for _, c := range readers {
		p.reachReplica(c, countFresh)
	}
	p.holdReplay(p.cluster.Nodes[1:]...)
}

func freshLevels(_ *testing.T, p *proxy) {
	byOption := func(level string) func(*proxy) *client {
		return func(p *proxy) *client { return p.connect("options=-c%20pgtandem.consistency%3D" + level) }
	}
	bySet := func(level string) func(*proxy) *client {
		return func(p *proxy) *client {
			c := p.connect()
			c.value("SET pgtandem.consistency = " + level)
			return c
		}
	}
	for _, test := range []struct {
		name    string
		connect func(*proxy) *client
		sees    string // the rows that it counts after a direct write, another client's, and its own
	}{
		{"eventual by database", func(p *proxy) *client { return p.connect() }, "000"},
		{"session by SET", bySet("session"), "003"},
		{"session by option", byOption("session"), "003"},
		{"appliance", byOption("appliance"), "023"},
		{"auto alone", bySet("auto"), "023"},
		{"global", bySet("global"), "123"},
	} {
		p.inCase(test.name, func(t *testing.T, p *proxy) {
			c := test.connect(p)
			p.lagBehind(c)
			got := ""
			for _, writer := range []*client{p.direct(), p.connect(), c} {
				writer.value("INSERT INTO t VALUES (1)")
				got += c.value("SELECT count(*) FROM t")
			}
			testkit.MustEqual(t, "rows seen", got, test.sees)
			testkit.MustEqual(t, "with a hint", p.ranAt(atReplica, c, "/* pgtandem: replica */ "+countFresh), "0")
		})
	}
	p.inCase("global by user", func(t *testing.T, p *proxy) {
		c := p.dial(p.dsn(sandbox.OtherUser))
		p.lagBehind(c)
		p.direct().value("SET synchronous_commit = off; INSERT INTO t VALUES (1)")
		testkit.MustEqual(t, "rows", p.ranAt(atPrimary, c, countFresh), "1")
	})
	p.inCase("a notification entitles its listener", func(t *testing.T, p *proxy) {
		c := byOption("session")(p)
		c.value("LISTEN news")
		p.lagBehind(c)
		p.direct().value("SET synchronous_commit = off; INSERT INTO t VALUES (1); NOTIFY news")
		c.until("Notification news")
		testkit.MustEqual(t, "rows", p.ranAt(atPrimary, c, countFresh), "1")
	})
	p.inCase("auto beside another appliance", func(t *testing.T, p *proxy) {
		peer := startOn(t, p.cluster, database(fmt.Sprintf("dbname = %q", p.dbname), `consistency = "auto"`))
		clients := []*client{bySet("auto")(p), peer.connect()}
		p.lagBehind(clients...)
		for _, appliance := range []*proxy{p, peer} {
			testkit.Eventually(t, func() error {
				return testkit.Equal("peer noticed", strings.Contains(appliance.log.String(), "present=true"), true)
			})
		}
		for i, writer := range clients {
			writer.value("INSERT INTO t VALUES (1)")
			testkit.MustEqual(t, "rows", p.ranAt(atPrimary, clients[1-i], countFresh), strconv.Itoa(i+1))
		}
	})
}

func freshAfterEveryWrite(_ *testing.T, p *proxy) {
	const insert = "INSERT INTO t VALUES (1)"
	p.setup(`CREATE PROCEDURE half() LANGUAGE plpgsql AS $$BEGIN ` + insert + `; COMMIT; RAISE 'no more'; END$$;
		CREATE FUNCTION quietly() RETURNS void LANGUAGE sql AS $$SELECT set_config('synchronous_commit', 'off', true); ` + insert + `$$`)
	for name, write := range map[string]func(*client){
		"autocommit":                 queries(insert),
		"asynchronous session":       queries("SET synchronous_commit = off", insert),
		"asynchronous in a function": queries("SELECT quietly()"),
		"commit and chain":           queries("BEGIN", insert, "COMMIT AND CHAIN"),
		"commit, then an error":      queries("BEGIN; " + insert + "; COMMIT; BEGIN; SELECT 1/0"),
		"a procedure that fails":     queries("CALL half()"),
		"two phases":                 queries("BEGIN; "+insert+"; PREPARE TRANSACTION 'x'", "COMMIT PREPARED 'x'"),
		"prepared in SQL":            queries("PREPARE w AS "+insert, "EXECUTE w"),
		"a pinned writer":            queries("SELECT pg_advisory_lock(1)", insert),
		"copy":                       func(c *client) { c.do(query("COPY t FROM STDIN"), copyData("1\n"), copyDone) },
		"commit without a Sync": func(c *client) {
			c.query("BEGIN; " + insert)
			c.queue(extended("COMMIT")...).send(flushMsg).until("Complete COMMIT")
		},
	} {
		p.inCase(name, func(t *testing.T, p *proxy) {
			reader := p.connect()
			reader.do(parse("count", "SELECT count(*) FROM t"), syncMsg).value(t)
			p.lagBehind(reader)
			write(p.connect())
			testkit.MustEqual(t, "prepared", reader.do(bind("count"), execute, syncMsg).value(t), "1")
			stale := p.routedFor("stale_replicas")
			testkit.MustEqual(t, "simple", p.ranAt(atPrimary, reader, countFresh), "1")
			testkit.MustEqual(t, "turns for stale replicas", p.routedFor("stale_replicas"), stale+1)
		})
	}
}

func freshInTransactions(_ *testing.T, p *proxy) {
	begin := func(p *proxy, sql string) *client {
		c := p.connect()
		p.lagBehind(c)
		c.value(sql)
		p.ranAt(atReplica, c, countFresh)
		p.connect().value("INSERT INTO t VALUES (1)")
		return c
	}
	p.inCase("read committed moves", func(t *testing.T, p *proxy) {
		c := begin(p, "BEGIN READ ONLY; SET LOCAL app.x = 'outer'; SAVEPOINT one; SELECT set_config('app.x', 'inner', true)")
		testkit.MustEqual(t, "moved", p.ranAt(atPrimary, c, "SELECT count(*), current_setting('app.x'), inet_server_port() FROM t"), "1|inner")
		testkit.MustEqual(t, "rolled back", c.value("ROLLBACK TO one; SHOW app.x"), "outer")
	})
	p.inCase("repeatable read keeps its snapshot", func(t *testing.T, p *proxy) {
		c := begin(p, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
		testkit.MustEqual(t, "inside", p.ranAt(atReplica, c, countFresh), "0")
		c.value("COMMIT")
		testkit.MustEqual(t, "after", p.ranAt(atPrimary, c, countFresh), "1")
	})
	p.inCase("a snapshot is taken at the first read", func(t *testing.T, p *proxy) {
		c := p.connect()
		p.lagBehind(c)
		c.value("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL work_mem = '5MB'")
		p.connect().value("INSERT INTO t VALUES (1)")
		testkit.MustEqual(t, "rows", p.ranAt(atPrimary, c, countFresh), "1")
	})
	p.inCase("a cursor's transaction reads nothing stale", func(t *testing.T, p *proxy) {
		c := p.connect("pgtandem.consistency=global")
		p.lagBehind(c)
		c.value("BEGIN READ ONLY")
		c.value("DECLARE k CURSOR FOR SELECT count(*) FROM t")
		p.connect().value("INSERT INTO t VALUES (1)")
		testkit.MustEqual(t, "rows", p.ranAt(atPrimary, c, countFresh), "1")
		testkit.MustEqual(t, "rows of the cursor", c.value("FETCH k"), "0")
	})
}

func freshConflicts(_ *testing.T, p *proxy) {
	// The last row takes an hour on a replica.
	slow := func(rows int) string {
		return fmt.Sprintf(`SELECT repeat('x', 500), (SELECT count(*) FROM t), pg_sleep(CASE WHEN g = %d AND inet_server_port() <> %d THEN 3600 ELSE 0 END),
			inet_server_port() FROM generate_series(1, %[1]d) g`, rows, p.cluster.Nodes[0].Port)
	}
	conflict := func(p *proxy, begin string, rows int) transcript {
		c := p.connect()
		p.setup("INSERT INTO t VALUES (1)")
		p.reachReplica(c, countFresh)
		c.value(begin)
		c.send(query(slow(rows)))
		testkit.Eventually(p.t, func() error {
			sleepers := 0
			for _, n := range p.cluster.Nodes[1:] {
				found, err := n.Query(p.t.Context(), "postgres", "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
				testkit.Must(p.t, err)
				sleepers += len(found)
			}
			return testkit.Equal("reads on replicas", sleepers, 1)
		})
		p.inspect("DELETE FROM t")
		p.inspect("VACUUM t")
		return c.collect(1)
	}
	p.inCase("before any row was relayed", func(t *testing.T, p *proxy) {
		got := conflict(p, "", 3)
		got.expect(t, "Columns", "Row", "Row", "Row", "Complete SELECT 3", "Ready I")
		for _, row := range got.with("Row ") {
			testkit.MustEqual(t, "node", p.roleIn(row), atPrimary)
		}
	})
	p.inCase("after many rows", func(t *testing.T, p *proxy) {
		got := conflict(p, "", 200)
		got.fails(t, "40001", "conflict with recovery")
		testkit.MustEqual(t, "rows", len(got.with("Row ")), 199)
		testkit.MustEqual(t, "end", got[len(got)-1], "Ready I")
	})
	p.inCase("with a snapshot", func(t *testing.T, p *proxy) {
		got := conflict(p, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; TABLE t", 1)
		got.fails(t, "40001", "")
		testkit.MustEqual(t, "end", got[len(got)-1], "Ready E")
	})
}

func freshLagLimit(t *testing.T, p *proxy) {
	c := p.connect()
	// The lag of an idle cluster is not the age of its last commit.
	testkit.Eventually(t, func() error {
		rows, err := p.cluster.Nodes[1].Query(t.Context(), "postgres", "SELECT now() - pg_last_xact_replay_timestamp() > '1s'")
		testkit.Must(t, err)
		return testkit.Equal("idle for twice the limit", rows[0][0], "t")
	})
	p.reachReplica(c, countFresh)

	// A replica that is cut off has replayed all that it received.
	func() {
		for _, n := range p.cluster.Nodes[1:] {
			testkit.Must(t, n.StreamFrom(t.Context(), nil))
			defer func() { testkit.Must(t, n.StreamFrom(context.Background(), p.cluster.Nodes[0])) }()
		}
		testkit.Eventually(t, func() error {
			return testkit.Equal("senders", p.inspect("SELECT count(*) FROM pg_stat_replication"), "0")
		})
		p.inspect("INSERT INTO t VALUES (1)")
		testkit.Eventually(t, func() error {
			for range 20 {
				if err := testkit.Equal("rows", c.value("SELECT count(*) FROM t"), "1"); err != nil {
					return err
				}
			}
			return nil
		})
		testkit.MustEqual(t, "with a hint", p.ranAt(atPrimary, c, "/* pgtandem: replica */ "+countFresh), "1")
		testkit.MustEqual(t, "turns without a replica", p.routedFor("no_replica") > 0, true)
	}()
	p.reachReplica(c, countFresh)
	testkit.MustEqual(t, "rows", c.value("SELECT count(*) FROM t"), "1")
}

func freshUnderLoad(t *testing.T, p *proxy) {
	const clients, rounds = 200, 4
	p.setup("CREATE INDEX ON t (id)")
	ctx, cancel := context.WithTimeout(t.Context(), 4*testkit.Patience)
	defer cancel()
	conns := make([]*pgconn.PgConn, 2*clients)
	for i := range conns {
		conn, err := pgconn.Connect(ctx, p.dsn(sandbox.AppUser))
		testkit.Must(t, err)
		defer conn.Close(ctx)
		conns[i] = conn
	}
	var ids atomic.Int64
	wave := func(t *testing.T) error {
		var group errgroup.Group
		var byReplicas atomic.Int64
		for i := range clients {
			group.Go(func() error {
				for range rounds {
					time.Sleep(rand.N(400 * time.Millisecond)) // a queue would give the replicas time to catch up
					id := [][]byte{strconv.AppendInt(nil, ids.Add(1), 10)}
					if err := conns[2*i].ExecParams(ctx, "INSERT INTO t VALUES ($1)", id, nil, nil, nil).Read().Err; err != nil {
						return err
					}
					read := conns[2*i+1].ExecParams(ctx, whichNode+" FROM t WHERE id = $1", id, nil, nil, nil).Read()
					if read.Err != nil {
						return read.Err
					}
					if len(read.Rows) != 1 {
						return fmt.Errorf("a stale read missed row %s", id[0])
					}
					if p.roleIn(string(read.Rows[0][0])) == atReplica {
						byReplicas.Add(1)
					}
				}
				return nil
			})
		}
		testkit.Must(t, group.Wait())
		t.Logf("replicas served %d of %d reads", byReplicas.Load(), clients*rounds)
		return testkit.Equal("replicas served reads", byReplicas.Load() > 0, true)
	}
	// On a busy machine the replicas may be too late for every read of a wave.
	load := func(t *testing.T) { testkit.Eventually(t, func() error { return wave(t) }) }
	t.Run("healthy", load)
	p.holdReplay(p.cluster.Nodes[1])
	t.Run("one paused", load)
}
