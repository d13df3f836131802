package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"pgtandem/bench/internal/driver"
)

type options struct {
	workloads  []workload
	contenders []contender // nil leaves each workload its own

	rounds                     int
	warmup, duration, deadline time.Duration
	scale, poolSize, threads   int
	maxClients                 int
	ownDriver                  bool

	pgtandem, baseline, pgbouncer, pgpool string
	doorman, pgdog                        string
	configs                               []string

	target, direct string // connection strings
	overwrite      bool

	merge               []string
	reportOnly          bool
	json, markdown, svg string

	command string // for the record: without secrets or paths
}

// parseOptions prints its errors to stderr as well as returning them.
func parseOptions(args []string, stderr io.Writer) (*options, error) {
	o := &options{workloads: workloads}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	choiceFlag(flags, "workloads", "all", workloads, &o.workloads, func(w workload) string { return w.name })
	choiceFlag(flags, "contenders", "those that a workload's targets need", contenders, &o.contenders, func(c contender) string { return c.name })
	flags.IntVar(&o.rounds, "rounds", 3, "runs of each workload through each contender")
	flags.DurationVar(&o.duration, "duration", 3*time.Second, "measured time of a run")
	flags.DurationVar(&o.warmup, "warmup", 500*time.Millisecond, "load before the measured time, once every client has been served")
	flags.DurationVar(&o.deadline, "deadline", 30*time.Second,
		"time for all clients to be served once, and to finish, before a run counts as hung; a fixed amount of work gets 20 times as long")
	flags.IntVar(&o.scale, "scale", 10, "pgbench's scale factor")
	flags.IntVar(&o.poolSize, "pool", 20, "server connections per node")
	flags.IntVar(&o.threads, "threads", max(2, runtime.NumCPU()/2), "pgbench's threads")
	flags.IntVar(&o.maxClients, "max-clients", 0,
		"the clients of sweep-max; workloads with more are left out (default 50000, or 1000 with -target, within the limit on open files)")
	flags.BoolVar(&o.ownDriver, "own-driver", false, "use the built-in driver in place of pgbench wherever it can do the same work")
	flags.StringVar(&o.baseline, "baseline", "", "`binary` of another build of pgtandem, which then takes turns with the others")
	flags.StringVar(&o.pgtandem, "pgtandem", "./pgtandem", "pgtandem's `binary`")
	flags.StringVar(&o.pgbouncer, "pgbouncer", "pgbouncer", "PgBouncer's `binary`; prepared workloads need 1.21 or later")
	flags.StringVar(&o.pgpool, "pgpool", "pgpool", "Pgpool-II's `binary`")
	flags.StringVar(&o.doorman, doorman, "", "pg_doorman's `binary`, which then runs wherever PgBouncer does")
	flags.StringVar(&o.pgdog, pgdog, "", "PgDog's `binary`, which then runs wherever PgBouncer does")
	listFlag(flags, "config", &o.configs, "`file` that overrides pgtandem's configuration; may repeat")
	flags.StringVar(&o.target, "target", "",
		"connection `string` of a running appliance to measure; starts no server, and makes tables named pgbench_* there and drops them afterwards")
	flags.StringVar(&o.direct, "direct", "", "connection `string` of the same database on the primary, to compare -target with")
	flags.BoolVar(&o.overwrite, "drop-existing-tables", false, "let -target drop pgbench_* tables that this program did not make")
	flags.StringVar(&o.json, "json", "", "write all samples to `file`")
	flags.StringVar(&o.markdown, "markdown", "", "write a short comparison with PgBouncer, for users, to `file`")
	flags.StringVar(&o.svg, "svg", "", "write the chart of throughput against clients to `file`")
	listFlag(flags, "merge", &o.merge, "start from the results in a JSON `file`; later files and this run replace workloads by name; may repeat")
	flags.BoolVar(&o.reportOnly, "report", false, "measure nothing, and only report what -merge gives")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	o.pgbouncer, o.pgpool = locate(o.pgbouncer), locate(o.pgpool)
	for _, optional := range []*string{&o.doorman, &o.pgdog} {
		if *optional != "" {
			*optional = locate(*optional)
		}
	}
	o.command = describeCommand(flags, args)
	err := o.validate(flags)
	if err != nil {
		fmt.Fprintln(stderr, err)
		return nil, err
	}
	return o, nil
}

func (o *options) validate(flags *flag.FlagSet) (err error) {
	switch {
	case flags.NArg() > 0: // not quoted, since it may be part of a connection string
		return errors.New("unexpected argument; see -h")
	case min(o.rounds, o.scale, o.poolSize, o.threads) < 1 || o.maxClients < 0:
		return errors.New("-rounds, -scale, -pool, -threads and -max-clients must be 1 or more")
	case min(o.duration, o.deadline) < time.Second || o.warmup < 0:
		return errors.New("-duration and -deadline must be 1s or more, and -warmup 0s or more")
	case o.reportOnly && len(o.merge) == 0:
		return errors.New("-report needs -merge")
	case o.target == "" && (o.direct != "" || o.overwrite):
		return errors.New("-direct and -drop-existing-tables need -target")
	}
	// A pattern may match optional contenders unasked, so only a choice of nothing else is an error.
	o.contenders = slices.DeleteFunc(o.contenders, o.lacks)
	if o.contenders != nil && len(o.contenders) == 0 {
		return errors.New("-contenders needs a binary: see -baseline, -pg-doorman and -pgdog")
	}
	flags.Visit(func(f *flag.Flag) {
		switch f.Name {
		case "target", "direct":
			if _, bad := driver.NewTarget(f.Value.String()); bad != nil || f.Value.String() == "" {
				err = fmt.Errorf("-%s is not a valid connection string", f.Name)
			}
		case "pool", "config", "pgtandem", "baseline", "pgbouncer", "pgpool", doorman, pgdog:
			if o.target != "" {
				err = fmt.Errorf("-%s has no effect with -target, which starts no proxy", f.Name)
			}
		}
	})
	return err
}

// lacks says whether a contender is optional, and its binary was not named.
func (o *options) lacks(c contender) bool { return c.binary != nil && c.binary(o) == "" }

// describeCommand keeps the flags that affect the figures.
func describeCommand(flags *flag.FlagSet, args []string) string {
	var kept []string
	for args = args[:len(args)-flags.NArg()]; len(args) > 0; args = args[1:] {
		name, value, joined := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		f := flags.Lookup(name)
		if f == nil { // the -- that ends the flags
			break
		}
		if _, isBool := f.Value.(interface{ IsBoolFlag() bool }); isBool {
			kept = append(kept, args[0])
			continue
		}
		if !joined {
			args = args[1:]
			value = args[0]
		}
		switch name {
		case "json", "markdown", "svg", "merge":
			continue
		case "target", "direct":
			value = "DSN"
		case "pgtandem", "baseline", "pgbouncer", "pgpool", doorman, pgdog, "config":
			value = "PATH/" + filepath.Base(value)
		}
		if strings.ContainsAny(value, "*?[ ") {
			value = `"` + value + `"`
		}
		kept = append(kept, "-"+name, value)
	}
	if len(kept) == 0 {
		return "make bench"
	}
	return "make bench ARGS='" + strings.Join(kept, " ") + "'"
}

func listFlag(flags *flag.FlagSet, name string, list *[]string, usage string) {
	flags.Func(name, usage, func(value string) error {
		*list = append(*list, value)
		return nil
	})
}

// choiceFlag defines a flag that narrows a table to the rows that it names.
func choiceFlag[T any](flags *flag.FlagSet, flagName, byDefault string, all []T, table *[]T, name func(T) string) {
	var names []string
	for _, row := range all {
		names = append(names, name(row))
	}
	usage := "comma-separated `names`, in which * matches anything (default " + byDefault + "): " + strings.Join(names, ", ")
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
