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

	"pgtandem/deploy/sandbox"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestRuns(t *testing.T) {
	transfers := workload{name: "tpcb", clients: 4, args: []string{"-M", "prepared"}, transfers: true}
	direct := contender{name: "direct"}
	b, err := newBench(t.Context(), &options{
		workloads: []workload{transfers},
		duration:  time.Second, deadline: time.Minute, scale: 1, poolSize: 2, threads: 2,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer b.cluster.Close()
	change := func(sql string) {
		t.Helper()
		if err := b.primary().Exec(t.Context(), sandbox.Database, sql); err != nil {
			t.Fatal(err)
		}
	}

	t.Run("sound", func(t *testing.T) {
		s, err := b.measure(t.Context(), transfers, direct)
		if err != nil || s.tps <= 0 || s.p50 <= 0 || s.p99 < s.p50 || s.replicas != 0 {
			t.Errorf("got %+v, %v", s, err)
		}
	})
	t.Run("money appears", func(t *testing.T) {
		change(`create function tip() returns trigger language plpgsql as 'begin new.tbalance = new.tbalance + 1; return new; end';
			create trigger tip before update on pgbench_tellers for each row execute function tip()`)
		_, err := b.measure(t.Context(), transfers, direct)
		wantError(t, err, "the balances do not add up")
	})
	t.Run("statement fails", func(t *testing.T) {
		change("alter table pgbench_history add constraint never check (false) not valid")
		_, err := b.measure(t.Context(), transfers, direct)
		wantError(t, err, `violates check constraint "never"`)
	})
	t.Run("no answer", func(t *testing.T) {
		silent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		defer silent.Close()
		b.deadline = time.Millisecond
		_, _, err = b.drive(t.Context(), transfers, silent.Addr().(*net.TCPAddr).Port, nil)
		wantError(t, err, "hung: cut off after 1ms, with 0 of 4 clients served")
	})
}

func TestLostTransferIsNoticed(t *testing.T) {
	after := stock{accounts: 5, tellers: 5, branches: 5, history: 5, transfers: 9}
	wantError(t, after.checkTransfersSince(stock{}, 10), "10 transfers were acknowledged but 9 booked")
}

func TestOnlyTheMeasuredTimeCounts(t *testing.T) {
	log := transactionLog{from: time.Unix(100, 0), to: time.Unix(102, 0)}
	err := log.read(strings.NewReader("0 1 900000 0 99 999999\n" +
		"0 2 3000 0 100 0\n1 1 1000 0 101 5\n1 2 2000 0 101 999999\n" +
		"2 1 800000 0 102 0\n3 1 70"))
	if err != nil {
		t.Fatal(err)
	}
	got, err := log.sample(30 * time.Microsecond)
	want := sample{tps: 1.5, p50: 2 * time.Millisecond, p99: 3 * time.Millisecond, cpu: 10 * time.Microsecond}
	if err != nil || got != want || log.total != 5 || len(log.clients) != 3 {
		t.Errorf("got %+v of %d by %d clients, %v; want %+v of 5 by 3", got, log.total, len(log.clients), err, want)
	}
	wantError(t, log.read(strings.NewReader("0 3 failed 0 101 0\n")), "failed")
}

func TestUsageCoversAGroup(t *testing.T) {
	// The leader only waits; its child does the work, then says so.
	cmd := exec.Command("sh", "-c", `(i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; echo; exec sleep 60) & wait`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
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
	if cpu, err := group.cpu(); err != nil || cpu.used < 10*time.Millisecond {
		t.Errorf("got CPU time %v, %v", cpu.used, err)
	}
	if memory, err := (processes{os.Getpid()}).memory(); err != nil || memory < 1<<20 {
		t.Errorf("got memory %d, %v", memory, err)
	}
}

func TestReport(t *testing.T) {
	var out strings.Builder
	err := report(&out, workloads[0], []outcome{
		{contender: contender{name: "direct"}, samples: []sample{{tps: 900}, {tps: 100}, {tps: 200}}},
		{contender: contender{name: "peer"}, samples: []sample{{tps: 50, cpu: 40 * time.Microsecond}}},
		{contender: contender{name: "stack"}, samples: []sample{{tps: 1}}, failure: errors.New("hung\nlog")},
		{contender: contender{name: subject}, samples: []sample{
			{300, time.Millisecond, 2 * time.Millisecond, 10 * time.Microsecond, 1 << 20, 1},
			{500, 3 * time.Millisecond, 4 * time.Millisecond, 30 * time.Microsecond, 3 << 20, 0.5},
		}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for line := range strings.Lines(out.String()) {
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	want := []string{
		"direct 200 100 900 0.00 0.00 - - 0% 2.00 -",
		"peer 50 50 50 0.00 0.00 40.0 - 0% 8.00 0.50",
		"stack failed - - - - - - - - -",
		"pgtandem 400 300 500 2.00 3.00 20.0 2.0 75% 1.00 1.00",
		"stack failed in round 2: hung",
	}
	if !slices.Equal(got[3:], want) {
		t.Errorf("got:\n%s\nwant the rows:\n%s", &out, strings.Join(want, "\n"))
	}
}

func TestOptions(t *testing.T) {
	o, err := parseOptions([]string{"-workloads", "tpcb-*-64", "-contenders", "pgtandem, direct"}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if len(o.workloads) != 2 || o.workloads[1].name != "tpcb-prepared-64" || len(o.contenders) != 2 {
		t.Errorf("got %v and %v", o.workloads, o.contenders)
	}
	for args, text := range map[string]string{
		"-contenders odyssey": `"odyssey" matches none of direct, `,
		"-rounds 0":           "1 or more",
		"-duration 5ms":       "1s or more",
		"select-simple":       "unexpected argument",
	} {
		_, err := parseOptions(strings.Fields(args), io.Discard)
		wantError(t, err, text)
	}
}
