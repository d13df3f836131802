package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"pgtandem/pipeline"
)

var upgradeCommand = command{
	name:     "upgrade",
	synopsis: "[-unit NAME | -pid PID]",
	summary:  "replace a running pgtandem without disconnecting its clients",
	details: `Has a running pgtandem start the program that is now installed at its own path,
with the same files and environment, and hand its clients over. The new program
checks the configuration first. If anything fails, the old process goes on serving.

Under systemd, the new process becomes the unit's main one. Run this as root, or
as the user that pgtandem runs as.`,
	setup: func(flags *flag.FlagSet) action {
		unit := flags.String("unit", "pgtandem", "upgrade the main process of the systemd unit `NAME`")
		pid := flags.Int("pid", 0, "upgrade the process `PID` instead")
		return func(ctx context.Context, stdout, _ io.Writer) (err error) {
			if flags.NFlag() > 1 {
				return usageError("give -unit or -pid, and not both")
			}
			if *pid == 0 {
				if *pid, err = mainProcess(ctx, *unit); err != nil {
					return err
				}
			}
			return askToUpgrade(ctx, *pid, stdout)
		}
	},
}

// The running process answers with lines for the operator. The last begins with one of these.
const (
	upgradeDone   = "done: "
	upgradeFailed = "failed: "
)

func upgradeAddress(pid int) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@pgtandem/upgrade/" + strconv.Itoa(pid)}
}

func mainProcess(ctx context.Context, unit string) (int, error) {
	out, err := exec.CommandContext(ctx, "systemctl", "show", "--property=MainPID", "--value", "--", unit).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("cannot ask systemd (%w); name the process with -pid: %s", err, strings.TrimSpace(string(out)))
	}
	pid, _ := strconv.Atoi(strings.TrimSpace(string(out))) // 0 is systemd's word for none, too
	if pid == 0 {
		return 0, fmt.Errorf("the unit %s is not running; name another with -unit, or a process with -pid", unit)
	}
	return pid, nil
}

func askToUpgrade(ctx context.Context, pid int, stdout io.Writer) error {
	if pid < 1 || errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
		return fmt.Errorf("there is no process %d", pid)
	}
	conn, err := net.DialUnix("unix", nil, upgradeAddress(pid))
	if err != nil {
		return fmt.Errorf("process %d is no pgtandem that can upgrade itself, or it is stopping; "+
			"to replace an older version, start the new one on the same ports and then stop the old one", pid)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, process, err := pipeline.PeerOf(conn); err != nil || process != pid {
		return fmt.Errorf("another process poses as process %d", pid)
	}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if cause, failed := strings.CutPrefix(lines.Text(), upgradeFailed); failed {
			return errors.New(cause)
		}
		line, done := strings.CutPrefix(lines.Text(), upgradeDone)
		fmt.Fprintln(stdout, line)
		if done {
			return nil
		}
	}
	return errors.New("no outcome was heard; pgtandem's log has it")
}
