package checked

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// patience bounds an operation. One that takes longer hangs.
	patience = 90 * time.Second
	// witnesses is how many of the latest acknowledged writes a read looks for.
	witnesses = 8
)

// A statement answers one row: its first argument, the client's setting, and
// what else it has to say.
type statement struct{ name, sql string }

var (
	readStatement = statement{"checked_read", `select $1::bigint, current_setting('checked.client', true), count(*) ` +
		`from checked_writes where run = $2 and id = any($3::bigint[]) and part = 0`}
	writeStatement = statement{"checked_write", `insert into checked_writes (id, run, part) values ($1, $2, $3) ` +
		`returning id, current_setting('checked.client', true), part`}
)

type client struct {
	load   *Load
	number int
	random *rand.Rand
	target int         // chooses the DSN
	conn   *connection // nil while disconnected
	own    []int64     // its last acknowledged write, if any
	writes []write     // by sequence number; Verify reads it once the client has ended

	heard     int       // guarded by load.mu; the number of its last notification
	busySince time.Time // guarded by load.mu; zero between operations
	servedAt  time.Time // guarded by load.mu; when its last successful operation began
}

func (c *client) setting() string {
	if c.number < c.load.options.Plain {
		return ""
	}
	return "client " + strconv.Itoa(c.number)
}

func (c *client) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	config, o := c.load.configs[c.target%len(c.load.configs)].Copy(), &c.load.options
	config.OnNotification = c.hear
	conn, err := open(ctx, config)
	if err != nil {
		return err
	}
	if c.setting() != "" {
		err = conn.Exec(ctx, "set checked.client = '"+c.setting()+"'").Close()
	}
	if err == nil && c.number < o.Listeners {
		err = conn.Exec(ctx, "listen "+c.load.channel()).Close()
	}
	if err == nil && c.number >= o.Clients-o.Pinned {
		err = conn.Exec(ctx, "select pg_advisory_lock_shared(1)").Close()
	}
	for _, s := range []statement{readStatement, writeStatement} {
		if err == nil {
			_, err = conn.Prepare(ctx, s.name, s.sql, nil)
		}
	}
	c.conn = conn
	if err != nil {
		c.disconnect(ctx)
	}
	return err
}

func (c *client) disconnect(ctx context.Context) {
	if c.conn != nil {
		c.conn.close(ctx)
		c.conn = nil
	}
}

func (c *client) work(ctx context.Context, stop <-chan struct{}) {
	defer c.disconnect(ctx)
	for sleep(stop, time.Duration(2*c.random.Float64()*float64(c.load.options.Think))) {
		c.operate(ctx)
		for c.conn == nil && ctx.Err() == nil {
			if err := c.connect(ctx); err != nil {
				c.load.count(func(s *Stats) { s.ConnectErrors++; s.LastError = err.Error() })
				c.target++
				if !sleep(stop, 50*time.Millisecond) {
					return
				}
			}
		}
	}
}

// operate runs one operation and counts it.
func (c *client) operate(parent context.Context) {
	ctx, cancel := context.WithTimeout(parent, patience)
	defer cancel()
	began := c.setBusy(time.Now())
	defer c.setBusy(time.Time{})

	var err error
	kind := c.random.IntN(10)
	switch kind {
	case 0, 1:
		err = c.write(ctx, false)
	case 2:
		err = c.write(ctx, true)
	case 3:
		err = c.readInTransaction(ctx)
	default:
		err = c.read(ctx)
	}
	took := time.Since(began)
	if parent.Err() != nil {
		return
	}
	if ctx.Err() != nil {
		c.violate("hung for %v: %v", patience, err)
	}
	lost := c.conn.IsClosed()
	if !lost && c.conn.TxStatus() != 'I' {
		c.violate("left in a transaction block (status %c) after: %v", c.conn.TxStatus(), err)
	}
	c.load.count(func(s *Stats) {
		s.add(kind <= 2, took, err)
		if lost {
			s.Disconnects++
		}
		if err == nil {
			c.servedAt = began
		}
	})
	if lost {
		c.disconnect(ctx)
	}
}

func (c *client) setBusy(since time.Time) time.Time {
	c.load.mu.Lock()
	defer c.load.mu.Unlock()
	c.busySince = since
	return since
}

func (c *client) read(ctx context.Context) error {
	c.load.mu.Lock()
	ids := slices.Concat(c.load.latest, c.own)
	c.load.mu.Unlock()
	slices.Sort(ids)
	ids = slices.Compact(ids)
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
	count, err := c.ask(ctx, readStatement, c.random.Int64(), "{"+list+"}")
	if err == nil && count != strconv.Itoa(len(ids)) {
		c.violate("stale or wrong read: found %s rows of the %d acknowledged writes %v", count, len(ids), ids)
	}
	return err
}

func (c *client) readInTransaction(ctx context.Context) error {
	return c.transact(ctx, true, func() error {
		if err := c.read(ctx); err != nil {
			return err
		}
		return c.read(ctx)
	})
}

// transact leaves BEGIN, COMMIT and ROLLBACK to one of the drivers' helpers.
func (c *client) transact(ctx context.Context, readOnly bool, body func() error) error {
	helper := c.conn.withPgx
	if c.random.IntN(2) == 0 {
		helper = c.conn.withDatabaseSQL
	}
	err := helper(ctx, readOnly, body)
	if errors.Is(err, pgx.ErrTxCommitRollback) {
		c.violate("wrong answer: COMMIT was answered with ROLLBACK, although nothing had failed")
	}
	return err
}

// write inserts a row, or two in a transaction, and records what it was told.
func (c *client) write(ctx context.Context, transaction bool) error {
	id := writeID(c.number, len(c.writes))
	c.writes = append(c.writes, write{transaction: transaction, outcome: rolledBack})
	var err error
	if transaction {
		committing := false
		err = c.transact(ctx, false, func() error {
			for _, part := range []string{"0", "1"} {
				if _, err := c.ask(ctx, writeStatement, id, part); err != nil {
					return err
				}
			}
			committing = true
			return nil
		})
		if !committing {
			return err
		}
	} else {
		_, err = c.ask(ctx, writeStatement, id, "0")
	}
	c.writes[len(c.writes)-1].outcome = outcomeOf(err)
	if err == nil {
		c.own = append(c.own[:0], id)
		l := c.load
		l.mu.Lock()
		defer l.mu.Unlock()
		l.latest = append(l.latest[max(0, len(l.latest)+1-witnesses):], id)
	}
	return err
}

// outcomeOf says what the answer to a commit promises.
func outcomeOf(err error) outcome {
	if err == nil {
		return acknowledged
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Severity == "ERROR" && e.Code != "08007" {
		return rolledBack
	}
	return unknown
}

// ask runs s in one of the three protocols, checks that the answer is to this
// question and this client, and returns its last column.
func (c *client) ask(ctx context.Context, s statement, question int64, last string) (string, error) {
	first, run := strconv.FormatInt(question, 10), strconv.FormatInt(c.load.run, 10)
	arguments := [][]byte{[]byte(first), []byte(run), []byte(last)}
	var rows [][][]byte
	var err error
	switch c.random.IntN(3) {
	case 0:
		var results []*pgconn.Result
		results, err = c.conn.Exec(ctx, strings.NewReplacer("$1", first, "$2", run, "$3", "'"+last+"'").Replace(s.sql)).ReadAll()
		for _, result := range results {
			rows = append(rows, result.Rows...)
		}
	case 1:
		result := c.conn.ExecParams(ctx, s.sql, arguments, nil, nil, nil).Read()
		rows, err = result.Rows, result.Err
	default:
		result := c.conn.ExecPrepared(ctx, s.name, arguments, nil, nil).Read()
		rows, err = result.Rows, result.Err
	}
	if err != nil {
		return "", err
	}
	if len(rows) != 1 || len(rows[0]) != 3 || string(rows[0][0]) != first || string(rows[0][1]) != c.setting() {
		c.violate("wrong answer: %s %s got %q", s.name, first, rows)
		return "", errors.New("wrong answer")
	}
	return string(rows[0][2]), nil
}

func (c *client) violate(format string, args ...any) {
	c.load.mu.Lock()
	defer c.load.mu.Unlock()
	c.load.violations.add(fmt.Errorf("%s client %d: %s", time.Now().Format("15:04:05.000"), c.number, fmt.Sprintf(format, args...)))
}
