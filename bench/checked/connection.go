package checked

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// A connection is one session, as each layer of the driver sees it. Nothing replaces
// it behind the client's back. Only one goroutine may use it.
type connection struct {
	*pgconn.PgConn
	pgx *pgx.Conn
	sql *sql.Conn
	db  *sql.DB
}

func open(ctx context.Context, config *pgx.ConnConfig) (*connection, error) {
	c := &connection{}
	c.db = stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(_ context.Context, conn *pgx.Conn) error {
		c.pgx, c.PgConn = conn, conn.PgConn()
		return nil
	}))
	var err error
	if c.sql, err = c.db.Conn(ctx); err != nil {
		return nil, errors.Join(err, c.db.Close())
	}
	return c, nil
}

func (c *connection) close(ctx context.Context) {
	c.Close(ctx)
	c.sql.Close()
	c.db.Close()
	<-c.CleanupDone()
}

// withPgx runs body in a transaction. It sends no ROLLBACK after a failed BEGIN.
func (c *connection) withPgx(ctx context.Context, readOnly bool, body func() error) error {
	var options pgx.TxOptions
	if readOnly {
		options.AccessMode = pgx.ReadOnly
	}
	return pgx.BeginTxFunc(ctx, c.pgx, options, func(pgx.Tx) error { return body() })
}

// withDatabaseSQL is like withPgx.
func (c *connection) withDatabaseSQL(ctx context.Context, readOnly bool, body func() error) error {
	// Given a context that ends, database/sql would roll back from another goroutine.
	socket := c.Conn()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	tx, err := c.sql.BeginTx(context.WithoutCancel(ctx), &sql.TxOptions{ReadOnly: readOnly})
	if err != nil {
		return err
	}
	if err := body(); err != nil {
		_ = tx.Rollback() // if it fails, the driver closes the connection
		return err
	}
	return tx.Commit()
}
