package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestReplicationPassesThroughToThePrimary(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{
		Replicas: 1, Settings: map[string]string{"wal_level": "logical"},
		HBA: []string{"host replication app,other 127.0.0.1/32 scram-sha-256"},
	})
	p := startOn(t, cluster, database("pool_size = 1"))
	p.inspect("ALTER ROLE app REPLICATION")
	p.setup("CREATE TABLE t (id int)")

	for _, kind := range []string{"true", "database"} {
		_, err := pgconn.Connect(t.Context(), p.dsn("other")+"&replication="+kind)
		if err == nil || !strings.Contains(err.Error(), "42501") {
			t.Fatalf("a role without the right, with replication=%s: %v", kind, err)
		}
	}

	backup := filepath.Join(t.TempDir(), "backup")
	tool(t, "pg_basebackup", "--dbname", p.dsn("app"), "--pgdata", backup, "--checkpoint=fast", "--no-sync")
	label, err := os.ReadFile(filepath.Join(backup, "backup_label"))
	testkit.Must(t, err)
	testkit.MustEqual(t, "taken from the primary", regexp.MustCompile("BACKUP FROM: (primary|master)").Match(label), true)
	if cluster.Version >= 13 { // which brought this program
		tool(t, "pg_verifybackup", "--no-parse-wal", backup)
	}

	tool(t, "pg_recvlogical", "--dbname", p.dsn("app"), "--slot=s", "--create-slot")
	c := p.connect()
	c.value("INSERT INTO t VALUES (42)")
	end := p.inspect("SELECT pg_current_wal_lsn()")
	c.value("BEGIN; INSERT INTO t VALUES (43)") // the pool is full from here on
	changes := tool(t, "pg_recvlogical", "--dbname", p.dsn("app"), "--slot=s", "--start", "--no-loop", "--file=-", "--endpos="+end)
	if !strings.Contains(changes, "INSERT: id[integer]:42") {
		t.Fatalf("got the changes:\n%s", changes)
	}

	logical := p.connect("replication=database")
	logical.send(query(sleep))
	p.awaitBackends(1, "wait_event = 'PgSleep'")
	logical.cancel()
	logical.collect(1).fails(t, "57014", "")

	promoted, err := cluster.Failover(t.Context(), cluster.Nodes[0])
	testkit.Must(t, err)
	logical.until("EOF").fails(t, "57P01", "primary")
	testkit.MustEqual(t, "node", p.connect("replication=database").value(whichNode), fmt.Sprint(promoted.Port))
}
