package e2e

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// batchSchema lets reads of one shape behave differently.
const batchSchema = `CREATE TABLE gate ();
	CREATE FUNCTION answer(n int, act text) RETURNS text STABLE LANGUAGE plpgsql AS $$BEGIN
		IF act = 'fail' THEN RETURN n / (n - n); END IF;
		IF act = 'huge' THEN RETURN repeat(n || ',', 2000000); END IF;
		IF act = 'block' THEN PERFORM FROM gate; END IF;
		RETURN n || ' for ' || current_setting('app.tenant');
	END$$`

const (
	batchesRun   = "pgtandem_batch_size_count"
	batchedReads = "pgtandem_batch_size_sum"
	batchStalls  = "pgtandem_batch_stalls_total"
	convoyPool   = 4
)

var readForms = []string{"simple", "extended", "named"}

// A batchRig is clients whose reads are made to queue in a known order.
type batchRig struct {
	*proxy
	form, sql string
	readers   []*client
	tenants   []string
	asked     []int
	holders   []*client
	locker    *client // direct
	serial    int
	earlier   bool   // each reader makes an unnamed statement before it queues
	pid       string // of the server that gets the queue
}

var convoyShapes atomic.Int32

func newBatchRig(p *proxy, form string, tenants ...string) *batchRig {
	v := &batchRig{proxy: p, form: form, tenants: tenants, asked: make([]int, len(tenants))}
	// A shape of its own has no record from other cases.
	v.sql = fmt.Sprintf("SELECT answer($1, $2) AS shape%d", convoyShapes.Add(1))
	for range convoyPool {
		v.holders = append(v.holders, p.connect("options=-c%20app.tenant%3D"+tenants[0]))
	}
	v.readers = make([]*client, len(tenants))
	for i := range v.readers {
		v.reconnect(i)
	}
	return v
}

// reconnect gives place i a new client.
func (v *batchRig) reconnect(i int) {
	v.readers[i] = v.connect("options=-c%20app.tenant%3D" + v.tenants[i])
	if v.form == "named" {
		v.readers[i].do(parse("read", v.sql), describe("read"), syncMsg).value(v.t)
	}
}

// ask sends reader i's next question, which nobody else asks.
func (v *batchRig) ask(i int, act string) *client {
	v.serial++
	v.asked[i] = v.serial
	n := strconv.Itoa(v.serial)
	switch v.form {
	case "simple":
		return v.readers[i].send(query(strings.NewReplacer("$1", n, "$2", "'"+act+"'").Replace(v.sql)))
	case "extended":
		return v.readers[i].queue(extended(v.sql, n, act)...).send(syncMsg)
	}
	return v.readers[i].send(bind("read", n, act), execute, syncMsg)
}

func (v *batchRig) expectRow(i int, row string) {
	v.t.Helper()
	head := map[string][]string{"simple": {"Columns shape"}, "extended": {"ParseComplete", "BindComplete"}, "named": {"BindComplete"}}
	got := v.readers[i].collect(1)
	got.expect(v.t, append(head[v.form], "Row ", "Complete SELECT 1", "Ready I")...)
	testkit.MustEqual(v.t, fmt.Sprint("row of reader ", i), got.value(v.t), row)
}

// answered checks that each of these readers gets its own ordinary answer.
func (v *batchRig) answered(readers ...int) {
	v.t.Helper()
	for _, i := range readers {
		v.expectRow(i, fmt.Sprintf("%d for %s", v.asked[i], v.tenants[i]))
	}
}

func (v *batchRig) answeredHuge(i int) {
	v.t.Helper()
	v.expectRow(i, brief([]byte(strings.Repeat(fmt.Sprint(v.asked[i], ","), 2000000))))
}

// line fills the pool and queues one read per reader, after enough runs for the
// shape to prove quick.
func (v *batchRig) line(practice int, acts ...string) {
	for _, c := range v.holders[1:] {
		c.value("BEGIN; SELECT " + realPID)
	}
	for range practice {
		v.ask(0, "ok")
		v.answered(0)
	}
	for i, c := range v.readers {
		if v.earlier {
			c.do(parse("", fmt.Sprintf("SELECT $1::text || $2::text || %d", i)), syncMsg).value(v.t)
		}
	}
	v.pid = v.holders[0].value("BEGIN; SELECT " + realPID)
	for i, act := range acts {
		v.ask(i, act)
		v.awaitMetric(i+1, "pgtandem_queued_requests")
	}
}

func (v *batchRig) unlock() { v.locker.value("ROLLBACK") }

// release gives the queue to one server, and then frees the rest of the pool.
func (v *batchRig) release() {
	v.holders[0].value("COMMIT")
	for _, c := range v.holders[1:] {
		c.value("COMMIT")
	}
}

// drive plays a scene until one batch has held at least so many of its reads:
// on a busy machine a shape may be found too slow. Every round must pass.
func (v *batchRig) drive(least int, acts []string, before, scene func()) {
	v.t.Helper()
	practice := 12
	testkit.Eventually(v.t, func() error {
		v.line(practice, acts...)
		practice = 120
		batches, reads := v.metric(batchesRun), v.metric(batchedReads)
		before()
		v.release()
		scene()
		for i := range v.readers { // nothing stray is left for anyone
			v.ask(i, "ok")
			v.answered(i)
		}
		batches, reads = v.metric(batchesRun)-batches, v.metric(batchedReads)-reads
		if batches == 0 || reads < least*batches {
			return fmt.Errorf("%d reads in %d batches, want %d in each", reads, batches, least)
		}
		return nil
	})
}

func startForConvoys(t *testing.T, overrides ...string) *proxy {
	t.Helper()
	p := start(t, append(overrides, database(fmt.Sprint("pool_size = ", convoyPool), `route = "primary"`))...)
	p.setup(batchSchema)
	return p
}

// batchScenes have reader 1 of four misbehave.
var batchScenes = []struct {
	name, act string
	play      func(v *batchRig)
}{
	{"fails", "fail", func(v *batchRig) {
		v.answered(0, 2, 3)
		v.readers[1].collect(1).fails(v.t, "22012", "division by zero")
	}},
	{"has a huge result that it does not read", "huge", func(v *batchRig) {
		v.answered(0, 2, 3)
		v.answeredHuge(1)
	}},
	{"loses the server", "block", func(v *batchRig) {
		v.answered(0)
		v.locker.value("SELECT pg_terminate_backend(" + v.pid + ")")
		v.unlock()
		v.answered(1, 2, 3)
		v.awaitBackends(0, "pid = "+v.pid)
	}},
	{"blocks", "block", func(v *batchRig) {
		v.answered(0, 2, 3)
		v.unlock()
		v.answered(1)
	}},
	{"cancels", "block", func(v *batchRig) {
		v.answered(0)
		v.readers[1].cancel()
		v.readers[1].collect(1).fails(v.t, "57014", "user request")
		v.answered(2, 3)
	}},
	{"disconnects", "block", func(v *batchRig) {
		v.answered(0)
		v.readers[1].drop()
		v.unlock()
		v.answered(2, 3)
		v.reconnect(1)
	}},
}

func TestANeighbourInABatchHarmsNobody(t *testing.T) {
	t.Parallel()
	for _, form := range readForms {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			p := startForConvoys(t)
			for _, scene := range batchScenes {
				p.inCase(scene.name, func(t *testing.T, p *proxy) {
					v := newBatchRig(p, form, "x", "x", "x", "x")
					v.locker = p.direct()
					stalls := p.metric(batchStalls)
					v.drive(4, []string{"ok", scene.act, "ok", "ok"},
						func() { v.locker.value("BEGIN; LOCK gate") },
						func() { scene.play(v); v.unlock() })
					if scene.name == "blocks" && p.metric(batchStalls) == stalls {
						t.Error("no stall was counted")
					}
				})
			}
		})
	}
}

func TestABatchKeepsEachClientsSession(t *testing.T) {
	t.Parallel()
	p := startForConvoys(t)
	acts := []string{"ok", "ok", "ok", "ok", "ok"}
	for _, form := range readForms {
		p.inCase(form, func(_ *testing.T, p *proxy) {
			v := newBatchRig(p, form, "x", "y", "x", "y", "x")
			v.drive(len(acts), acts, func() {}, func() { v.answered(0, 1, 2, 3, 4) })
		})
		p.inCase(form+" and the unnamed statement", func(t *testing.T, p *proxy) {
			v := newBatchRig(p, form, "x", "x", "x")
			v.earlier = true
			v.drive(3, acts[:3], func() {}, func() {
				v.answered(0, 1, 2)
				for i, c := range v.readers {
					switch got := c.do(bind("", "7", "ok"), execute, syncMsg); form {
					case "simple":
						got.fails(t, "26000", "unnamed prepared statement")
					case "extended":
						testkit.MustEqual(t, "the batch's statement", got.value(t), "7 for x")
					default:
						testkit.MustEqual(t, "the earlier statement", got.value(t), fmt.Sprint("7ok", i))
					}
				}
			})
		})
	}
}

func TestMaxBatchOfOneFormsNoBatch(t *testing.T) {
	t.Parallel()
	p := startForConvoys(t, routing("max_batch = 1"))
	for _, form := range readForms {
		v := newBatchRig(p, form, "x", "x", "x", "x")
		v.line(12, "ok", "ok", "ok", "ok")
		v.release()
		v.answered(0, 1, 2, 3)
	}
	testkit.MustEqual(t, "batches", p.metric(batchesRun), 0)
}

func TestBatchesUnderLoadAnswerEachOwnQuestion(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2"))
	p.setup(batchSchema)
	ctx, cancel := context.WithTimeout(t.Context(), 2*testkit.Patience)
	defer cancel()
	var (
		clients sync.WaitGroup
		enough  atomic.Bool
	)
	defer clients.Wait()
	defer enough.Store(true)
	for id := range 30 {
		clients.Go(func() {
			if err := askUnderLoad(ctx, p.dsn(sandbox.AppUser), id, &enough); err != nil {
				t.Errorf("client %d: %v", id, err)
			}
		})
	}
	testkit.Eventually(t, func() error {
		if n := p.metric(batchesRun); n < 100 && !t.Failed() {
			return fmt.Errorf("only %d batches", n)
		}
		return nil
	})
}

// askUnderLoad is one client. Of every five, one fails at times and one cancels.
func askUnderLoad(ctx context.Context, dsn string, id int, enough *atomic.Bool) error {
	const sql = "SELECT answer($1, $2)"
	tenant := fmt.Sprint("t", id%2)
	conn, err := pgconn.Connect(ctx, dsn+"&options=-c%20app.tenant%3D"+tenant)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Prepare(ctx, "read", sql, nil); err != nil {
		return err
	}
	for round := 0; round < 40 || !enough.Load(); round++ {
		n, act, allowed := strconv.Itoa(id*1000000+round), "ok", ""
		var canceller sync.WaitGroup
		var cancelErr error
		switch {
		case round%4 != 3:
		case id%5 == 0:
			act, allowed = "fail", "22012"
		case id%5 == 1:
			allowed = "57014"
			canceller.Go(func() { cancelErr = conn.CancelRequest(ctx) })
		}
		result, params := new(pgconn.Result), [][]byte{[]byte(n), []byte(act)}
		switch readForms[id%3] {
		case "simple":
			var all []*pgconn.Result
			if all, result.Err = conn.Exec(ctx, fmt.Sprintf("SELECT answer(%s, '%s')", n, act)).ReadAll(); result.Err == nil {
				result = all[0]
			}
		case "extended":
			result = conn.ExecParams(ctx, sql, params, nil, nil, nil).Read()
		default:
			result = conn.ExecPrepared(ctx, "read", params, nil, nil).Read()
		}
		canceller.Wait()
		if failure, ok := errors.AsType[*pgconn.PgError](result.Err); ok && failure.Code == allowed {
			continue
		}
		if err := errors.Join(cancelErr, result.Err, testkit.Equal("act "+act, fmt.Sprintf("%s", result.Rows), "[["+n+" for "+tenant+"]]")); err != nil {
			return err
		}
	}
	return nil
}

func TestABatchedReadThatDDLHasMadeAWriteRunsOnce(t *testing.T) {
	t.Parallel()
	p := startForConvoys(t, database(`catalog_refresh = "1h"`))
	p.setup(`CREATE TABLE log (n int); CREATE FUNCTION note(n int) RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES (n) RETURNING n'`)
	v := newBatchRig(p, "simple", "x", "x", "x", "x")
	v.locker = p.direct()
	migrator := p.direct()
	_, reading, _ := strings.Cut(batchSchema, "\tCREATE ")
	writing := strings.Replace(reading, "RETURN n ||", "RETURN note(n) ||", 1)
	v.drive(4, []string{"ok", "block", "ok", "ok"}, func() {
		migrator.value("CREATE OR REPLACE " + writing)
		v.locker.value("BEGIN; LOCK gate")
	}, func() {
		v.answered(2, 3)
		v.unlock()
		v.answered(0, 1)
		p.awaitBackends(0, "state = 'active' AND usename = 'app'")
		testkit.MustEqual(t, "rows written", migrator.value("SELECT count(*) FROM log"), "4")
		migrator.value("TRUNCATE log; CREATE OR REPLACE " + reading)
	})
}
