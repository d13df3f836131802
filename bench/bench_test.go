package main

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgtandem/bench/internal/driver"
	"pgtandem/bench/internal/rig"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// small returns a workload cut down to a test's size.
func small(name string) workload {
	w := workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })]
	w.clients, w.size = min(w.clients, 3), min(w.size, 1_000_000)
	return w
}

// lengthen repeats a run with twice the measured time for as long as the
// machine is too busy to end a transaction in it.
func lengthen(o *options, run func() (starved bool)) {
	defer func(d time.Duration) { o.duration = d }(o.duration)
	for run() && o.duration < testkit.Patience {
		o.duration *= 2
	}
}

func TestRuns(t *testing.T) {
	ctx, straight := t.Context(), contenders[0]
	o := &options{
		workloads: []workload{small("mixed"), small("select-tls")}, contenders: []contender{straight},
		rounds: 1, duration: 300 * time.Millisecond, deadline: time.Minute, scale: 1, poolSize: 2, threads: 1,
	}
	b, _, err := newBench(ctx, o, io.Discard)
	testkit.Must(t, err)
	defer b.site.close()
	change := func(sql string) {
		t.Helper()
		if _, err := b.tables.query(ctx, sql); err != nil {
			t.Fatal(err)
		}
	}
	measure := func(name string, ownDriver bool) (s sample, err error) {
		w := small(name)
		if ownDriver {
			w.args = nil
		}
		lengthen(b.options, func() bool {
			s, err = b.measure(ctx, "", w, straight)
			return errors.Is(err, errNoTransaction)
		})
		return s, err
	}

	for name, ownDriver := range map[string]bool{
		"mixed": false, "tpcb-simple-64": false, "tpcb-prepared-64": true, "select-extended": true, "sweep-25": true,
		"copy-in": true, "copy-out": true, "big-row": true, "logins": true, "connect-scram-cached": true, "in-list-500": true,
		"select-tls": false, "orm-25": true, "tenants": true, "delay-pipeline-writes": true,
	} {
		t.Run(name, func(t *testing.T) {
			s, err := measure(name, ownDriver)
			if err != nil || s[s.figures()[0]] <= 0 || s[p99] < s[p50] || s[onReplicas] != 0 || s[refused] != 0 {
				t.Errorf("got %v, %v", s, err)
			}
		})
	}
	t.Run("delay", func(t *testing.T) {
		s, err := measure("delay-pipeline", true)
		if least := 0.99 * milliseconds(networkDelay); err != nil || s[p50] < least || s[heldFor] < least {
			t.Errorf("got %v, %v", s, err)
		}
	})
	t.Run("counts", func(t *testing.T) {
		for name, want := range map[string]float64{"count-tpcb-simple-64": 7, "count-tpcb-prepared-64": 7, "count-tenants": 1} {
			w := small(name)
			w.size = 30
			s, err := b.measure(ctx, "", w, straight)
			if err != nil || s[statements] != want || s[serverWrites] != want || s[added] != 0 || s[probes] != 0 {
				t.Errorf("%s: got %v, %v", name, s, err)
			}
		}
	})
	t.Run("fixtures", func(t *testing.T) { testFixtures(t, b) })
	t.Run("driver allocates nothing", func(t *testing.T) {
		target, err := driver.NewTarget(b.tables.dsn)
		testkit.Must(t, err)
		for _, script := range []driver.Script{driver.Mixed(driver.Simple, 1), driver.Select(driver.Prepared, 1), driver.Shapes(3)} {
			crowd, err := target.Gather(ctx, 1, script)
			testkit.Must(t, err)
			const times = 200
			allocations := testing.AllocsPerRun(1, func() { err = errors.Join(err, crowd.Run(ctx, script, times)) })
			if crowd.Close(); err != nil || allocations >= times/2 {
				t.Errorf("got %v allocations in %d transactions, %v", allocations, times, err)
			}
		}
	})
	t.Run("money appears", func(t *testing.T) {
		change(`create function tip() returns trigger language plpgsql as 'begin new.tbalance = new.tbalance + 1; return new; end';
			create trigger tip before update on pgbench_tellers for each row execute function tip()`)
		_, err := measure("tpcb-simple-64", true)
		testkit.WantError(t, err, "the balances do not add up")
	})
	t.Run("statement fails", func(t *testing.T) {
		change("alter table pgbench_history add constraint never check (false) not valid")
		for _, ownDriver := range []bool{false, true} {
			_, err := measure("tpcb-prepared-64", ownDriver)
			testkit.WantError(t, err, `violates check constraint "never"`)
		}
	})
	t.Run("no answer", func(t *testing.T) {
		silent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testkit.Must(t, err)
		defer silent.Close()
		e, err := newEndpoint(rig.DSN(silent.Addr().(*net.TCPAddr).Port))
		testkit.Must(t, err)
		defer func() { b.deadline = time.Minute }()
		// The first passes before the dial, and the second most likely during the
		// login. The report must be the same wherever a deadline falls.
		for _, b.deadline = range []time.Duration{0, 100 * time.Millisecond} {
			for _, name := range []string{"select-simple", "sweep-25"} {
				_, err = b.throughput(ctx, small(name), e)
				testkit.WantError(t, err, "hung: cut off after "+b.deadline.String())
			}
		}
	})
	t.Run("target", func(t *testing.T) { testTarget(t, b) })
}

// testTarget lets the primary stand in for an operator's appliance.
func testTarget(t *testing.T, b *bench) {
	ctx, nodes := t.Context(), b.site.(*localSite).cluster.Nodes
	accounts := func() string {
		t.Helper()
		rows, err := b.tables.query(ctx, "select concat(to_regclass('pgbench_accounts')::oid)")
		testkit.Must(t, err)
		return string(rows[0][0])
	}
	if _, err := b.tables.query(ctx, "comment on table pgbench_accounts is 'precious'"); err != nil {
		t.Fatal(err)
	}
	precious := accounts()
	o := *b.options
	o.target, o.contenders = rig.UserDSN(nodes[0].Port, sandbox.OtherUser, sandbox.OtherPassword), nil
	o.workloads = []workload{small("sweep-100"), small("idle"), small("connect-trust")}
	testkit.WantError(t, run(ctx, &o, io.Discard, io.Discard), "already has pgbench_accounts, which")
	if accounts() != precious {
		t.Fatal("another's table was replaced")
	}

	o.overwrite = true
	var got []result
	lengthen(&o, func() bool {
		got = nil
		err := measureAll(ctx, &o, io.Discard, func(r result) error { got = append(got, r); return nil })
		if err != nil || len(got) != 1 || len(got[0].Outcomes) != 1 {
			t.Fatalf("got %+v, %v; want one contender on one workload", got, err)
		}
		return got[0].Outcomes[0].Failure == errNoTransaction.Error()
	})
	if s := got[0].Outcomes[0].Samples; len(s) != 1 || !slices.Equal(s[0].figures(), []figure{tps, p50, p99, loadCPU, steal}) {
		t.Errorf("got %+v, want only what a client can measure", got[0].Outcomes)
	}
	if accounts() != "" {
		t.Error("the tables were left behind")
	}

	o.direct = rig.DSN(nodes[1].Port)
	testkit.WantError(t, run(ctx, &o, io.Discard, io.Discard), "-direct must lead to the primary")
}

func TestLostTransferIsNoticed(t *testing.T) {
	after := stock{accounts: 5, tellers: 5, branches: 5, history: 5, transfers: 9}
	testkit.WantError(t, after.checkTransfersSince(stock{}, 10), "10 transfers were acknowledged but 9 booked")
}

func TestOnlyTheMeasuredTimeCounts(t *testing.T) {
	log := transactionLog{from: time.Unix(100, 0), to: time.Unix(102, 0)}
	err := log.read(strings.NewReader("0 1 900000 0 99 999999\n" +
		"0 2 3000 0 100 0\n1 1 1000 0 101 5\n1 2 2000 0 101 999999\n" +
		"2 1 800000 0 102 0\n3 1 70"))
	worst := log.latencies.Quantile(1).Round(100 * time.Microsecond)
	if err != nil || log.latencies.Count() != 3 || worst != 3*time.Millisecond || log.total != 5 || len(log.clients) != 3 {
		t.Errorf("got %d of %d by %d clients, up to %v, %v", log.latencies.Count(), log.total, len(log.clients), worst, err)
	}
	testkit.WantError(t, log.read(strings.NewReader("0 3 failed 0 101 0\n")), "failed")
}

func TestUsageCoversAGroup(t *testing.T) {
	// The leader only waits; its child says that it has begun, and works until it is killed.
	cmd := exec.Command("sh", "-c", `(ulimit -t 30; echo; while :; do :; done) & wait`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	defer func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}()
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	group, err := processesIn([]int{cmd.Process.Pid})
	if err != nil || len(group) != 2 {
		t.Fatalf("got processes %v, %v; want two", group, err)
	}
	testkit.Until(t, "the child's CPU time counts", func() bool {
		used, err := group.cpu()
		testkit.Must(t, err)
		return used >= 50*time.Millisecond
	})
	if memory, err := (processes{os.Getpid()}).memory(); err != nil || memory < 1<<20 {
		t.Errorf("got memory %d, %v", memory, err)
	}
}

func TestSystemCallsAreCounted(t *testing.T) {
	counters, err := processes{os.Getpid()}.countSystemCalls()
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		t.Skip("this machine does not let us count them:", err)
	}
	testkit.Must(t, err)
	defer counters.close()
	const calls = 10000
	for range calls {
		syscall.Getppid()
	}
	if total, err := counters.total(); err != nil || total < calls {
		t.Errorf("got %d, %v after %d calls", total, err, calls)
	}
}

func TestSteal(t *testing.T) {
	before := parseTicks("cpu  10 0 10 10 0 0 0 5 7 0\ncpu0 1 2 3")
	testkit.WantEqual(t, "steal", parseTicks("cpu  70 5 20 20 1 2 2 15 50 0\n").stealSince(before), 10)
	testkit.WantEqual(t, "steal without a source", parseTicks("").stealSince(cpuTicks{}), 0)
}

func TestOptionalPeersRunBesidePgBouncer(t *testing.T) {
	o, err := parseOptions([]string{"-pgdog", "/nowhere/pgdog"}, io.Discard)
	testkit.Must(t, err)
	for name, want := range map[string]string{"orm-25": "pgbouncer pgdog pgtandem", "copy-in": "direct pgtandem"} {
		var got []string
		for _, c := range o.entrants(small(name)) {
			got = append(got, c.name)
		}
		testkit.WantEqual(t, name, strings.Join(got, " "), want)
	}
	testkit.WantEqual(t, "command", o.command, "make bench ARGS='-pgdog PATH/pgdog'")
}

func TestOptions(t *testing.T) {
	o, err := parseOptions([]string{
		"-workloads", "tpcb-*-64", "-contenders=pgtandem,direct", "-own-driver", "-json", "out.json", "--target", "password=secret",
	}, io.Discard)
	testkit.Must(t, err)
	if len(o.workloads) != 2 || o.workloads[1].name != "tpcb-prepared-64" || len(o.contenders) != 2 {
		t.Errorf("got %v and %v", o.workloads, o.contenders)
	}
	if want := `make bench ARGS='-workloads "tpcb-*-64" -contenders pgtandem,direct -own-driver -target DSN'`; o.command != want {
		t.Errorf("got the command %s, want %s", o.command, want)
	}
	for args, text := range map[string]string{
		"-contenders odyssey":    `"odyssey" matches none of direct, `,
		"-contenders pgdog":      "needs a binary",
		"-rounds 0":              "1 or more",
		"-duration 5ms":          "1s or more",
		"select-simple":          "unexpected argument",
		"-report":                "needs -merge",
		"-direct host=a":         "need -target",
		"-target nonsense":       "not a valid connection string",
		"-target=":               "not a valid connection string",
		"-target host=a -pool 5": "no effect with -target",
	} {
		_, err := parseOptions(strings.Fields(args), io.Discard)
		testkit.WantError(t, err, text)
	}
}
