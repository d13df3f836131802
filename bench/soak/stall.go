package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/deploy/sandbox"
)

// stall has clients ask for a large result and never read it. Some are in the load's
// pools, which must go on serving. Others hold all of the narrow pool on the primary,
// and must give way to a writer soon after stall_timeout.
func stall(ctx context.Context, s *soak, _ *result) error {
	const (
		read  = "select generate_series(1, 200000), repeat('x', 1000) as stalling"
		write = "begin; insert into orders values ('stalled'); " + read
		// slack is for pgtandem to notice a stall, and for a busy machine.
		slack = 5 * time.Second
	)
	type reader struct{ dsn, sql string }
	readers := slices.Concat(slices.Repeat([]reader{{s.witnessDSN(), write}}, narrowPoolSize), slices.Repeat([]reader{{s.appDSN(), read}}, 2))
	var sockets []net.Conn
	for i, r := range readers {
		conn, err := pgconn.Connect(ctx, r.dsn)
		if err != nil {
			return err
		}
		defer conn.Conn().Close()
		sockets = append(sockets, conn.Conn())
		mark := fmt.Sprintf("_%d", i)
		conn.Exec(context.WithoutCancel(ctx), r.sql+mark) // sends it, and the answer is never read
		err = until(ctx, "a reader to block its server", func(ctx context.Context) (bool, error) {
			n, err := s.sessions(ctx, "wait_event = 'ClientWrite' and query like '%as stalling"+mark+"'")
			return n > 0, err
		})
		if err != nil {
			return err
		}
	}
	serving, cancel := context.WithTimeout(ctx, stallTimeout+slack)
	defer cancel()
	if err := execute(serving, s.witnessDSN(), "update counter set n = n + 1"); err != nil {
		return fmt.Errorf("a writer behind stalled readers: %w", err)
	}
	if err := s.load.Settle(serving); err != nil {
		return fmt.Errorf("the load beside stalled readers: %w", err)
	}
	for _, socket := range sockets {
		socket.Close()
	}
	err := until(ctx, "the work of stalled readers to end", func(ctx context.Context) (bool, error) {
		n, err := s.sessions(ctx, "state <> 'idle' and query like '%as stalling%'")
		return n == 0, err
	})
	if err != nil {
		return err
	}
	rows, err := s.primary.Query(ctx, sandbox.Database, "select from orders where tenant = 'stalled'")
	if len(rows) > 0 {
		return errors.New("the transaction of a stalled reader was committed")
	}
	return err
}
