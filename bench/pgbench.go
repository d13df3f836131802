package main

import (
	"bufio"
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

	"pgtandem/bench/internal/driver"
)

// pgbenchCommand passes the connection string where ps does not show it.
func (b *bench) pgbenchCommand(ctx context.Context, dsn string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.pgbench, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "PGDATABASE="+dsn)
	return cmd
}

// pgbenchLoad is a running pgbench.
//
// pgbench's own clock and figures include logins and cold pools. So it is left
// running for as long as needed, and the figures come from the transactions in
// its log that ended in the measured time.
type pgbenchLoad struct {
	cmd    *exec.Cmd
	dir    string
	log    transactionLog
	exited chan struct{}
	err    error // set before exited is closed
}

// startPgbench returns once every client has been served.
func (b *bench) startPgbench(ctx context.Context, w workload, dsn string) (load, error) {
	dir, err := os.MkdirTemp("", "pgtandem-bench-")
	if err != nil {
		return nil, err
	}
	limit := 2*b.deadline + b.warmup + b.duration + time.Minute
	p := &pgbenchLoad{dir: dir, exited: make(chan struct{})}
	p.cmd = b.pgbenchCommand(context.WithoutCancel(ctx), dsn, slices.Concat(w.args, []string{
		"--client", strconv.Itoa(w.clients), "--jobs", strconv.Itoa(b.threads), "--time", strconv.Itoa(int(limit.Seconds())),
		"--no-vacuum", "--log", "--log-prefix", filepath.Join(dir, "log"),
	})...)
	p.cmd.Stdin = strings.NewReader(w.input)
	stderr, err := p.cmd.StderrPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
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
	if err := p.awaitClients(ctx, w.clients, b.deadline); err != nil {
		p.abort()
		return nil, err
	}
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
func (p *pgbenchLoad) awaitClients(ctx context.Context, clients int, limit time.Duration) error {
	for start := time.Now(); ; {
		// Each look reads the whole log, so they get rarer.
		if err := keepRunning(ctx, p, 40*time.Millisecond+time.Since(start)/8); err != nil {
			return err
		}
		var log transactionLog
		if err := log.readDir(p.dir); err != nil {
			return err
		}
		if len(log.clients) == clients {
			return nil
		}
		if time.Since(start) > limit {
			return fmt.Errorf("hung: cut off after %s, with %d of %d clients served", limit, len(log.clients), clients)
		}
	}
}

func (p *pgbenchLoad) pid() int              { return p.cmd.Process.Pid }
func (p *pgbenchLoad) done() <-chan struct{} { return p.exited }
func (p *pgbenchLoad) failure() error        { return p.err }
func (p *pgbenchLoad) startRecording()       { p.log.from = time.Now() }
func (p *pgbenchLoad) stopRecording()        { p.log.to = time.Now() }

// finish tells pgbench that its time is up, the way its own timer does.
func (p *pgbenchLoad) finish() {
	_ = p.cmd.Process.Signal(syscall.SIGALRM) // if it has exited, p.err says why
}

func (p *pgbenchLoad) result() (*driver.Histogram, int, error) {
	err := p.log.readDir(p.dir)
	return &p.log.latencies, p.log.total, err
}

func (p *pgbenchLoad) abort() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
	_ = os.RemoveAll(p.dir) // at worst a log stays among the temporary files
}
