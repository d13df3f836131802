package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"pgtandem/bench/internal/rig"
)

// drive runs a workload against a port and measures the given process groups.
// It also returns the number of transactions, measured or not.
//
// pgbench's own clock and figures include logins and cold pools. So it is left
// running for as long as needed, and the figures come from the transactions in
// its log that ended while the proxies' CPU time was being measured.
func (b *bench) drive(ctx context.Context, w workload, port int, groups []int) (sample, int, error) {
	logs, err := os.MkdirTemp(b.cluster.Dir, "pgbench-")
	if err != nil {
		return sample{}, 0, err
	}
	defer os.RemoveAll(logs) //nolint:errcheck // closing the cluster tries again
	limit := 2*b.deadline + b.warmup + b.duration
	p, err := startPgbench(b.pgbench, slices.Concat(w.args, []string{
		"--client", strconv.Itoa(w.clients), "--jobs", strconv.Itoa(b.threads), "--time", strconv.Itoa(int(limit.Seconds())),
		"--no-vacuum", "--progress", "1", "--log", "--log-prefix", filepath.Join(logs, "log"), rig.DSN(port),
	}))
	if err != nil {
		return sample{}, 0, err
	}
	defer p.kill()

	// The first progress line comes a second after the last client has connected.
	if err := p.await(ctx, p.progressed, b.deadline+time.Second); err != nil {
		return sample{}, 0, fmt.Errorf("starting: %w", err)
	}
	processes, err := processesIn(groups)
	if err != nil {
		return sample{}, 0, err
	}
	if err := p.keepRunning(ctx, b.warmup-time.Second); err != nil {
		return sample{}, 0, err
	}
	first, err := processes.cpu()
	if err != nil {
		return sample{}, 0, err
	}
	if err := p.keepRunning(ctx, b.duration); err != nil {
		return sample{}, 0, err
	}
	last, err := processes.cpu()
	if err != nil {
		return sample{}, 0, err
	}
	memory, err := processes.memory()
	if err != nil {
		return sample{}, 0, err
	}
	if err := p.finish(ctx, b.deadline); err != nil {
		return sample{}, 0, fmt.Errorf("finishing: %w", err)
	}

	log := transactionLog{from: first.at, to: last.at}
	if err := log.readDir(logs); err != nil {
		return sample{}, 0, err
	}
	s, err := log.sample(last.used - first.used)
	s.memory = memory
	return s, log.total, err
}

// pgbench is a running pgbench.
type pgbench struct {
	cmd        *exec.Cmd
	progressed chan struct{} // closed at its first progress line
	exited     chan struct{}
	err        error // set before exited is closed
}

var errHung = errors.New("hung")

func startPgbench(path string, args []string) (*pgbench, error) {
	p := &pgbench{cmd: exec.Command(path, args...), progressed: make(chan struct{}), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), "LC_ALL=C")
	stderr, err := p.cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		if p.err = p.watch(stderr); p.err != nil {
			_ = p.cmd.Process.Kill() // it may have exited
		}
		if err := p.cmd.Wait(); p.err == nil && err != nil {
			p.err = fmt.Errorf("pgbench: %w", err)
		}
	}()
	return p, nil
}

// watch reads pgbench's messages up to the first error. Its exit status is not
// enough: it carries on when, for one, a statement fails to prepare.
func (p *pgbench) watch(stderr io.Reader) error {
	progressed := false
	lines := bufio.NewScanner(stderr)
	for lines.Scan() {
		if message, ok := strings.CutPrefix(lines.Text(), "pgbench: error: "); ok {
			return errors.New(message)
		}
		if !progressed && strings.HasPrefix(lines.Text(), "progress:") {
			progressed = true
			close(p.progressed)
		}
	}
	return lines.Err()
}

// await waits for an event, during which pgbench must not fail.
func (p *pgbench) await(ctx context.Context, event <-chan struct{}, limit time.Duration) error {
	select {
	case <-event:
		return nil
	case <-p.exited:
		if p.err == nil && event != p.exited {
			return errors.New("pgbench ended early")
		}
		return p.err
	case <-time.After(limit):
		return fmt.Errorf("%w, cut off after %s", errHung, limit)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pgbench) keepRunning(ctx context.Context, d time.Duration) error {
	if err := p.await(ctx, nil, d); !errors.Is(err, errHung) {
		return err
	}
	return nil
}

// finish tells pgbench that its time is up, the way its own timer does, and
// waits for its clients to complete their transactions.
func (p *pgbench) finish(ctx context.Context, limit time.Duration) error {
	_ = p.cmd.Process.Signal(syscall.SIGALRM) // if it has exited, p.err says why
	if err := p.await(ctx, p.exited, limit); err != nil {
		return err
	}
	return p.err
}

func (p *pgbench) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

// transactionLog gathers pgbench's logs of transactions.
type transactionLog struct {
	from, to  time.Time
	latencies []time.Duration // of those that ended in [from, to)
	total     int
}

func (l *transactionLog) readDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(l.read(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// read takes lines of: client, number, latency in µs, script, and the time of
// the end in s and µs. A transaction that failed has a word for its latency.
func (l *transactionLog) read(r io.Reader) error {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) < 6 {
			return fmt.Errorf("pgbench logged %q", lines.Text())
		}
		latency, err1 := strconv.ParseInt(fields[2], 10, 64)
		seconds, err2 := strconv.ParseInt(fields[4], 10, 64)
		micros, err3 := strconv.ParseInt(fields[5], 10, 64)
		if errors.Join(err1, err2, err3) != nil {
			return fmt.Errorf("pgbench logged %q", lines.Text())
		}
		l.total++
		if end := time.Unix(seconds, micros*1000); !end.Before(l.from) && end.Before(l.to) {
			l.latencies = append(l.latencies, time.Duration(latency)*time.Microsecond)
		}
	}
	return lines.Err()
}

func (l *transactionLog) sample(cpu time.Duration) (sample, error) {
	n := len(l.latencies)
	if n == 0 {
		return sample{}, fmt.Errorf("%w: no transaction ended in the measured time", errHung)
	}
	slices.Sort(l.latencies)
	quantile := func(q float64) time.Duration { return l.latencies[int(math.Ceil(q*float64(n)))-1] }
	return sample{
		tps: float64(n) / l.to.Sub(l.from).Seconds(),
		p50: quantile(0.5),
		p99: quantile(0.99),
		cpu: cpu / time.Duration(n),
	}, nil
}
