// Command bench measures pgbench through pgtandem and its peers, on a sandbox
// cluster of a primary and two replicas. It needs Linux.
//
// Each workload is run in rounds, and each round takes every contender in turn,
// so that drift in the machine's speed falls on all alike. Progress goes to
// standard error and the tables to standard output. The exit status is 1 if
// pgtandem failed a run; a peer's failure is only reported.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	workloads  []workload
	contenders []contender

	rounds                     int
	warmup, duration, deadline time.Duration
	scale, poolSize, threads   int

	pgtandem, pgbouncer, pgpool string
	configs                     []string
}

func main() {
	o, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err = run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// parseOptions prints its errors to stderr as well as returning them.
func parseOptions(args []string, stderr io.Writer) (*options, error) {
	o := &options{workloads: workloads, contenders: contenders}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	choiceFlag(flags, "workloads", &o.workloads, func(w workload) string { return w.name })
	choiceFlag(flags, "contenders", &o.contenders, func(c contender) string { return c.name })
	flags.IntVar(&o.rounds, "rounds", 3, "runs of each workload through each contender")
	flags.DurationVar(&o.duration, "duration", 10*time.Second, "measured time of a run")
	flags.DurationVar(&o.warmup, "warmup", time.Second, "load before the measured time, once every client has been served")
	flags.DurationVar(&o.deadline, "deadline", time.Minute, "time for all clients to be served once, and to finish, before a run counts as hung")
	flags.IntVar(&o.scale, "scale", 10, "pgbench's scale factor")
	flags.IntVar(&o.poolSize, "pool", 20, "server connections per node")
	flags.IntVar(&o.threads, "threads", max(2, runtime.NumCPU()/2), "pgbench's threads")
	flags.StringVar(&o.pgtandem, "pgtandem", "./pgtandem", "pgtandem's `binary`")
	flags.StringVar(&o.pgbouncer, "pgbouncer", "pgbouncer", "PgBouncer's `binary`; prepared workloads need 1.21 or later")
	flags.StringVar(&o.pgpool, "pgpool", "pgpool", "Pgpool-II's `binary`")
	flags.Func("config", "`file` that overrides pgtandem's configuration; may repeat", func(file string) error {
		o.configs = append(o.configs, file)
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	o.pgbouncer, o.pgpool = locate(o.pgbouncer), locate(o.pgpool)

	var err error
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; see -h", flags.Arg(0))
	case min(o.rounds, o.scale, o.poolSize, o.threads) < 1:
		err = errors.New("-rounds, -scale, -pool and -threads must be 1 or more")
	case min(o.duration, o.deadline) < time.Second || o.warmup < 0:
		err = errors.New("-duration and -deadline must be 1s or more, and -warmup 0s or more")
	default:
		return o, nil
	}
	fmt.Fprintln(stderr, err)
	return nil, err
}

// choiceFlag defines a flag that narrows a table to the rows that it names.
func choiceFlag[T any](flags *flag.FlagSet, flagName string, table *[]T, name func(T) string) {
	all := *table
	var names []string
	for _, row := range all {
		names = append(names, name(row))
	}
	usage := "comma-separated `names`, in which * matches anything (default all): " + strings.Join(names, ", ")
	flags.Func(flagName, usage, func(list string) error {
		chosen := map[string]bool{}
		for pattern := range strings.SplitSeq(list, ",") {
			found := false
			for _, name := range names {
				if ok, _ := path.Match(strings.TrimSpace(pattern), name); ok { // a bad pattern matches nothing
					chosen[name], found = true, true
				}
			}
			if !found {
				return fmt.Errorf("%q matches none of %s", pattern, strings.Join(names, ", "))
			}
		}
		*table = slices.DeleteFunc(slices.Clone(all), func(row T) bool { return !chosen[name(row)] })
		return nil
	})
}
