// Pgtandem is a PostgreSQL proxy that pools connections and sends reads to
// replicas. Run "pgtandem help" for its commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// A command is one subcommand.
type command struct {
	name     string
	synopsis string // what follows the name
	summary  string
	details  string
	// takesArgument leaves what follows the flags to the command.
	takesArgument bool
	// setup declares the flags, and returns what to do once they are parsed.
	setup func(*flag.FlagSet) action
}

// An action's context ends at the first SIGINT or SIGTERM.
type action func(ctx context.Context, stdout, stderr io.Writer) error

// A usageError is a mistake on the command line.
type usageError string

func (e usageError) Error() string { return string(e) }

// errReported is a failure that the command has already described.
var errReported = errors.New("already reported")

var commands = []command{runCommand, checkCommand, upgradeCommand, importCommand, explainCommand, demoCommand, versionCommand}

// A signalError is why an action's context has ended.
type signalError struct{ os.Signal }

func (e signalError) Error() string { return e.String() + " signal received" }

func main() {
	ctx, stop := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() { // lasts as long as the process
		stop(signalError{<-signals})
		fmt.Fprintln(os.Stderr, "pgtandem: ending at once:", signalError{<-signals})
		os.Exit(exitFailure)
	}()
	os.Exit(dispatch(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// dispatch runs a command line and returns the exit code.
func dispatch(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		printOverview(stderr)
		return exitUsage
	}
	name, args := args[0], args[1:]
	switch name {
	case "help", "-h", "-help", "--help":
		if len(args) == 0 || args[0] == "help" || strings.HasPrefix(args[0], "-") {
			printOverview(stdout)
			return 0
		}
		name, args = args[0], []string{"-help"}
	case "-version", "--version":
		name = "version"
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == name })
	if i < 0 {
		fmt.Fprintf(stderr, "pgtandem: unknown command %q\n\n", name)
		printOverview(stderr)
		return exitUsage
	}

	err := commands[i].execute(ctx, args, stdout, stderr)
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "pgtandem %s: %v\nRun \"pgtandem help %[1]s\" for usage.\n", name, err)
		return exitUsage
	case !errors.Is(err, errReported):
		fmt.Fprintf(stderr, "pgtandem %s: %v\n", name, err)
	}
	return exitFailure
}

func (c command) execute(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	act := c.setup(flags)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stdout, "Usage: %s\n\n%s\n", strings.TrimSpace("pgtandem "+c.name+" "+c.synopsis), c.details)
		if c.synopsis != "" {
			fmt.Fprintln(stdout, "\nFlags:")
			flags.SetOutput(stdout)
			flags.PrintDefaults()
		}
		return nil
	case err != nil:
		return usageError(err.Error())
	case c.takesArgument:
	case flags.NArg() > 0 && flags.Lookup("config") != nil:
		return usageError(fmt.Sprintf("unexpected argument %q; put -config before each file", flags.Arg(0)))
	case flags.NArg() > 0:
		return usageError(fmt.Sprintf("unexpected argument %q", flags.Arg(0)))
	}
	return act(ctx, stdout, stderr)
}

func printOverview(w io.Writer) {
	fmt.Fprint(w, `pgtandem is a PostgreSQL proxy that pools connections and sends reads to replicas.

Usage: pgtandem COMMAND [FLAGS]

Commands:
`)
	for _, c := range commands {
		fmt.Fprintf(w, "  %-9s%s\n", c.name, c.summary)
	}
	fmt.Fprint(w, `  help     describe a command: pgtandem help COMMAND

Exit status: 0 for success, 1 for a failure, 2 for a mistake on the command line.
`)
}
