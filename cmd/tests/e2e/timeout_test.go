package e2e

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
)

func TestStatementTimeoutBlamesNoNode(t *testing.T) {
	t.Parallel()
	p := start(t, database(`statement_timeout = "300ms"`))
	p.setup("CREATE TABLE t (id int)")
	holder, c := p.direct(), p.connect()
	holder.value("BEGIN; LOCK t")
	c.query("INSERT INTO t VALUES (1)").fails(t, "57014", "statement timeout")
	c.queue(extended(sleep)...).do(syncMsg).fails(t, "57014", "statement timeout")
	c.query("BEGIN; INSERT INTO t VALUES (2)").expect(t, "Complete BEGIN", "ERROR 57014", "Ready E")
	holder.value("ROLLBACK")
	testkit.MustEqual(t, "rows", holder.value("SELECT count(*) FROM t"), "0")
	testkit.MustEqual(t, "nodes up", p.metric("pgtandem_node_up"), 3)
	testkit.MustEqual(t, "reads that ran again", p.metric("pgtandem_read_retries_total"), 0)
}

func TestIdleTransactionTimeout(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, database(`idle_transaction_timeout = "300ms"`))
	p.setup("CREATE TABLE t (id int)")
	idle, c := p.connect(), p.connect()
	c.value("BEGIN; INSERT INTO t SELECT 1 FROM pg_sleep(0.5)") // running is not idle
	c.until("EOF").fails(t, "25P03", "idle-in-transaction")
	testkit.MustEqual(t, "rows", idle.value("SELECT count(*) FROM t"), "0")
}

func TestClientIdleTimeout(t *testing.T) {
	t.Parallel()
	p := start(t)
	busy := p.connect()
	busy.value("BEGIN")
	p.reconfigure(database(`client_idle_timeout = "200ms"`))

	// Unlike connect, this sends nothing after the login, which might come too late.
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	idle, err := pgconn.Connect(ctx, p.dsn("app"))
	testkit.Must(t, err)
	defer idle.Close(ctx)
	testkit.WantError(t, idle.WaitForNotification(ctx), "idle-session timeout (SQLSTATE 57P05)")

	busy.value("SELECT 1; COMMIT")
	busy.until("EOF").fails(t, "57P05", "idle-session")
}
