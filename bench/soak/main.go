// Command soak injects seeded random faults beneath a pgtandem process under
// checked load, and holds what the clients saw against what each fault allows.
// It needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"

	"pgtandem/bench/checked"
)

type options struct {
	binary          string
	duration, think time.Duration
	seed            uint64
	clients         int
	faults          []fault
}

func main() {
	o := options{faults: slices.Clone(faults)}
	flag.StringVar(&o.binary, "binary", "./pgtandem", "the program to try")
	flag.DurationVar(&o.duration, "duration", 20*time.Minute, "how long to inject faults")
	flag.DurationVar(&o.think, "think", 2*time.Second, "a client's mean pause between operations")
	flag.Uint64Var(&o.seed, "seed", 0, "decides the faults and the operations (default random)")
	flag.IntVar(&o.clients, "clients", 1000, "the number of clients")
	flag.Func("faults", "inject only the faults whose name matches this `regexp`", func(text string) error {
		pattern, err := regexp.Compile(text)
		if err != nil {
			return err
		}
		o.faults = slices.DeleteFunc(o.faults, func(f fault) bool { return !pattern.MatchString(f.name) })
		if len(o.faults) == 0 {
			return errors.New("no fault has such a name")
		}
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 || o.duration <= 0 || o.think < 0 || o.clients < 1 {
		fmt.Fprintln(os.Stderr, "soak takes only flags; -duration and -clients must be positive, and -think not negative")
		os.Exit(2)
	}
	if o.seed == 0 {
		o.seed = 1 + rand.Uint64N(1e9)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "\nFAILED with seed %d:\n%v\n", o.seed, err)
		os.Exit(1)
	}
	fmt.Println("\nClean: no write lost or doubled, no answer stale or wrong, no connection left failing, no leak, no panic.")
}

// run keeps the logs if it fails.
func run(ctx context.Context, o options) error {
	fmt.Printf("Seed %d: %d clients that think for %v, faults for %v\n", o.seed, o.clients, o.think, o.duration)
	dir, err := os.MkdirTemp("", "pgtandem-soak-")
	if err != nil {
		return err
	}
	s := &soak{options: o, rig: rig{dir: dir}, random: rand.New(rand.NewPCG(o.seed, 0))}
	if err = s.start(ctx, o.binary); err == nil {
		err = s.exercise(ctx)
	}
	err = errors.Join(err, s.close())
	if ctx.Err() != nil {
		err = errors.Join(append(s.failures, errors.New("interrupted"))...)
		if len(s.failures) == 0 {
			return errors.Join(err, os.RemoveAll(dir))
		}
	}
	if err != nil {
		return fmt.Errorf("%w\nThe logs are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}

// A soak is one run.
type soak struct {
	options
	rig
	random   *rand.Rand
	load     *checked.Load
	results  []result
	failures []error // those after which the run can go on
}

func (s *soak) exercise(ctx context.Context) error {
	dsn := s.appDSN()
	if err := checked.Prepare(ctx, dsn); err != nil {
		return err
	}
	if err := s.prepareWitnesses(ctx); err != nil {
		return err
	}
	// What is left after a load without faults is the measure of leaks.
	before, err := s.warmUp(ctx)
	if err != nil {
		return fmt.Errorf("warming up: %w", err)
	}
	loading, abort := context.WithCancel(ctx)
	defer abort()
	s.load, err = checked.Start(loading, checked.Options{DSNs: []string{dsn}, Clients: s.clients, Plain: s.clients * 3 / 4, Seed: s.seed, Think: s.think})
	if err != nil {
		return err
	}
	if err = s.injectFaults(ctx); err == nil {
		err = s.checkEachClient(ctx)
	}
	if err != nil {
		abort()
	}
	total := s.load.Stop()
	fmt.Printf("\n%s\nIn all: %v\n", table(s.results), total)
	if last := s.load.Lap(); err == nil {
		err = tolerance{}.check(last)
	}
	if err == nil {
		err = s.checkLeaks(ctx, before)
	}
	verdict, growth := judgeMemory(s.results)
	fmt.Println(verdict)
	verifying, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return errors.Join(append(s.failures, err, growth, s.load.Verify(verifying, s.primaryDSN()))...)
}

func (s *soak) warmUp(ctx context.Context) (holdings, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var err error
	if s.load, err = checked.Start(ctx, checked.Options{DSNs: []string{s.appDSN()}, Clients: min(s.clients, poolSize)}); err != nil {
		return holdings{}, err
	}
	err = s.recovery(ctx)
	if err := errors.Join(err, tolerance{}.check(s.load.Stop()), s.load.Err()); err != nil {
		return holdings{}, err
	}
	return s.atRest(ctx)
}

// checkEachClient finds connections that the faults have left failing.
func (s *soak) checkEachClient(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience+2*s.think)
	defer cancel()
	return s.load.AwaitEach(ctx)
}

func (s *soak) checkLeaks(ctx context.Context, before holdings) error {
	var after holdings
	err := until(ctx, "no more than before the load", func(ctx context.Context) (_ bool, err error) {
		after, err = s.atRest(ctx)
		return after.goroutines <= before.goroutines && after.descriptors <= before.descriptors && after.backends <= before.backends, err
	})
	fmt.Printf("At rest before: %v. After: %v.\n", before, after)
	if err != nil {
		return fmt.Errorf("leak: %w", err)
	}
	return nil
}

// injectFaults goes through all the faults in random order, again and again, until the time is up.
func (s *soak) injectFaults(ctx context.Context) error {
	for began := time.Now(); ; {
		for _, i := range s.random.Perm(len(s.faults)) {
			if time.Since(began) >= s.duration {
				return nil
			}
			// The rest of the run needs one process, for a leak to show.
			if s.faults[i].name == upgradeName && len(s.faults) > 1 && time.Since(began) > s.duration/4 {
				continue
			}
			if err := s.inject(ctx, s.faults[i]); err != nil {
				return fmt.Errorf("%s: %w", s.faults[i].name, err)
			}
		}
	}
}

// inject runs one fault, waits for the recovery, and judges what the clients saw.
func (s *soak) inject(ctx context.Context, f fault) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	r := result{fault: f.name, began: time.Now()}
	err := f.inject(ctx, s, &r)
	if err == nil {
		err = s.recovery(ctx)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	m, scrapeErr := s.scrape(ctx)
	r.stats, r.holdings = s.load.Lap(), m.holdings()
	fmt.Println(r)
	s.results = append(s.results, r)
	if broken := r.allowed.check(r.stats); broken != nil {
		fmt.Println("  NOT ALLOWED:", broken)
		s.failures = append(s.failures, fmt.Errorf("%s at %s: %w", f.name, r.began.Format(time.TimeOnly), broken))
	}
	if s.load.Err() != nil {
		err = errors.Join(err, errors.New("clients got bad answers"))
	}
	return errors.Join(err, scrapeErr)
}

// recovery waits until every node serves in its role, and whatever the fault
// did to the clients has been counted.
func (s *soak) recovery(ctx context.Context) error {
	before, err := s.scrape(ctx)
	if err != nil {
		return err
	}
	for _, n := range s.cluster.Nodes {
		err := until(ctx, "node "+n.Name+" to get requests", func(ctx context.Context) (bool, error) {
			m, err := s.scrape(ctx)
			return m.turns(n) > before.turns(n), err
		})
		if err != nil {
			return err
		}
	}
	return errors.Join(s.load.Await(ctx, 100, 30), s.load.Settle(ctx))
}
