package appliance

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestShowStats(t *testing.T) {
	d := openConsole(t)
	testkit.WantEqual(t, "before any client", d.show("STATS", "database total_query_count avg_query_time"), "app 0 0")
	conn := d.connect("app", "app")
	for _, sql := range []string{"BEGIN", "SELECT pg_sleep(0.05)", "COMMIT", "SELECT repeat('x', 50000) -- " + strings.Repeat("y", 3000)} {
		testkit.WantEqual(t, sql, d.try(conn, sql), "")
	}
	d.await("2 4 4", "STATS", "total_xact_count total_query_count total_requests")
	_, err := conn.Prepare(d.ctx, "s", "SELECT 1", nil)
	testkit.Must(t, err)
	for range 3 {
		testkit.Must(t, conn.ExecPrepared(d.ctx, "s", nil, nil, nil).Read().Err)
	}
	d.await("1 3", "STATS_TOTALS", "client_parse_count bind_count")
	for _, c := range []struct {
		view, column string
		least, most  float64
	}{
		{"STATS", "total_received", 3000, 4000},
		{"STATS", "total_sent", 50000, 52000},
		{"STATS", "total_server_parse_count", 1, 2},
		{"STATS", "total_server_assignment_count", 5, 6},
		{"STATS_TOTALS", "query_time", 50e3, 60e6},
		{"STATS_TOTALS", "xact_time", 50e3, 60e6},
		{"STATS_TOTALS", "wait_time", 1, 60e6},
		{"STATS_AVERAGES", "query_time", 50e3 / 8, 60e6},
		{"STATS_AVERAGES", "bytes_sent", 50000 / 60, 52000 / 0.05},
	} {
		if got := d.figure(c.view, c.column); got < c.least || got > c.most {
			t.Errorf("%s of %s is %v; want %v to %v", c.column, c.view, got, c.least, c.most)
		}
	}
	testkit.WantEqual(t, "all together", d.show("TOTALS", "value", "name=total_server_bytes"), d.show("STATS", "total_sent"))
}

func TestShowConnections(t *testing.T) {
	d := openConsole(t)
	first, second, third := d.reader(), d.connect("app", "app"), d.connect("app", "app")
	pid := d.value(first, "BEGIN; SELECT pg_backend_pid()")
	d.value(second, "BEGIN; SELECT now()")
	queued := d.begin(third, "BEGIN; SELECT now(); COMMIT")
	d.await("app app 2 1 2 1 transaction", "POOLS", "database user cl_active cl_waiting sv_active sv_idle pool_mode")
	if d.show("POOLS", "maxwait maxwait_us") == "0 0" {
		t.Error("no wait is shown")
	}
	testkit.WantEqual(t, "states", d.show("CLIENTS", "type state application_name"), "C active shop; C active shop; C waiting shop")
	_, port, _ := net.SplitHostPort(first.Conn().LocalAddr().String())
	primary := strconv.Itoa(servers.Nodes[0].Port)
	testkit.WantEqual(t, "server", d.show("SERVERS", "type state addr port", "remote_pid="+pid), "S active 127.0.0.1 "+primary)
	testkit.WantEqual(t, "link", d.show("SERVERS", "ptr link", "remote_pid="+pid), d.show("CLIENTS", "link ptr", "port="+port))
	testkit.WantEqual(t, "sockets", d.show("SOCKETS", "type"), "C; C; C; S; S; S")
	testkit.WantEqual(t, "linked sockets", d.show("ACTIVE_SOCKETS", "type"), "C; C; S; S")
	testkit.WantEqual(t, "databases", d.show("DATABASES", "name port database pool_size current_connections current_client_connections"), "app "+primary+" app 2 3 3")
	testkit.WantEqual(t, "users", d.show("USERS", "name current_connections current_client_connections"), "app 3 3; boss 0 0; watcher 0 0")
	testkit.WantEqual(t, "nodes", d.show("NODES", "node role sv_active sv_idle queued"), "a primary 2 0 1; b replica 0 1 0")

	silent, err := net.Dial("tcp", d.app.Addrs()[0].String())
	testkit.Must(t, err)
	defer silent.Close()
	for list, want := range map[string]string{"databases": "1", "users": "3", "pools": "1", "used_clients": "4", "login_clients": "1", "used_servers": "3"} {
		d.await(want, "LISTS", "items", "list="+list)
	}
	testkit.WantEqual(t, "commit", d.try(first, "COMMIT"), "")
	testkit.WantEqual(t, "the queued request", <-queued, "")
}

func TestShowShapesAndPins(t *testing.T) {
	d := openConsole(t)
	conn := d.reader()
	for i := range 3 {
		d.value(conn, fmt.Sprintf("SELECT %d, 'private' AS label", i))
	}
	d.value(conn, "SELECT pg_sleep(0.05), txid_current()")
	for _, misquoted := range []string{`"private"`, `private`, `'a' private 'word'`} {
		testkit.WantEqual(t, misquoted, d.try(conn, "ALTER ROLE app PASSWORD "+misquoted), "42601")
	}
	for _, sql := range []string{`SET app.token = private`, `SELECT 1; SET LOCAL app.token TO "private"`, `DO $$ BEGIN PERFORM 'private'; END $$ -- private`} {
		testkit.WantEqual(t, sql, d.try(conn, sql), "")
	}
	testkit.WantEqual(t, "a setting", d.show("SHAPES", "calls", "shape=select ?; set local app.token to ?"), "1")
	testkit.WantEqual(t, "a mistake", d.show("SHAPES", "calls", "shape=alter role app password ..."), "1; 1; 1")
	var found int
	for line := range strings.SplitSeq(d.show("SHAPES", "calls replica_calls route reason shape"), "; ") {
		if strings.Contains(line, "label") && strings.HasPrefix(line, "3 3 replica read ") ||
			strings.Contains(line, "txid_current") && strings.HasPrefix(line, "1 0 primary ") {
			found++
		}
	}
	if shapes := d.show("SHAPES", "calls replica_calls route reason shape"); found != 2 || strings.Contains(shapes, "private") {
		t.Errorf("shapes: %s", shapes)
	}
	if spent := d.figure("SHAPES 1", "total_ms"); spent < 50 {
		t.Errorf("the costliest shape took %v ms", spent)
	}

	testkit.WantEqual(t, "no pins", d.show("PINS", "id"), "")
	pid := d.value(conn, "SELECT pg_backend_pid(), pg_advisory_lock(1)")
	d.await("app shop advisory_lock a "+pid, "PINS", "user application_name reasons node server_pid")
	id := d.show("PINS", "id")
	d.do("KILL_CLIENT " + id)
	d.awaitExit(pid)
	testkit.WantEqual(t, "pins afterwards", d.show("PINS", "id"), "")
	testkit.WantEqual(t, "again", d.try(d.boss, "KILL_CLIENT "+id), "42704")
}

func TestEveryViewServesAStatsUser(t *testing.T) {
	d := openConsole(t, "max_clients = 77", "max_clients = 77\npeers = [\"127.0.0.1:1\"]")
	d.value(d.reader(), "SELECT pg_advisory_lock(2)")
	watcher := d.connect("watcher", "pgbouncer")
	for usage := range strings.SplitSeq(d.show("HELP", "command"), "; ") {
		command := strings.NewReplacer("FLEET command", "FLEET PAUSE", "[database]", "", "database", "app", "[cluster] node", "b", " id", " 1", "[count]", "").Replace(usage)
		if !strings.HasPrefix(command, "SHOW ") {
			testkit.WantEqual(t, command, d.try(watcher, command), "42501")
			continue
		}
		// The binary format proves that each value is of its column's type.
		for format := range int16(2) {
			result := watcher.ExecParams(d.ctx, command, nil, nil, nil, []int16{format}).Read()
			testkit.WantEqual(t, command, testkit.SQLState(result.Err), "")
			if all := fmt.Sprintf("%s", result.Rows); strings.Contains(all, sandbox.AppPassword) || strings.Contains(all, consolePassword) {
				t.Errorf("%s shows a password", command)
			}
		}
	}
	testkit.WantEqual(t, "peers", d.show("PEERS", "host port"), "127.0.0.1 1")
	testkit.WantEqual(t, "config", d.show("CONFIG", "value default changeable", "key=max_client_conn"), "77 10000 yes")
	testkit.WantEqual(t, "config", d.show("CONFIG", "value default", "key=database.app.pool_size"), "2 20")
}

// These are the commands of prometheus-community's pgbouncer_exporter, as it
// spells them, and the columns that it reads.
func TestCommunityExporterQueries(t *testing.T) {
	d := openConsole(t)
	d.reader()
	watcher := d.connect("watcher", "pgbouncer")
	for command, columns := range map[string]string{
		"SHOW STATS":         "database",
		"SHOW VERSION;":      "version",
		"SHOW LISTS;":        "list items",
		"SHOW CONFIG;":       "key value default changeable",
		"SHOW CLIENTS;":      "database user state application_name",
		"SHOW databases;":    "name host port database force_user pool_size reserve_pool pool_mode max_connections current_connections paused disabled",
		"SHOW stats_totals;": "database query_count query_time bytes_received bytes_sent wait_time xact_count xact_time bind_count",
		"SHOW pools;":        "database user cl_active cl_waiting sv_active sv_idle sv_used sv_tested sv_login maxwait",
	} {
		results, err := watcher.Exec(d.ctx, command).ReadAll()
		testkit.Must(t, err)
		has := map[string]bool{}
		for _, field := range results[0].FieldDescriptions {
			has[field.Name] = true
		}
		for column := range strings.FieldsSeq(columns) {
			if !has[column] {
				t.Errorf("%s lacks %s", command, column)
			}
		}
		// It fails on a repeated series.
		if rows := len(results[0].Rows); rows == 0 || has["database"] && rows != 1 || has["reserve_pool_size"] {
			t.Errorf("%s has %d rows of %v", command, rows, has)
		}
	}
	testkit.WantEqual(t, "version", d.value(watcher, "SHOW VERSION"), "PgBouncer 1.24.0 compatible (pgtandem v9)")
	testkit.WantEqual(t, "a limit that it reads", d.show("CONFIG", "value", "key=max_user_connections"), "0")
}
