package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// stamps are ways for a trigger to change the setting that every client of the load checks.
var stamps = []string{
	"perform set_config('checked.client', new.tenant, false)",
	"execute format('select %I(%L, $1, false)', 'set_config', 'checked.client') using new.tenant",
}

// migrate adds a trigger that changes a setting, and drops it again, while tenants
// insert through the load's pools. Each must keep its own, and nobody else may get it.
// The load's table gains and loses a column meanwhile.
func migrate(ctx context.Context, s *soak, _ *result) error {
	var stamped atomic.Int64
	var done atomic.Bool
	group, ctx := errgroup.WithContext(ctx)
	for i := range 4 {
		group.Go(func() error {
			for visit := 0; !done.Load(); visit++ {
				if err := s.order(ctx, fmt.Sprintf("tenant %d.%d", i, visit), &stamped); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer done.Store(true)
		if err := s.linger(ctx, time.Second); err != nil {
			return err
		}
		err := execute(ctx, s.appDSN(), "alter table checked_writes add column note text", `
			create function stamp() returns trigger language plpgsql as $$
				begin `+stamps[s.random.IntN(len(stamps))]+`; new.stamped = true; return new; end $$;
			create trigger stamp before insert on orders for each row execute function stamp()`)
		if err != nil {
			return err
		}
		err = until(ctx, "the trigger to run", func(context.Context) (bool, error) { return stamped.Load() >= 100, nil })
		if err := errors.Join(err, s.linger(ctx, 2*time.Second)); err != nil {
			return err
		}
		return execute(ctx, s.appDSN(), "drop function stamp() cascade", "alter table checked_writes drop column note", "truncate orders")
	})
	return group.Wait()
}

// order connects as a tenant and inserts some rows. It counts those that the trigger saw.
func (s *soak) order(ctx context.Context, tenant string, count *atomic.Int64) error {
	conn, err := pgx.Connect(ctx, s.appDSN())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	want := ""
	for range 20 {
		var got string
		if err := conn.QueryRow(ctx, "select coalesce(current_setting('checked.client', true), '')").Scan(&got); err != nil {
			return err
		}
		if got != want {
			return fmt.Errorf("%s has the setting %q, want %q", tenant, got, want)
		}
		var stamped bool
		if err := conn.QueryRow(ctx, "insert into orders (tenant) values ($1) returning stamped", tenant).Scan(&stamped); err != nil {
			return err
		}
		if stamped {
			want = tenant
			count.Add(1)
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
