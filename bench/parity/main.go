// Command parity runs a parity suite, a Go program that compares a proxy with a
// direct connection, against pgtandem on a sandbox cluster. Arguments after
// "--" go to the suite.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

func main() {
	appliance := rig.Appliance{PoolSize: 4} // the size that the suite is written for
	suite := flag.String("suite", "../shared/parity", "`directory` of the suite")
	flag.StringVar(&appliance.Binary, "pgtandem", "./pgtandem", "pgtandem's `binary`")
	flag.StringVar(&appliance.LogFile, "log", "", "keep pgtandem's log in this `file`")
	flag.Func("config", "configuration `file` that overrides the generated one; may repeat", func(file string) error {
		appliance.Configs = append(appliance.Configs, file)
		return nil
	})
	flag.Parse()
	if err := run(*suite, appliance, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "parity:", err)
		os.Exit(1)
	}
}

func run(suite string, appliance rig.Appliance, args []string) (err error) {
	if _, err := os.Stat(filepath.Join(suite, "go.mod")); err != nil {
		return fmt.Errorf("no suite in %s; name its directory with make parity PARITY=DIR", suite)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	cluster, err := sandbox.Start(ctx, sandbox.Options{Replicas: 2})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if appliance.LogFile == "" {
		appliance.LogFile = filepath.Join(cluster.Dir, "pgtandem.log")
	}
	proxy, err := appliance.Start(ctx, cluster)
	if err != nil {
		return err
	}
	defer proxy.Stop()

	admin := func(node int) string { return cluster.Nodes[node].DSN(sandbox.Superuser, sandbox.Database) }
	cmd := exec.CommandContext(ctx, "go", append([]string{
		"run", ".",
		"-direct", rig.DSN(cluster.Nodes[0].Port),
		"-proxy", rig.DSN(proxy.Port),
		"-admin", admin(0),
		"-replicas", admin(1) + "," + admin(2),
	}, args...)...)
	cmd.Dir = suite
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// "go run" passes no signal on, so the suite is ended by its group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return errors.Join(cmd.Run(), proxy.Err())
}
