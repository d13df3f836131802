package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

const (
	// steadyTimes multiplies -duration, since a large catalog is checked only every few seconds.
	steadyTimes = 5
	// steadyPace is the time between two statements in the steady state.
	steadyPace = 5 * time.Millisecond
	// visitsPerDatabase is how often each database's client writes and reads.
	visitsPerDatabase = 2
)

// connect logs in with a change to the endpoint's parameters.
func (e *endpoint) connect(ctx context.Context, change func(*pgconn.Config)) (*pgconn.PgConn, error) {
	config, err := pgconn.ParseConfig(e.dsn)
	if err != nil {
		return nil, err
	}
	change(config)
	return pgconn.ConnectConfig(ctx, config)
}

// ask times a query, each of whose statements must give the one value.
func ask(ctx context.Context, conn *pgconn.PgConn, sql, want string) (time.Duration, error) {
	start := time.Now()
	results, err := conn.Exec(ctx, sql).ReadAll()
	elapsed := time.Since(start)
	if err != nil {
		return 0, err
	}
	for _, result := range results {
		if len(result.Rows) != 1 || string(result.Rows[0][0]) != want {
			return 0, fmt.Errorf("%s gave %q, want %s", sql, result.Rows, want)
		}
	}
	return elapsed, nil
}

func tenantInsert(table, id int) string {
	return fmt.Sprintf("insert into t%d values (%d) returning tenant;", table, id)
}

// tenants measures what the catalog costs when each client has a schema of so many tables.
func (b *bench) tenants(ctx context.Context, w workload, e *endpoint, tables int) (sample, error) {
	ctx, cancel := within(ctx, patience*b.deadline+steadyTimes*b.duration)
	defer cancel()
	s := sample{}
	conns := make([]*pgconn.PgConn, w.clients)
	delays := make([]float64, w.clients)
	for tenant := range conns {
		name := strconv.Itoa(tenant)
		conn, err := e.connect(ctx, func(c *pgconn.Config) { c.RuntimeParams["search_path"] = "tenant" + name })
		if err != nil {
			return nil, err
		}
		defer conn.Close(ctx)
		if tenant == 0 { // what a database costs once is no tenant's
			elapsed, err := ask(ctx, conn, "insert into public.common values (1) returning id", "1")
			if err != nil {
				return nil, err
			}
			s[coldStart] = milliseconds(elapsed)
		}
		var times [2]time.Duration
		for i := range times {
			if times[i], err = ask(ctx, conn, tenantInsert(0, 0), name); err != nil {
				return nil, err
			}
		}
		conns[tenant], delays[tenant] = conn, milliseconds(times[0]-times[1])
	}
	slices.Sort(delays)
	quantile := func(q float64) float64 { return delays[int(math.Ceil(q*float64(len(delays))))-1] }
	s[firstP50], s[firstP99], s[firstWorst] = quantile(0.5), quantile(0.99), quantile(1)
	if e.adminPort == 0 {
		return s, nil
	}
	var err error
	s[lookUpCPU], err = b.steadyState(ctx, e, conns, tables, w.size)
	return s, err
}

// steadyState has every tenant write all of its tables. Then it returns the percentage
// of a core that look-ups take while they go on, with random tables and ids.
func (b *bench) steadyState(ctx context.Context, e *endpoint, tenants []*pgconn.PgConn, tables, ids int) (float64, error) {
	var all strings.Builder
	for table := range tables {
		all.WriteString(tenantInsert(table, 0))
	}
	for tenant, conn := range tenants {
		if _, err := ask(ctx, conn, all.String(), strconv.Itoa(tenant)); err != nil {
			return 0, err
		}
	}
	o, err := observe(ctx, e.primary)
	if err != nil {
		return 0, err
	}
	defer o.close()
	write := func(d time.Duration) error {
		pace := time.NewTicker(steadyPace)
		defer pace.Stop()
		for start := time.Now(); time.Since(start) < d; <-pace.C {
			tenant := rand.IntN(len(tenants))
			if _, err := ask(ctx, tenants[tenant], tenantInsert(rand.IntN(tables), rand.IntN(ids)), strconv.Itoa(tenant)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := write(b.warmup); err != nil {
		return 0, err
	}
	used, elapsed, err := o.lookUpCPUDuring(ctx, func() error { return write(steadyTimes * b.duration) })
	return 100 * used.Seconds() / elapsed.Seconds(), err
}

// databases has a client of each database log in, write and read, all at once.
func (b *bench) databases(ctx context.Context, w workload, e *endpoint) (sample, error) {
	ctx, cancel := within(ctx, patience*b.deadline)
	defer cancel()
	o, err := observe(ctx, e.primary)
	if err != nil {
		return nil, err
	}
	defer o.close()
	start := time.Now()
	clients, clientCtx := errgroup.WithContext(ctx)
	for i := range w.size {
		clients.Go(func() error { return e.visitDatabase(clientCtx, databaseName(i)) })
	}
	var watcher errgroup.Group
	var peak int
	watcher.Go(func() (err error) {
		peak, err = o.peakConnections(ctx, clientCtx.Done())
		return err
	})
	err = clients.Wait()
	elapsed := time.Since(start)
	if watchErr := watcher.Wait(); err == nil {
		err = watchErr
	}
	return sample{totalTime: milliseconds(elapsed), connections: float64(peak)}, err
}

func (e *endpoint) visitDatabase(ctx context.Context, name string) error {
	conn, err := e.connect(ctx, func(c *pgconn.Config) { c.Database = name })
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for visit := range visitsPerDatabase {
		if _, err := ask(ctx, conn, "insert into visits values (1) returning current_database()", name); err != nil {
			return err
		}
		if _, err := ask(ctx, conn, "select count(*) from visits", strconv.Itoa(visit+1)); err != nil {
			return err
		}
	}
	return nil
}

// addPartitions times a migration that adds partitions to a table in use, each in its own transaction.
func (b *bench) addPartitions(ctx context.Context, w workload, e *endpoint) (sample, error) {
	ctx, cancel := within(ctx, patience*b.deadline)
	defer cancel()
	conn, err := pgconn.Connect(ctx, e.dsn)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	if _, err := ask(ctx, conn, "select count(*) from fixture.events", "0"); err != nil {
		return nil, err
	}
	start := time.Now()
	for i := range w.size {
		sql := fmt.Sprintf("create table fixture.events%[1]d partition of fixture.events for values in (%[1]d)", i)
		if err := conn.Exec(ctx, sql).Close(); err != nil {
			return nil, err
		}
	}
	return sample{totalTime: milliseconds(time.Since(start))}, nil
}
