// Command bench is the load test. It measures pgtandem and its peers on a
// sandbox cluster of a primary and two replicas or, with -target, an appliance
// that is already running. It needs Linux.
//
// Each workload is run in rounds, and each round takes every contender in turn,
// so that drift in the machine's speed falls on all alike. Progress goes to
// standard error and the tables to standard output. The exit status is 1 if
// pgtandem failed a run; a peer's failure and a missed target are only reported.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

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
