package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	if w.updates {
		script := filepath.Join(b.cluster.Dir, "update.sql")
		if err := os.WriteFile(script, []byte(updateScript), 0o600); err != nil {
			return sample{}, 0, err
		}
		w.args = slices.Concat(w.args, []string{"-f", script + "@1"})
	}
	limit := 2*b.deadline + b.warmup + b.duration + time.Minute
	p, err := startPgbench(b.pgbench, slices.Concat(w.args, []string{
		"--client", strconv.Itoa(w.clients), "--jobs", strconv.Itoa(b.threads), "--time", strconv.Itoa(int(limit.Seconds())),
		"--no-vacuum", "--log", "--log-prefix", filepath.Join(logs, "log"), rig.DSN(port),
	}))
	if err != nil {
		return sample{}, 0, err
	}
	defer p.kill()

	if err := p.awaitClients(ctx, logs, w.clients, b.deadline); err != nil {
		return sample{}, 0, err
	}
	processes, err := processesIn(groups)
	if err != nil {
		return sample{}, 0, err
	}
	if err := p.keepRunning(ctx, b.warmup); err != nil {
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
		return sample{}, 0, err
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
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // set before exited is closed
}

func startPgbench(path string, args []string) (*pgbench, error) {
	p := &pgbench{cmd: exec.Command(path, args...), exited: make(chan struct{})}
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
		if p.err = firstError(stderr); p.err != nil {
			_ = p.cmd.Process.Kill() // it may have exited
		}
		if err := p.cmd.Wait(); p.err == nil && err != nil {
			p.err = fmt.Errorf("pgbench: %w", err)
		}
	}()
	return p, nil
}

// firstError reads pgbench's messages up to the first error. Its exit status is
// not enough: it carries on when, for one, a statement fails to prepare.
func firstError(stderr io.Reader) error {
	lines := bufio.NewScanner(stderr)
	for lines.Scan() {
		if message, ok := strings.CutPrefix(lines.Text(), "pgbench: error: "); ok {
			return errors.New(message)
		}
	}
	return lines.Err()
}

// awaitClients waits until every client has completed a transaction. Being
// connected is not enough, since a proxy may put off work until the first query.
func (p *pgbench) awaitClients(ctx context.Context, logs string, clients int, limit time.Duration) error {
	for deadline := time.Now().Add(limit); ; {
		if err := p.keepRunning(ctx, 250*time.Millisecond); err != nil {
			return err
		}
		var log transactionLog
		if err := log.readDir(logs); err != nil {
			return err
		}
		if len(log.clients) == clients {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("hung: cut off after %s, with %d of %d clients served", limit, len(log.clients), clients)
		}
	}
}

// keepRunning lets time pass, during which pgbench must not end.
func (p *pgbench) keepRunning(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-p.exited:
		return cmp.Or(p.err, errors.New("pgbench ended early"))
	case <-ctx.Done():
		return ctx.Err()
	}
}

// finish tells pgbench that its time is up, the way its own timer does, and
// waits for its clients to complete their transactions.
func (p *pgbench) finish(ctx context.Context, limit time.Duration) error {
	_ = p.cmd.Process.Signal(syscall.SIGALRM) // if it has exited, p.err says why
	select {
	case <-p.exited:
		return p.err
	case <-time.After(limit):
		return fmt.Errorf("hung: cut off %s after the end, with transactions still open", limit)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pgbench) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}
