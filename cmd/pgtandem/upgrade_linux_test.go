package main

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/bench/checked"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

var (
	upgradeClients = flag.Int("upgrade.clients", 40, "how many checked clients go through the upgrades")
	upgradeCount   = flag.Int("upgrade.count", 3, "how many upgrades they go through")
	upgradeFrom    = flag.String("upgrade.released", "", "a `binary` from before the hand-over, to take over from and to")
)

func TestUpgrades(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{Replicas: 2, Settings: map[string]string{"max_connections": "300"}})
	testkit.Must(t, err)
	defer cluster.Close()
	replicas := fmt.Sprintf("cluster \"main\" {\nnode \"b\" { address = %q }\nnode \"c\" { address = %q }\n}\n", cluster.Nodes[1].Address(), cluster.Nodes[2].Address())
	for _, c := range []struct {
		name, overlay string
		test          func(*site)
	}{
		{"behind HAProxy", replicas + `
			front {
			  drain_linger        = "1h"
			  proxy_protocol_from = "127.0.0.1"
			}
			database "app" {
			  pool_size          = 20
			  pinned_beyond_pool = true
			}`, upgradeBehindHAProxy},
		{"that fail", "", failedUpgrades},
		{"on a Unix socket", "", upgradeOnAUnixSocket},
		{"with a process killed", `front { drain_timeout = "0" }`, killDuringHandOver},
		{"from and to a release", "", takeOverWithRelease},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(newSite(t, cluster, c.overlay)) })
	}
}

// upgrade runs the command, and returns what it said and the process that it has started, if any.
func (s *site) upgrade(pid int) (said string, successor int, code int) {
	var out bytes.Buffer
	code = dispatch(s.ctx, []string{"upgrade", "-pid", strconv.Itoa(pid)}, &out, &out)
	if m := regexp.MustCompile(`as process (\d+)`).FindStringSubmatch(out.String()); m != nil {
		successor, _ = strconv.Atoi(m[1])
		process, err := os.FindProcess(successor) // which holds on to it, whatever becomes of its id
		testkit.Must(s.t, err)
		s.t.Cleanup(func() { _ = process.Kill() }) // it may have ended
	}
	return out.String(), successor, code
}

// install puts a shell script in the place of the program. "$PGTANDEM" runs the real one.
func (s *site) install(script string) {
	testkit.Must(s.t, os.Remove(s.program))
	testkit.Must(s.t, os.WriteFile(s.program, fmt.Appendf(nil, "#!/bin/sh\nPGTANDEM=%q\n%s\n", os.Args[0], script), 0o700)) //nolint:gosec // it is to be run
}

func (s *site) value(conn *pgconn.PgConn, sql string) string {
	s.t.Helper()
	results, err := conn.Exec(s.ctx, sql).ReadAll()
	testkit.Must(s.t, err)
	return string(results[0].Rows[0][0])
}

// startHAProxy runs deploy/haproxy.cfg, whose two servers are both the site. It returns the port.
func (s *site) startHAProxy() string {
	port, err := sandbox.FreePort()
	testkit.Must(s.t, err)
	testkit.StartHAProxy(s.t, "../../deploy/haproxy.cfg", fmt.Sprint("LB_BIND=127.0.0.1:", port), "PGTANDEM_A=127.0.0.1", "PGTANDEM_B=127.0.0.1",
		"PGTANDEM_PORT="+strings.TrimPrefix(s.front, "127.0.0.1:"), "PGTANDEM_HTTP_PORT="+strings.TrimPrefix(s.admin, "127.0.0.1:"), "LB_CHECK_INTERVAL=200ms")
	testkit.Eventually(s.t, func() error { _, err := s.dial(fmt.Sprint("dbname=pgtandem port=", port)); return err })
	return strconv.Itoa(port)
}

func upgradeBehindHAProxy(s *site) {
	t, n := s.t, *upgradeClients
	plain := s.dsn("app") + " port=" + s.startHAProxy()
	overTLS := plain + " sslmode=require"
	testkit.Must(t, checked.Prepare(s.ctx, plain))
	think := time.Duration(n) * 2 * time.Millisecond // 500 operations a second
	load, err := checked.Start(s.ctx, checked.Options{
		DSNs: []string{plain, plain, plain, plain, plain, plain, plain, plain, plain, overTLS}, Clients: n, Listeners: n / 10, Pinned: max(2, n/50), Think: think, Seed: 1,
	})
	testkit.Must(t, err)
	defer load.Stop()
	testkit.Must(t, load.AwaitEach(s.ctx))
	load.Lap()
	testkit.Must(t, load.AwaitEach(s.ctx))
	t.Log("before:", load.Lap())

	pids := []int{s.cmd.Process.Pid}
	for i := range *upgradeCount {
		// So that each process is left with a client that cannot move.
		kept := s.connect(overTLS, "SELECT 1")
		defer kept.Close(s.ctx)
		said, next, code := s.upgrade(pids[i])
		testkit.MustEqual(t, said, code, 0)
		pids = append(pids, next)
		testkit.Must(t, load.AwaitEach(s.ctx))
		t.Log(regexp.MustCompile(`Handed over.*`).FindString(said), load.Lap())
		testkit.WantEqual(t, "a client over TLS", s.value(kept, "SELECT 1"), "1")
	}
	sent, err := load.AwaitNotifications(s.ctx)
	testkit.Must(t, err)
	moved := testkit.Sum(t, s.get("/metrics"), "pgtandem_client_moves_total", `result="taken_over"`)
	stats := s.verify(load)
	if t.Log(sent, "notifications;", stats); stats.Errors()+stats.Disconnects > 0 || sent == 0 || moved < n*8/10 {
		t.Errorf("the last process has taken over %d of %d clients", moved, n)
	}
}

func failedUpgrades(s *site) {
	c, old := s.connect("", "SET work_mem = '7MB'"), s.cmd.Process.Pid
	fails := func(words string) {
		s.t.Helper()
		said, started, code := s.upgrade(old)
		if code != exitFailure || !strings.Contains(said, words) || !strings.Contains(said, "goes on serving") {
			s.t.Fatalf("exit %d, want a failure with %q:\n%s", code, words, said)
		}
		testkit.Until(s.t, "the new process has ended", func() bool { return started == 0 || hasEnded(started) })
		testkit.WantEqual(s.t, "the old client", s.value(c, "SHOW work_mem"), "7MB")
		s.connect("", "SELECT 1")
		testkit.WantEqual(s.t, "/readyz", s.get("/readyz"), "ready\n")
	}
	configure := func(text string) { testkit.Must(s.t, os.WriteFile(s.overlay, []byte(text), 0o600)) }
	configure("frnt {}")
	fails("unknown block")
	configure(`user "app" { password = "wrong" }`)
	fails(`cannot serve user "app"`)
	configure(`front { listen = "127.0.0.1:1" }`)
	fails("takes a restart")
	configure("")
	s.install(`[ "$1" = check ] && exec "$PGTANDEM" "$@"; exit 1`)
	fails("has ended")

	s.install(`exec "$PGTANDEM" "$@"`)
	said, _, code := s.upgrade(old)
	testkit.MustEqual(s.t, said, code, 0)
	s.await("msg=stopped")
	testkit.Until(s.t, "the old process has ended", func() bool { return hasEnded(old) })
	testkit.WantEqual(s.t, "the client that has moved", s.value(c, "SHOW work_mem"), "7MB")
}

func upgradeOnAUnixSocket(s *site) {
	dir, err := os.MkdirTemp("", "upgrade") // t.TempDir can be too long for a socket
	testkit.Must(s.t, err)
	defer os.RemoveAll(dir) //nolint:errcheck // a process may still be using it
	s.stop(syscall.SIGTERM, "msg=stopped")
	testkit.Must(s.t, os.WriteFile(s.overlay, fmt.Appendf(nil, "front { listen = [%q, %q] }", s.front, dir+"/.s.PGSQL.5432"), 0o600))
	s.process = s.launch()
	local := "port=5432 host=" + dir
	c := s.connect(local, "SET work_mem = '7MB'")

	// This one takes the socket, is killed, and cannot be a successor, since its first address differs.
	other := writeFile(s.t, fmt.Sprintf("front { listen = %q }", dir+"/.s.PGSQL.5432"))
	s.install(`[ "$1" = check ] && exit; "$PGTANDEM" "$@" -config ` + other + ` 2>&1 | grep -m 1 -o 'msg=started.*' | { read -r line; kill -9 "${line##*=}"; }`)
	said, _, code := s.upgrade(s.cmd.Process.Pid)
	testkit.MustEqual(s.t, said, code, exitFailure)
	s.connect(local, "SELECT 1")

	s.install(`exec "$PGTANDEM" "$@"`)
	said, _, code = s.upgrade(s.cmd.Process.Pid)
	testkit.MustEqual(s.t, said, code, 0)
	s.await("msg=stopped")
	testkit.WantEqual(s.t, "the client that has moved", s.value(c, "SHOW work_mem"), "7MB")
	s.connect(local, "SELECT 1")
}

func TestANewProcessLeavesThePortsUntilItFindsAServer(t *testing.T) {
	t.Setenv(awaitServer, "1")
	p := spawn(t, os.Args[0], "run", "-config", writeConfig(t, "127.0.0.1:0", ""))
	p.await("role=down")
	p.signal(syscall.SIGINT)
	p.await("cannot start.*no server was found")
	testkit.WantEqual(t, "it has listened", strings.Contains(strings.Join(p.seen, "\n"), "listening"), false)
}

func TestAnUpgradeTellsSystemd(t *testing.T) {
	name := "@" + t.TempDir()
	socket, err := net.ListenPacket("unixgram", name)
	testkit.Must(t, err)
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", name)
	port, err := sandbox.FreePort()
	testkit.Must(t, err)
	s := &site{ctx: t.Context(), process: spawn(t, os.Args[0], "run", "-config", writeConfig(t, fmt.Sprint("127.0.0.1:", port), ""))}
	s.await("msg=started")
	said, next, code := s.upgrade(s.cmd.Process.Pid)
	testkit.MustEqual(t, said, code, 0)
	s.await("msg=stopped")
	var states []string
	testkit.Must(t, socket.SetReadDeadline(time.Now().Add(testkit.Patience)))
	for range 3 {
		state := make([]byte, 100)
		n, _, err := socket.ReadFrom(state)
		testkit.Must(t, err)
		states = append(states, string(state[:n]))
	}
	slices.Sort(states)
	testkit.WantEqual(t, "states", strings.Join(states, " "), fmt.Sprint("MAINPID=", next, " READY=1 READY=1"))
}

// killDuringHandOver kills each process in turn, when some of the clients have moved.
func killDuringHandOver(s *site) {
	const clients = 60
	t, load := s.t, s.load()
	for round := range 2 {
		var conns []*pgconn.PgConn
		for i := range clients {
			conns = append(conns, s.connect("", fmt.Sprintf("SET app.n = %d", i)))
		}
		old, next := s.process, s.launch()
		adopted := func() int {
			return testkit.Sum(t, s.get("/metrics"), "pgtandem_client_moves_total", `result="taken_over"`)
		}
		old.signal(syscall.SIGTERM)
		moved := 0
		for least := 1 + rand.IntN(clients/2); moved < least; { //nolint:gosec // any point will do
			moved = adopted()
		}
		victim, survivor := old, next
		if round%2 == 1 {
			victim, survivor = next, old
		}
		victim.signal(syscall.SIGKILL)
		_ = victim.cmd.Wait() // it was killed

		// Each client is lost with its process, or else is served as before.
		alive := 0
		for i, conn := range conns {
			if results, err := conn.Exec(s.ctx, "SHOW app.n").ReadAll(); err == nil {
				testkit.WantEqual(t, "a survivor's setting", string(results[0].Rows[0][0]), strconv.Itoa(i))
				alive++
			}
			conn.Close(s.ctx)
		}
		t.Logf("%d of %d clients are left, after at least %d had moved", alive, clients, moved)
		if s.process = survivor; survivor == old { // which hands the rest to a process that is started again
			s.process = s.launch()
			old.await("msg=stopped")
		} else if loadClients := 6; alive < moved-loadClients {
			t.Errorf("%d clients had moved, and only %d are left", moved, alive)
		}
		testkit.Must(t, load.AwaitEach(s.ctx))
	}
	s.verify(load)
}

func takeOverWithRelease(s *site) {
	if *upgradeFrom == "" {
		s.t.Skip("name a binary with -upgrade.released")
	}
	for _, program := range []string{*upgradeFrom, s.program} {
		c, old := s.connect("", "SELECT 1"), s.process
		s.process = spawn(s.t, program, "run", "-config", s.base)
		s.await("msg=started")
		if old.signal(syscall.SIGTERM); program == *upgradeFrom {
			old.await("clients cannot be handed over.*its version has no hand-over")
		}
		_, err := c.ReceiveMessage(s.ctx)
		s.expectCode("a client of the old process", err, "57P01")
		old.await("msg=stopped")
		s.connect("", "SELECT 1")
	}
}
