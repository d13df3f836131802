package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const reloaded = `msg="reloaded the configuration"`

func TestSignals(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{Replicas: 1})
	testkit.Must(t, err)
	defer cluster.Close()
	for _, c := range []struct {
		name, overlay string
		test          func(*site)
	}{
		{"unchanged and invalid files", unbatched, reloadNothing},
		{"certificate, password and log level", "", reloadLogins},
		{"pool size", "", reloadPoolSize},
		{"nodes and their events", "", reloadNodes},
		{"pause", "", pauseFromTheConsole},
		{"drain under load", `front { drain_timeout = "0" }`, drainUnderLoad},
		{"drain timeout", "front {\ndrain_delay = \"1h\"\ndrain_timeout = \"50ms\"\n}", interruptWithOpenTransaction},
		{"drain delay", `front { drain_delay = "1h" }`, delayAndSecondSignal},
		{"takeover", `front { drain_timeout = "0" }`, takeOver},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(newSite(t, cluster, c.overlay)) })
	}
}

func (s *site) expectCode(what string, err error, code string) {
	s.t.Helper()
	if e, ok := errors.AsType[*pgconn.PgError](err); !ok || e.Code != code {
		s.t.Errorf("%s: got %v, want %s", what, err, code)
	}
}

func (s *site) awaitExit() {
	s.t.Helper()
	s.await("msg=stopped")
	testkit.Must(s.t, s.cmd.Wait())
}

// unbatched is for a test that counts on its connections, since a batch that is slow costs one.
const unbatched = "router { max_batch = 1 }"

func reloadNothing(s *site) {
	// These are the pool's and the monitor's. Others, such as a spare, end by themselves.
	holders := []*pgconn.PgConn{s.connect("", "BEGIN; SELECT 1"), s.connect("", "BEGIN; SELECT 1")}
	before := s.servers("(state = 'idle in transaction' OR usename = 'postgres' AND application_name LIKE 'pgtandem%')")
	for _, conn := range holders {
		testkit.Must(s.t, conn.Exec(s.ctx, "COMMIT").Close())
	}
	load := s.load()
	s.reload(unbatched, reloaded)
	s.reload("user \"app\" { password = \"new\" }\nfrnt {}", `level=ERROR msg="reload failed.*pgtandem.hcl:2:1: unknown block`)
	s.connect("", "SELECT 1")
	s.reload("router {\nmax_batch = 1\nworkers = 7\n}", `need a restart" keys=router.workers`)
	testkit.Must(s.t, load.Await(s.ctx, 50, 20))
	after := s.servers("true")
	if len(before) < 3 || slices.ContainsFunc(before, func(pid string) bool { return !slices.Contains(after, pid) }) {
		s.t.Errorf("server processes before: %v; after: %v", before, after)
	}
	if stats := s.verify(load); stats.Errors()+stats.Disconnects > 0 {
		s.t.Error(stats)
	}
	for result, want := range map[string]int{`result="ok"`: 2, `result="failed"`: 1} {
		testkit.WantEqual(s.t, "reloads with "+result, testkit.Sum(s.t, s.get("/metrics"), "pgtandem_reloads_total", result), want)
	}
}

func reloadLogins(s *site) {
	dir := filepath.Dir(s.base)
	old := s.connect("sslmode=require", "SELECT 1")
	certificates, err := sandbox.WriteCertificates(dir)
	testkit.Must(s.t, err)
	verified := "sslmode=verify-full sslrootcert='" + certificates.CAFile + "'"
	if _, err := s.dial(verified); err == nil {
		s.t.Error("the new certificate is served before the reload")
	}
	s.reload(fmt.Sprintf(`user "other" { password = %q }`, sandbox.OtherPassword), reloaded)
	s.connect(verified+" user=other password="+sandbox.OtherPassword, "SELECT 1")

	testkit.Must(s.t, s.cluster.Nodes[0].Exec(s.ctx, "postgres", "ALTER ROLE other PASSWORD 'changed'"))
	s.reload("user \"other\" { password = \"changed\" }\nlog { level = \"debug\" }", reloaded)
	_, err = s.dial("user=other password=" + sandbox.OtherPassword)
	s.expectCode("the old password", err, "28P01")
	for range 2 { // the second needs a new server connection
		s.connect("user=other password=changed", "BEGIN; SELECT 1")
	}
	s.await(`level=DEBUG msg="client logged in"`)
	testkit.Must(s.t, old.Exec(s.ctx, "SELECT 1").Close())
}

func reloadPoolSize(s *site) {
	s.reload(`database "app" { pool_size = 4 }`, reloaded)
	var conns []*pgconn.PgConn
	for range 4 {
		conns = append(conns, s.connect("application_name=sized", "BEGIN; SELECT 1"))
	}
	servers := func() int { return len(s.servers("application_name = 'sized'")) }
	testkit.Until(s.t, "grown", func() bool { return servers() == 4 })
	s.reload(`database "app" { pool_size = 1 }`, reloaded)
	for _, conn := range conns {
		testkit.Must(s.t, conn.Exec(s.ctx, "COMMIT").Close())
	}
	testkit.Until(s.t, "shrunk", func() bool { return servers() <= 1 })
}

func reloadNodes(s *site) {
	replica, events := s.cluster.Nodes[1], filepath.Join(s.t.TempDir(), "events")
	conn := s.connect("", "SELECT 1")
	readsOn := func(n *sandbox.Node) func() bool {
		return func() bool {
			results, err := conn.Exec(s.ctx, "SELECT inet_server_port()").ReadAll()
			testkit.Must(s.t, err)
			return string(results[0].Rows[0][0]) == fmt.Sprint(n.Port)
		}
	}
	added := fmt.Sprintf(`cluster "main" {
		  node "b" { address = %q }
		  on_node_event = ["/bin/sh", "-c", "echo $* >> \"$0\"", %q]
		}`, replica.Address(), events)
	s.reload(added, reloaded)
	testkit.Until(s.t, "read on the added node", readsOn(replica))

	s.reload("", reloaded)
	testkit.Until(s.t, "read on the primary", readsOn(s.cluster.Nodes[0]))
	testkit.Until(s.t, "left the removed node", func() bool {
		rows, err := replica.Query(s.ctx, "postgres", "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()")
		testkit.Must(s.t, err)
		return len(rows) == 0
	})

	s.reload(added, reloaded)
	testkit.Until(s.t, "read on the node again", readsOn(replica))
	testkit.Must(s.t, replica.Stop(s.ctx))
	testkit.Until(s.t, "told of the event", func() bool {
		text, _ := os.ReadFile(events) // missing at first
		return strings.HasSuffix(string(text), "main b "+replica.Address()+" replica down\n")
	})
}

func pauseFromTheConsole(s *site) {
	load := s.load()
	console := s.connect("dbname=pgtandem", "PAUSE app")
	testkit.Until(s.t, "without pooled connections", func() bool {
		return len(s.servers("usename = 'app' AND application_name NOT LIKE 'pgtandem %'")) == 0
	})
	s.expectCode("an unknown database", console.Exec(s.ctx, "PAUSE typo").Close(), "3D000")
	s.connect("dbname=pgtandem", "RESUME app")
	testkit.Must(s.t, load.Await(s.ctx, 50, 20))
	if stats := s.verify(load); stats.Errors()+stats.Disconnects > 0 {
		s.t.Error(stats)
	}
}

// The load's clients never leave by themselves, and the drain has no deadline.
func drainUnderLoad(s *site) {
	load := s.load()
	s.connect("dbname=pgtandem", "SHOW HELP")
	idle, busy := s.connect("", "SELECT 1"), s.connect("", "BEGIN; CREATE TABLE drained ()")
	s.signal(syscall.SIGTERM)
	_, err := idle.ReceiveMessage(s.ctx)
	s.expectCode("an idle client", err, "57P01")
	if body := s.get("/readyz"); !strings.Contains(body, "shutting down") {
		s.t.Errorf("/readyz: %s", body)
	}
	testkit.Must(s.t, busy.Exec(s.ctx, "COMMIT").Close())
	s.awaitExit()
	testkit.Must(s.t, s.cluster.Nodes[0].Exec(s.ctx, "app", "DROP TABLE drained"))
	s.verify(load)
}

func interruptWithOpenTransaction(s *site) {
	busy := s.connect("", "BEGIN; SELECT 1")
	s.signal(syscall.SIGINT)
	s.await("ran out of time")
	_, err := busy.ReceiveMessage(s.ctx)
	s.expectCode("an overdue client", err, "57P01")
	s.awaitExit()
}

func delayAndSecondSignal(s *site) {
	s.signal(syscall.SIGTERM)
	s.await("msg=draining")
	if body := s.get("/readyz"); !strings.Contains(body, "shutting down") {
		s.t.Errorf("/readyz: %s", body)
	}
	s.connect("", "SELECT 1")
	s.signal(syscall.SIGTERM)
	s.await("ending at once")
	if err := s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != exitFailure {
		s.t.Errorf("exit: %v", err)
	}
}

func takeOver(s *site) {
	if runtime.GOOS != "linux" {
		s.t.Skip("only Linux hands a TCP port over")
	}
	load := s.load()
	busy := s.connect("", "BEGIN; SELECT 1")
	s.launch()
	s.signal(syscall.SIGTERM)
	s.await("msg=draining")
	for range 30 {
		if body := s.get("/readyz"); body != "ready\n" {
			s.t.Fatalf("/readyz: %s", body)
		}
	}
	testkit.Must(s.t, busy.Exec(s.ctx, "COMMIT").Close())
	s.awaitExit()
	testkit.Must(s.t, load.Await(s.ctx, 50, 20))
	if stats := s.verify(load); stats.ConnectErrors > 0 {
		s.t.Error(stats)
	}
}

func TestSystemdIsNotified(t *testing.T) {
	sockets := []string{filepath.Join(t.TempDir(), "n")}
	if runtime.GOOS == "linux" {
		sockets = append(sockets, "@"+sockets[0])
	}
	for _, name := range sockets {
		socket, err := net.ListenPacket("unixgram", name)
		testkit.Must(t, err)
		defer socket.Close()
		_ = socket.SetReadDeadline(time.Now().Add(time.Minute)) // fails only on a closed socket
		expect := func(pattern string) {
			t.Helper()
			state := make([]byte, 100)
			n, _, err := socket.ReadFrom(state)
			if err != nil || !regexp.MustCompile("^"+pattern+"$").Match(state[:n]) {
				t.Fatalf("got %q, %v; want %s", state[:n], err, pattern)
			}
		}
		t.Setenv("NOTIFY_SOCKET", name)
		p := spawn(t, os.Args[0], "run", "-config", writeConfig(t, "127.0.0.1:0", ""))
		expect("READY=1")
		p.signal(syscall.SIGHUP)
		expect(`RELOADING=1\nMONOTONIC_USEC=[1-9]\d+`)
		expect("READY=1")
		p.stop(syscall.SIGTERM, "msg=stopped")
		expect("STOPPING=1")
	}
}
