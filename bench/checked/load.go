// Package checked runs a load that knows what every answer must be, for tests
// that inject faults beneath it.
//
// Every answer must reflect the session setting that is its client's own.
// A read must answer its own question, and see the writes acknowledged before it
// began: it looks for the latest ones of all clients, and its own client's last.
// A write has a unique id and the table no constraint, so that doubling shows.
// Transactions run in the helpers of pgx and database/sql, and no operation may
// leave its connection in a transaction block.
package checked

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// Options describes a load.
type Options struct {
	// DSNs are shared out among the clients. One that cannot connect again tries
	// the next.
	DSNs    []string
	Clients int
	// Plain is how many of them make no setting. Their requests go to a server
	// with no preparation, so that a fault meets more of them in flight.
	Plain int
	// Listeners is how many of the first also listen, and check that they get every notification once. Pinned is
	// how many of the last hold an advisory lock. Neither kind can outlast the loss of a primary.
	Listeners, Pinned int
	// Seed decides each client's sequence of operations.
	Seed uint64
	// Think is a client's mean pause between operations.
	Think time.Duration
}

// Load is a running set of clients. Its methods are safe for concurrent use.
type Load struct {
	options Options
	configs []*pgx.ConnConfig
	run     int64 // tells its rows from those of other loads
	clients []*client
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	total, lap Stats
	latest     []int64 // ids of the writes last acknowledged, oldest first
	violations violations
	notified   int // how many notifications have been sent
}

// Prepare creates the table, unless it exists. Loads can share it. Give it the
// login that the load will use.
func Prepare(ctx context.Context, dsn string) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.PgConn().Exec(ctx, `
		create table if not exists checked_writes (run bigint not null, id bigint not null, part int not null);
		create index if not exists checked_writes_id on checked_writes (run, id)`).Close()
}

// Start returns once every client is connected. They run until Stop, or until
// ctx ends, which aborts what they are doing.
func Start(ctx context.Context, options Options) (*Load, error) {
	if len(options.DSNs) == 0 || options.Clients < 1 || options.Think < 0 {
		return nil, errors.New("checked: a load needs a DSN, a client, and a think time that is not negative")
	}
	l := &Load{options: options, run: rand.Int64(), total: newStats(), lap: newStats()}
	for _, dsn := range options.DSNs {
		config, err := pgx.ParseConfig(dsn)
		if err != nil {
			return nil, fmt.Errorf("checked: %w", err)
		}
		l.configs = append(l.configs, config)
	}
	var logins errgroup.Group
	logins.SetLimit(8)
	for i := range options.Clients {
		c := &client{load: l, number: i, target: i, random: rand.New(rand.NewPCG(options.Seed, uint64(i)))}
		l.clients = append(l.clients, c)
		logins.Go(func() error { return c.connect(ctx) })
	}
	if err := logins.Wait(); err != nil {
		for _, c := range l.clients {
			c.disconnect(ctx)
		}
		return nil, fmt.Errorf("checked: %w", err)
	}
	stopping, stop := context.WithCancel(ctx)
	l.stop = stop
	for _, c := range l.clients {
		l.running.Go(func() { c.work(ctx, stopping.Done()) })
	}
	if options.Listeners > 0 {
		l.running.Go(func() { l.notify(ctx, stopping.Done()) })
	}
	return l, nil
}

// Stop lets the operations under way end, and disconnects the clients. Stopping
// twice is harmless.
func (l *Load) Stop() Stats {
	l.stop()
	l.running.Wait()
	return l.Stats()
}

// Await returns when so many more reads and writes have succeeded.
func (l *Load) Await(ctx context.Context, reads, writes int) error {
	l.mu.Lock()
	reads, writes = reads+l.total.Reads, writes+l.total.Writes
	l.mu.Unlock()
	if !l.poll(ctx, func() bool { return l.total.Reads >= reads && l.total.Writes >= writes }) {
		return fmt.Errorf("checked: waiting for %d reads and %d writes, got %v: %w", reads, writes, l.Stats(), ctx.Err())
	}
	return nil
}

// Settle returns when every operation now under way has ended and is counted.
func (l *Load) Settle(ctx context.Context) error {
	now := time.Now()
	older := func(c *client) bool { return !c.busySince.IsZero() && c.busySince.Before(now) }
	if !l.poll(ctx, func() bool { return !slices.ContainsFunc(l.clients, older) }) {
		return fmt.Errorf("checked: operations are still under way: %w", ctx.Err())
	}
	return nil
}

// AwaitEach returns when every client has succeeded in a further operation.
func (l *Load) AwaitEach(ctx context.Context) error {
	now := time.Now()
	var unserved []int
	served := l.poll(ctx, func() bool {
		unserved = unserved[:0]
		for _, c := range l.clients {
			if c.servedAt.Before(now) {
				unserved = append(unserved, c.number)
			}
		}
		return len(unserved) == 0
	})
	if !served {
		return fmt.Errorf("checked: the clients %v no longer succeed: %w", unserved, ctx.Err())
	}
	return nil
}

// poll reports whether done, which runs under the lock, came true in time.
func (l *Load) poll(ctx context.Context, done func() bool) bool {
	for {
		l.mu.Lock()
		ok := done()
		l.mu.Unlock()
		if ok {
			return true
		}
		if !sleep(ctx.Done(), 2*time.Millisecond) {
			return false
		}
	}
}

// sleep reports whether d passed before stop was closed.
func sleep(stop <-chan struct{}, d time.Duration) bool {
	select {
	case <-stop:
		return false
	default:
	}
	select {
	case <-stop:
		return false
	case <-time.After(d):
		return true
	}
}
