package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/deploy/sandbox"
)

// Witnesses are extra clients with which a fault checks its own effects. They have a role
// of their own, so that a fault can change or bar it without disturbing the load.
const (
	witnessUser     = "witness"
	witnessPassword = "witness-secret"
)

func (r *rig) prepareWitnesses(ctx context.Context) error {
	err := r.primary.Exec(ctx, sandbox.Database, fmt.Sprintf(`
		create role %[1]s login password '%s';
		set role %s;
		create table counter as select 0 as n;
		create table orders (tenant text not null, stamped boolean not null default false);
		grant all on counter, orders to %[1]s`, witnessUser, witnessPassword, sandbox.AppUser))
	return errors.Join(err, r.cluster.CatchUp(ctx))
}

func (r *rig) witnessDSN() string { return r.dsn(witnessUser, witnessPassword, narrowDatabase) }

// execute runs each of the statements by itself, on one new connection.
func execute(ctx context.Context, dsn string, statements ...string) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, sql := range statements {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

func hasCode(err error, code string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == code
}
