//go:build programs

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const (
	switchBouncer = `[databases]
app = host=127.0.0.1 port=%[1]d pool_size=1 reserve_pool_size=1 timezone=Asia/Tokyo connect_query='SET search_path = ''a,b'', public'
capped = host=127.0.0.1 port=%[1]d dbname=app max_db_connections=2
app_ro = host=127.0.0.1 port=%[2]d dbname=app pool_mode=session
browse = host=127.0.0.1 port=%[1]d dbname=app connect_query='SET default_transaction_read_only = on'
postgres = host=127.0.0.1 port=%[1]d
[users]
other = pool_mode=statement max_user_client_connections=1
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %[3]d
unix_socket_dir =
pool_mode = transaction
reserve_pool_timeout = 0.05
auth_type = hba
auth_hba_file = switch_hba
auth_file = switch_users
auth_user = lookup
auth_dbname = postgres
admin_users = dba
`
	switchHBA = `host pgbouncer all 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 ldap ldapserver=127.0.0.1 ldapport=%d ldapprefix="uid=" ldapsuffix=",dc=example"
`
	// A database's root needs no entry, so each person is one.
	switchPerson = "database ldif\nsuffix \"uid=%[1]s,dc=example\"\nrootdn \"uid=%[1]s,dc=example\"\nrootpw %s\ndirectory %s\n"
)

func TestToolImportKeepsPgBouncersBehaviour(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	cluster, err := sandbox.Start(ctx, sandbox.Options{Replicas: 1})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, cluster.Close()) })
	primary, replica := cluster.Nodes[0], cluster.Nodes[1]
	administer := func(sql string) {
		_, err := primary.Query(ctx, "postgres", sql)
		testkit.Must(t, err)
		testkit.Must(t, cluster.CatchUp(ctx))
	}
	administer("CREATE ROLE lookup LOGIN SUPERUSER PASSWORD 'first'; CREATE ROLE dba LOGIN PASSWORD 'keys'")

	account, err := sandbox.ServerAccount()
	testkit.Must(t, err)
	write := func(name, text string) string {
		path := filepath.Join(cluster.Dir, name)
		testkit.Must(t, account.WriteFile(path, text))
		return path
	}
	var port, ldapPort int
	for _, p := range []*int{&port, &ldapPort} {
		*p, err = sandbox.FreePort()
		testkit.Must(t, err)
	}
	directory := write("slapd.conf", "include /etc/ldap/schema/core.schema\n"+
		fmt.Sprintf(switchPerson, "app", sandbox.AppPassword, cluster.Dir)+fmt.Sprintf(switchPerson, "other", sandbox.OtherPassword, cluster.Dir))
	startDaemon(t, cluster.Dir, ldapPort, "slapd", "-d", "0", "-f", directory, "-h", fmt.Sprint("ldap://127.0.0.1:", ldapPort))
	write("switch_hba", fmt.Sprintf(switchHBA, ldapPort))
	write("switch_users", `"lookup" "first"`)
	ini := write("pgbouncer.ini", fmt.Sprintf(switchBouncer, primary.Port, replica.Port, port))

	code, hcl, summary := runImport(t, "-pgbouncer", ini)
	if code != 0 || !strings.Contains(summary, "0 not supported, 0 unknown") || !strings.Contains(summary, `"app_ro" IS TAKEN FOR A REPLICA'S`) {
		t.Fatal(summary)
	}
	p := spawn(t, os.Args[0], "run", "-config", writeFile(t, hcl))
	p.await("msg=started")
	s := &site{process: p, ctx: ctx, cluster: cluster, front: fmt.Sprint("127.0.0.1:", port)}
	const other = "user=other password=" + sandbox.OtherPassword
	// answer is the first value of the last statement, or else the error's code.
	answer := func(conn *pgconn.PgConn, sql string) string {
		results, err := conn.Exec(ctx, sql).ReadAll()
		if err != nil {
			return testkit.SQLState(err)
		} else if rows := results[len(results)-1].Rows; len(rows) > 0 {
			return string(rows[0][0])
		}
		return ""
	}
	refusal := func(parameters string) string {
		_, err := s.dial(parameters)
		return testkit.SQLState(err)
	}
	const hold = "BEGIN; SELECT txid_current() > 0"

	testkit.WantEqual(t, "a wrong LDAP password", refusal("password=wrong"), "28P01")
	testkit.WantEqual(t, "a role that LDAP lacks", refusal("user=dba password=keys"), "28P01")
	console := s.connect("dbname=pgbouncer user=dba password=keys", "RELOAD")
	testkit.WantEqual(t, "the admin's wrong password", refusal("dbname=pgbouncer user=dba password=wrong"), "28P01")

	// queues requires that a write of conn waits until holder commits.
	queues := func(what string, conn, holder *pgconn.PgConn) {
		done := make(chan string, 1)
		go func() { done <- answer(conn, "SELECT txid_current() > 0") }()
		testkit.Until(t, "seen a request wait "+what, func() bool {
			testkit.MustEqual(t, "answers "+what, len(done), 0)
			pools := console.ExecParams(ctx, "SHOW POOLS", nil, nil, nil, nil).Read()
			testkit.Must(t, pools.Err)
			column := slices.IndexFunc(pools.FieldDescriptions, func(f pgconn.FieldDescription) bool { return f.Name == "maxwait_us" })
			return slices.ContainsFunc(pools.Rows, func(row [][]byte) bool {
				waited, _ := strconv.Atoi(string(row[column]))
				return waited > 300_000 // well beyond reserve_pool_timeout
			})
		})
		testkit.MustEqual(t, "after the wait "+what, answer(holder, "COMMIT")+testkit.Await(t, done), "t")
	}

	reader := s.connect("dbname=app_ro target_session_attrs=standby", "SET work_mem = '5MB'")
	testkit.WantEqual(t, "the replica pool", answer(reader, "BEGIN; SELECT inet_server_port()"), fmt.Sprint(replica.Port))
	testkit.WantEqual(t, "a write there", answer(reader, "CREATE TABLE t ()"), "25006")
	if _, err := s.dial("dbname=app_ro target_session_attrs=read-write"); err == nil {
		t.Error("the replica pool passes for a writable one")
	}
	browser := s.connect("dbname=browse", "SELECT 1")
	testkit.WantEqual(t, "a write in a read-only pool on the primary", answer(browser, "CREATE TABLE t ()"), "25006")

	first, second, third := s.connect("", ""), s.connect("", ""), s.connect("", "")
	testkit.WantEqual(t, "settings", answer(first, "SELECT current_setting('timezone') || current_setting('search_path')"), `Asia/Tokyo"a,b", public`)
	testkit.WantEqual(t, "the pool", answer(first, hold), "t")
	testkit.WantEqual(t, "the reserve", answer(second, hold), "t")
	queues("beyond the reserve", third, first)

	limited := s.connect("dbname=capped "+other, "")
	testkit.WantEqual(t, "a user's second client", refusal("dbname=capped "+other), "53300")
	if got := answer(limited, hold); got == "t" {
		t.Error("a user with statement pooling has a transaction")
	}
	first, second = s.connect("dbname=capped", ""), s.connect("dbname=capped", "")
	testkit.WantEqual(t, "within max_db_connections", answer(first, hold)+answer(second, hold), "tt")
	queues("beyond max_db_connections", limited, first)

	administer("ALTER ROLE lookup PASSWORD 'second'")
	write("switch_users", `"lookup" "second"`)
	p.await("read the changed login files")
	const monitor = "usename = 'lookup' AND application_name LIKE 'pgtandem monitor %'"
	old := strings.Join(append(s.servers(monitor), "0"), ", ")
	administer("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'lookup'")
	testkit.Until(t, "seen the monitor log in with the new password", func() bool {
		return len(s.servers(monitor+" AND pid NOT IN ("+old+")")) > 0
	})
}
