package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"pgtandem/deploy/sandbox"
)

// changeCommitDefault makes commits asynchronous under connected clients, first for
// the server and then for their role. No read may miss a write.
func changeCommitDefault(ctx context.Context, s *soak, _ *result) error {
	writer, err := pgx.Connect(ctx, s.appDSN())
	if err != nil {
		return err
	}
	defer func() { writer.Close(ctx) }()
	// A reload changes open connections, and a role's default only new logins.
	reloadServer := func() error { return s.primary.Exec(ctx, "postgres", "select pg_reload_conf()") }
	reconnect := func() error {
		if err := execute(ctx, s.consoleDSN(), "RECONNECT"); err != nil {
			return err
		}
		next, err := pgx.Connect(ctx, s.appDSN())
		if err == nil {
			writer.Close(ctx)
			writer = next
		}
		return err
	}
	for _, scope := range []struct {
		alter string
		apply func() error
	}{{"alter system", reloadServer}, {"alter role " + sandbox.AppUser, reconnect}} {
		for _, step := range []struct{ change, want string }{{"set synchronous_commit = off", "off"}, {"reset synchronous_commit", "on"}} {
			if err := errors.Join(s.primary.Exec(ctx, "postgres", scope.alter+" "+step.change), scope.apply()); err != nil {
				return err
			}
			if err := readOwnWrites(ctx, writer, step.want); err != nil {
				return fmt.Errorf("%s %s: %w", scope.alter, step.change, err)
			}
			if err := s.linger(ctx, time.Second); err != nil {
				return err
			}
		}
	}
	// The next fault may be a failover, which would lose asynchronous commits.
	return errors.Join(s.load.Settle(ctx), s.cluster.CatchUp(ctx))
}

// readOwnWrites goes on until some writes have run with the given synchronous_commit.
func readOwnWrites(ctx context.Context, conn *pgx.Conn, mode string) error {
	return until(ctx, "writes with synchronous_commit = "+mode, func(ctx context.Context) (bool, error) {
		all := true
		for range 10 {
			var wrote, read int
			var used string
			if err := conn.QueryRow(ctx, "update counter set n = n + 1 returning n, current_setting('synchronous_commit')").Scan(&wrote, &used); err != nil {
				return false, err
			}
			if err := conn.QueryRow(ctx, "select n from counter").Scan(&read); err != nil {
				return false, err
			}
			if read != wrote {
				return false, fmt.Errorf("stale read: got %d after writing %d", read, wrote)
			}
			all = all && used == mode
		}
		return all, nil
	})
}

// changeIsolationDefault raises and lowers the default isolation of a role, whose transactions may
// move from a replica at their first write. Each client must keep the level of its login.
func changeIsolationDefault(ctx context.Context, s *soak, _ *result) error {
	clients := map[pgx.TxIsoLevel]*pgx.Conn{}
	defer func() {
		for _, conn := range clients {
			conn.Close(ctx)
		}
	}()
	for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.ReadCommitted} {
		err := s.primary.Exec(ctx, "postgres", fmt.Sprintf("alter role %s set default_transaction_isolation = '%s'", witnessUser, level))
		if err := errors.Join(err, s.cluster.CatchUp(ctx), execute(ctx, s.consoleDSN(), "RECONNECT "+narrowDatabase)); err != nil {
			return err
		}
		conn, err := pgx.Connect(ctx, s.witnessDSN())
		if err != nil {
			return err
		}
		clients[level] = conn
		for range 5 {
			for want, conn := range clients {
				if used, err := s.contend(ctx, conn); err != nil {
					return err
				} else if used != want {
					return fmt.Errorf("a client that logged in at %s ran at %s", want, used)
				}
			}
		}
	}
	return nil
}

// contend reads a row, lets another client update it, and updates it too. The outcome
// must be that of the isolation level at which it read, which it returns.
func (s *soak) contend(ctx context.Context, conn *pgx.Conn) (level pgx.TxIsoLevel, err error) {
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		var n int
		if err := tx.QueryRow(ctx, "select n, current_setting('transaction_isolation') from counter").Scan(&n, &level); err != nil {
			return err
		}
		if err := execute(ctx, s.appDSN(), "update counter set n = n + 1"); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "update counter set n = $1", n+1)
		return err
	})
	switch {
	case level == pgx.RepeatableRead && err == nil:
		return level, errors.New("lost update: a repeatable read overwrote a concurrent update")
	case level == pgx.RepeatableRead && hasCode(err, "40001"):
		return level, nil
	}
	return level, err
}
