package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"pgtandem/deploy/sandbox"
)

type bench struct {
	*options
	site     site
	tables   tables
	pgbench  string
	progress io.Writer
	dirty    bool // the site must settle before the next run
}

// A contest is a workload with the contenders that can run it.
type contest struct {
	workload
	contenders []contender
}

func run(ctx context.Context, o *options, stdout, progress io.Writer) error {
	var all results
	for _, file := range o.merge {
		if err := all.mergeFile(file); err != nil {
			return err
		}
	}
	if err := o.checkOutputs(); err != nil {
		return err
	}
	var failed []string
	var err error
	if o.reportOnly {
		for _, r := range all.Workloads {
			err = errors.Join(err, report(stdout, r))
		}
		err = errors.Join(err, o.save(&all))
	} else {
		err = measureAll(ctx, o, progress, func(r result) error {
			if slices.ContainsFunc(r.Outcomes, func(o outcome) bool { return strings.HasPrefix(o.Contender, subject) && o.Failure != "" }) {
				failed = append(failed, r.Name)
			}
			all.put(r)
			return errors.Join(report(stdout, r), o.save(&all)) // at once, so that an interruption loses nothing
		})
	}
	if err != nil {
		return err
	}
	if err := summarize(stdout, &all); err != nil {
		return err
	}
	if len(failed) > 0 {
		return fmt.Errorf("%s failed %s", subject, strings.Join(failed, ", "))
	}
	return nil
}

func measureAll(ctx context.Context, o *options, progress io.Writer, emit func(result) error) (err error) {
	b, plan, err := newBench(ctx, o, progress)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.site.close()) }()
	start := time.Now()
	s := setup{
		Date: start.UTC().Format(time.DateOnly), Hardware: hardware(), Command: o.command,
		Settings: fmt.Sprintf("scale %d; %d rounds of %s after %s of warm-up; %d pgbench threads", o.scale, o.rounds, o.duration, o.warmup, o.threads),
	}
	b.site.describe(&s)
	for i, c := range plan {
		fmt.Fprintf(progress, "\nWorkload %d of %d, after %s: %s\n", i+1, len(plan), time.Since(start).Round(time.Second), c.name)
		before := readTicks()
		outcomes := b.runRounds(ctx, c)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err := emit(result{Name: c.name, About: c.describe(), Setup: s, Steal: readTicks().stealSince(before), Outcomes: outcomes}); err != nil {
			return err
		}
	}
	return nil
}

// newBench opens the site, which the caller must close, and loads the tables.
func newBench(ctx context.Context, o *options, progress io.Writer) (b *bench, plan []contest, err error) {
	b = &bench{options: o, progress: progress, dirty: true}
	if b.pgbench, err = sandbox.Bin("pgbench"); err != nil {
		return nil, nil, err
	}
	if o.target != "" {
		b.site, err = newRemoteSite(ctx, o)
	} else {
		b.site, err = newLocalSite(ctx, o)
	}
	if err != nil {
		return nil, nil, err
	}
	if plan, err = b.plan(); err != nil {
		return nil, nil, err
	}
	fmt.Fprintf(progress, "Loading the tables at scale %d\n", o.scale)
	if b.tables, err = b.site.open(ctx, plan); err == nil {
		err = b.fillTables(ctx)
	}
	if err != nil {
		return nil, nil, errors.Join(err, b.site.close())
	}
	return b, plan, nil
}

// entrants returns the contenders that are wanted for a workload.
func (o *options) entrants(w workload) []contender {
	if o.contenders != nil {
		return o.contenders
	}
	return slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
		// With no peers to compare, direct is the only reference for writes.
		standIn := o.target != "" && c.name == directBest && w.protocol != "" && w.writes
		if c.binary != nil { // another build runs everywhere, and another proxy beside PgBouncer
			return o.lacks(c) || c.name != baseline && !slices.Contains(w.contenders, pgbouncer)
		}
		return !standIn && !slices.Contains(w.contenders, c.name)
	})
}

// notHere is an obstacle that is printed only if -contenders was given.
const notHere = "-target offers only pgtandem and, with -direct, direct and direct-best"

// plan leaves out what cannot be measured, and says so.
func (b *bench) plan() ([]contest, error) {
	most, err := b.mostClients()
	if err != nil {
		return nil, err
	}
	var plan []contest
	for _, w := range b.workloads {
		if w.clients == 0 {
			w.clients = most
			if slices.ContainsFunc(plan, func(c contest) bool { return strings.HasPrefix(c.name, sweepPrefix) && c.clients == most }) {
				continue
			}
		}
		if w.clients > most {
			fmt.Fprintf(b.progress, "Leaving out %s: -max-clients and the limit on open files allow %d clients\n", w.name, most)
			continue
		}
		if b.ownDriver && w.script != nil {
			w.args = nil
		}
		c := contest{workload: w}
		for _, entrant := range b.entrants(w) {
			if obstacle := b.site.obstacle(w, entrant); obstacle == "" {
				c.contenders = append(c.contenders, entrant)
			} else if obstacle != notHere || b.contenders != nil {
				fmt.Fprintf(b.progress, "Leaving out %s on %s: %s\n", entrant.name, w.name, obstacle)
			}
		}
		if c.contenders != nil {
			plan = append(plan, c)
		}
	}
	if plan == nil {
		return nil, errors.New("nothing is left to measure")
	}
	return plan, nil
}

// mostClients returns how many clients a workload may have. It also lets child
// processes open as many files as the system allows.
func (o *options) mostClients() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	// Go has raised this process's limit already, but hands it on only once set.
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	wanted := cmp.Or(o.maxClients, 50000)
	if o.target != "" {
		wanted = cmp.Or(o.maxClients, 1000)
	}
	room := int(min(limit.Cur, 1<<30)) - 3*o.poolSize - 2*spareConnections
	return min(wanted, max(1, room/100*100)), nil
}

// runRounds runs all rounds of a contest. Each starts with another contender.
func (b *bench) runRounds(ctx context.Context, c contest) []outcome {
	outcomes := make([]outcome, len(c.contenders))
	for i, entrant := range c.contenders {
		outcomes[i] = outcome{Contender: entrant.name, Clients: c.clients}
		if entrant.name == directBest {
			var err error
			if outcomes[i].Clients, err = b.bestCount(ctx, c.workload, entrant); err != nil {
				outcomes[i].fail(err)
			}
		}
	}
	rounds := b.rounds
	if c.once {
		rounds = 1
	}
	for round := range rounds {
		for turn := range outcomes {
			i := (round + turn) % len(outcomes)
			o, w := &outcomes[i], c.workload
			if o.Failure != "" || ctx.Err() != nil {
				continue
			}
			w.clients = o.Clients
			if s, err := b.measure(ctx, fmt.Sprintf("round %d of %d", round+1, rounds), w, c.contenders[i]); err != nil {
				o.fail(err)
			} else {
				o.add(s)
			}
		}
	}
	return outcomes
}

// directCounts are the numbers of clients among which direct-best chooses. They
// stay within the default max_connections, for the sake of -direct.
func directCounts() []int {
	n := min(runtime.NumCPU(), 4)
	return []int{n, 2 * n, 4 * n, 8 * n, 16 * n}
}

// bestCount tries each of directCounts in a short run.
func (b *bench) bestCount(ctx context.Context, w workload, c contender) (int, error) {
	if w.protocol == "" || w.clients == 1 {
		return min(w.clients, slices.Max(directCounts())), nil
	}
	full := b.options
	defer func() { b.options = full }()
	short := *full
	short.warmup, short.duration = full.warmup/3, full.duration/5
	b.options = &short
	best, peak := 0, 0.0
	for _, w.clients = range directCounts() {
		s, err := b.measure(ctx, fmt.Sprintf("trying %d", w.clients), w, c)
		if err != nil {
			return w.clients, err
		}
		if s[tps] > peak {
			best, peak = w.clients, s[tps]
		}
	}
	return best, nil
}

// measure makes one run.
func (b *bench) measure(ctx context.Context, label string, w workload, c contender) (s sample, err error) {
	fmt.Fprintf(b.progress, "  %-13s %-19s ", label, c.name)
	start := time.Now()
	if b.dirty {
		err = b.site.settle(ctx)
	}
	if err == nil {
		b.dirty = w.writes
		w.tenants = w.tenants && c.keepsSettings()
		s, err = b.site.visit(ctx, w, c, func(e *endpoint) (sample, error) {
			before := readTicks()
			s, err := w.trial(b, ctx, w, e)
			if err == nil {
				s[steal] = readTicks().stealSince(before)
			}
			return s, err
		})
	}
	if err != nil {
		fmt.Fprintln(b.progress, "failed:", err)
		return nil, err
	}
	f := s.figures()[0]
	mark := ""
	if s.disturbed() {
		mark = disturbedText
	}
	fmt.Fprintf(b.progress, "%s (%.1f s, steal %.1f%%)%s\n", f.format(s[f]), time.Since(start).Seconds(), s[steal], mark)
	return s, nil
}
