package e2e

import (
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

func TestAwkwardSequencesMatchADirectConnection(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, readOnlyOnReplicas)
	p.reachReplica(p.connect(), "SELECT inet_server_port()")

	p.inCase("a skipped Query that needs the primary", func(t *testing.T, p *proxy) {
		var roles []string
		p.same(func(connect func(...string) *client) {
			c := connect()
			c.value("BEGIN READ ONLY")
			port := c.do(parse("", "SELECT inet_server_port()"),
				&pgproto3.Bind{DestinationPortal: "anchor"}, &pgproto3.Execute{Portal: "anchor"}, syncMsg).value(t)
			roles, c.history = append(roles, p.roleIn(port)), nil
			c.send(describe("missing"), query("SELECT pg_backend_pid()"))
			c.do(syncMsg).expect(t, "ERROR 26000", "Ready E")
			c.query("ROLLBACK").expect(t, "Complete ROLLBACK", "Ready I")
		})
		testkit.MustEqual(t, "node of the portal", roles[1], atReplica)
	})

	p.inCase("RESET ALL restores a read-only startup option", func(t *testing.T, p *proxy) {
		want := []string{"Complete RESET", "Parameter default_transaction_read_only=on", "Ready I"}
		if p.cluster.Version < 14 { // which does not announce that setting
			want = []string{"Complete RESET", "Ready I"}
		}
		p.same(func(connect func(...string) *client) {
			c := connect("options=-c%20default_transaction_read_only%3Don")
			c.value("SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE")
			c.query("RESET ALL").expect(t, want...)
			c.value("SHOW default_transaction_read_only")
		})
	})

	p.inCase("an error before a Query comes without a Sync", func(t *testing.T, p *proxy) {
		p.same(func(connect func(...string) *client) {
			c := connect()
			c.queue(extended("SELECT 1 / n FROM generate_series(0, 0) n")...).send(query("SELECT 1"))
			c.until("ERROR").expect(t, "ParseComplete", "BindComplete", "ERROR 22012")
			c.do(syncMsg).expect(t, "Ready I")
			c.value("SELECT 2")
		})
	})
}
