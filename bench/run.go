package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"pgtandem/deploy/sandbox"
)

// spareConnections leaves room for monitors and for the benchmark's own queries.
const spareConnections = 50

type bench struct {
	*options
	cluster *sandbox.Cluster
	account *sandbox.Account
	pgbench string
}

// A sample is the result of one run.
type sample struct {
	tps      float64
	p50, p99 time.Duration
	cpu      time.Duration // of the proxies, per transaction
	memory   int64         // of the proxies, in bytes
	replicas float64       // their share of the reads of accounts
}

// An outcome is a contender's runs of one workload. A failure ends them.
type outcome struct {
	contender contender
	samples   []sample
	failure   error
}

func run(ctx context.Context, o *options, stdout, progress io.Writer) (err error) {
	versions, err := o.versions(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(progress, "Starting a primary and two replicas, and loading scale %d\n", o.scale)
	b, err := newBench(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.cluster.Close()) }()

	fmt.Fprintf(stdout, "%s\n%d cores, scale %d, pool of %d, %d pgbench threads, %d rounds of %s after %s of warm-up\n%s",
		strings.Join(versions, ", "), runtime.NumCPU(), o.scale, o.poolSize, o.threads, o.rounds, o.duration, o.warmup, legend)
	var failed []string
	for i, w := range o.workloads {
		fmt.Fprintf(progress, "\nWorkload %d of %d: %s\n", i+1, len(o.workloads), w.name)
		outcomes, err := b.contest(ctx, w, progress)
		if err != nil {
			return err
		}
		if err := report(stdout, w, outcomes); err != nil {
			return err
		}
		if slices.ContainsFunc(outcomes, func(o outcome) bool { return o.contender.name == subject && o.failure != nil }) {
			failed = append(failed, w.name)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("%s failed %s", subject, strings.Join(failed, ", "))
	}
	return nil
}

func (o *options) versions(ctx context.Context) ([]string, error) {
	postgres, err := sandbox.Bin("postgres")
	if err != nil {
		return nil, err
	}
	release, err := version(ctx, postgres, "--version")
	if err != nil {
		return nil, err
	}
	versions := []string{release}
	for _, c := range o.contenders {
		for _, p := range c.chain {
			release, err := p.version(ctx, o)
			if err != nil {
				return nil, fmt.Errorf("contender %s: %w", c.name, err)
			}
			if !slices.Contains(versions, release) {
				versions = append(versions, release)
			}
		}
	}
	return versions, nil
}

func newBench(ctx context.Context, o *options) (*bench, error) {
	connections := o.poolSize
	for _, w := range o.workloads {
		connections = max(connections, w.clients)
	}
	connections += spareConnections
	if err := raiseFileLimit(uint64(2 * connections)); err != nil {
		return nil, err
	}
	b := &bench{options: o}
	var err error
	if b.pgbench, err = sandbox.Bin("pgbench"); err != nil {
		return nil, err
	}
	if b.account, err = sandbox.ServerAccount(); err != nil {
		return nil, err
	}
	b.cluster, err = sandbox.Start(ctx, sandbox.Options{
		Replicas: 2,
		// Logins are not measured, and thousands with SCRAM would take minutes.
		HBA: []string{"host all all 127.0.0.1/32 trust"},
		Settings: map[string]string{
			"max_connections":            strconv.Itoa(connections),
			"shared_buffers":             "512MB",
			"dynamic_shared_memory_type": "posix",
			// Vacuums and checkpoints happen between runs, not by chance in one.
			"autovacuum":         "off",
			"checkpoint_timeout": "1h",
			"max_wal_size":       "8GB",
		},
	})
	if err != nil {
		return nil, err
	}
	if err := b.loadTables(ctx); err != nil {
		return nil, errors.Join(err, b.cluster.Close())
	}
	return b, nil
}

// raiseFileLimit lets child processes open as many files as the system allows.
func raiseFileLimit(need uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if limit.Cur < need {
		return fmt.Errorf("the workloads need %d open files and the limit is %d; raise it with ulimit -Hn", need, limit.Cur)
	}
	// Go has raised this process's limit already, but hands it on only once set.
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// contest runs all rounds of a workload. Each starts with another contender.
func (b *bench) contest(ctx context.Context, w workload, progress io.Writer) ([]outcome, error) {
	outcomes := make([]outcome, len(b.contenders))
	for i, c := range b.contenders {
		outcomes[i].contender = c
	}
	for round := range b.rounds {
		for i := range outcomes {
			o := &outcomes[(round+i)%len(outcomes)]
			if o.failure != nil {
				continue
			}
			fmt.Fprintf(progress, "  round %d of %d  %-10s ", round+1, b.rounds, o.contender.name)
			s, err := b.measure(ctx, w, o.contender)
			switch {
			case ctx.Err() != nil:
				fmt.Fprintln(progress)
				return nil, errors.New("interrupted")
			case err != nil:
				o.failure = err
				fmt.Fprintln(progress, "failed:", err)
			default:
				o.samples = append(o.samples, s)
				fmt.Fprintf(progress, "%7.0f tps\n", s.tps)
			}
		}
	}
	return outcomes, nil
}

// measure makes one run, and checks the database against what pgbench did.
func (b *bench) measure(ctx context.Context, w workload, c contender) (sample, error) {
	if err := b.settle(ctx); err != nil {
		return sample{}, err
	}
	before, err := b.takeStock(ctx)
	if err != nil {
		return sample{}, err
	}
	d, err := b.deploy(ctx, c, w.clients)
	if err != nil {
		return sample{}, err
	}
	s, transactions, err := b.drive(ctx, w, d.port, d.groups())
	err = errors.Join(err, d.crashes())
	d.stop()
	if err != nil {
		return sample{}, err
	}
	if err := b.disconnectAll(ctx); err != nil {
		return sample{}, err
	}
	after, err := b.takeStock(ctx)
	if err != nil {
		return sample{}, err
	}
	s.replicas = after.replicaShareSince(before)
	if w.transfers {
		err = after.checkTransfersSince(before, transactions)
	}
	return s, err
}
