//go:build drivers

package drivers

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"pgtandem/cmd/tests/testkit"
)

func TestPgx(t *testing.T) {
	p := start(t)
	pool, err := pgxpool.New(p.ctx, fmt.Sprint(p.url(p.database), "?pool_max_conns=", clients))
	testkit.Must(t, err)
	defer pool.Close()
	_, err = pool.Exec(p.ctx, "CREATE TABLE item (id serial PRIMARY KEY, owner int NOT NULL, n int NOT NULL, UNIQUE (owner, n))")
	testkit.Must(t, err)
	group, ctx := errgroup.WithContext(p.ctx)
	for owner := range clients {
		group.Go(func() error { return pgxWork(ctx, pool, owner) })
	}
	testkit.Must(t, group.Wait())
	if n := pool.Stat().TotalConns(); n <= poolSize {
		t.Errorf("pgxpool opened only %d connections", n)
	}
	p.checkRoutine()
}

const (
	insertItem = "INSERT INTO item (owner, n) VALUES ($1, $2) RETURNING id"
	countItems = "SELECT count(*) FROM item WHERE owner = $1"
)

func pgxWork(ctx context.Context, pool *pgxpool.Pool, owner int) error {
	for n := range 20 {
		var id int
		if err := pool.QueryRow(ctx, insertItem, owner, n).Scan(&id); err != nil {
			return err
		}
		if err := expect(pool.QueryRow(ctx, "SELECT n FROM item WHERE id = $1", id), n); err != nil {
			return fmt.Errorf("read after write: %w", err)
		}
	}

	var batch pgx.Batch
	for n := 20; n < 100; n++ {
		batch.Queue(insertItem, owner, n)
		batch.Queue(countItems, owner).QueryRow(func(row pgx.Row) error { return expect(row, n+1) })
	}
	if err := pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("batch: %w", err)
	}

	var failing pgx.Batch
	for _, n := range []int{-1, 0, -2} {
		failing.Queue(insertItem, owner, n)
	}
	err := pool.SendBatch(ctx, &failing).Close()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "23505" {
		return errors.Join(errors.New("a batch with a duplicate did not fail with 23505"), err)
	}

	rows := pgx.CopyFromSlice(2000, func(i int) ([]any, error) { return []any{owner, 100 + i}, nil })
	if _, err := pool.CopyFrom(ctx, pgx.Identifier{"item"}, []string{"owner", "n"}, rows); err != nil {
		return fmt.Errorf("copy: %w", err)
	}
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		return expect(tx.QueryRow(ctx, countItems, owner), 2100)
	})
}

func expect(row pgx.Row, want int) error {
	var got int
	if err := row.Scan(&got); err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("got %d, want %d", got, want)
	}
	return nil
}
