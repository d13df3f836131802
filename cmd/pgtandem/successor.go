package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/conf"
	"pgtandem/frontpool"
	"pgtandem/pipeline"
)

// This file has the running process's side of "pgtandem upgrade".

const (
	checkTimeout = 30 * time.Second
	// startTimeout is how long the new process has to open its ports and find a server.
	startTimeout = 15 * time.Second
	// backOutTimeout is how long it then has to react to a SIGINT.
	backOutTimeout = 5 * time.Second
)

var errEnded = errors.New("the new process has ended; the log may say why")

// awaitServer, in the new process's environment, has it leave the ports to us until it can serve.
const awaitServer = "PGTANDEM_AWAIT_SERVER"

// An upgrader starts this process's successor when it is asked to.
type upgrader struct {
	log      *slog.Logger
	program  string // the path that we were started by, which a new version has replaced
	files    configFiles
	requests chan *net.UnixConn
	close    func() // may be called twice
}

func listenForUpgrades(logger *slog.Logger, files configFiles) *upgrader {
	u := &upgrader{log: logger, requests: make(chan *net.UnixConn), files: files, close: func() {}}
	var listener *net.UnixListener
	path, err := exec.LookPath(os.Args[0])
	if err == nil {
		u.program, err = filepath.Abs(path)
	}
	if err == nil && runtime.GOOS == "linux" {
		listener, err = net.ListenUnix("unix", upgradeAddress(os.Getpid()))
	}
	if err != nil {
		logger.Warn(`"pgtandem upgrade" will not work for this process`, "error", err)
	}
	if listener == nil {
		return u
	}
	ctx, stop := context.WithCancel(context.Background())
	var accepting sync.WaitGroup
	accepting.Go(func() { u.accept(ctx, listener) })
	u.close = func() {
		stop()
		listener.Close()
		accepting.Wait()
	}
	return u
}

func (u *upgrader) accept(ctx context.Context, listener *net.UnixListener) {
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			pipeline.Sleep(ctx, 100*time.Millisecond) // we may be out of descriptors
			continue
		}
		refusal := "only root and pgtandem's own user may upgrade it"
		if user, _, err := pipeline.PeerOf(conn); err == nil && (user == 0 || int(user) == os.Geteuid()) {
			select {
			case u.requests <- conn:
				continue
			case <-time.After(time.Second):
				refusal = "it is busy with another upgrade or a reload"
			}
		}
		fmt.Fprintln(conn, upgradeFailed+refusal)
		conn.Close()
	}
}

// run reports whether another process has taken over.
func (u *upgrader) run(ctx context.Context, app *appliance.Appliance, asker *net.UnixConn) bool {
	defer asker.Close()
	u.log.Info("upgrading", "program", u.program)
	pid, err := u.replace(ctx, app, asker)
	if err != nil {
		u.log.Error("the upgrade failed; this process goes on serving", "error", err)
		fmt.Fprintf(asker, "%s%s; the old process goes on serving\n", upgradeFailed, strings.ReplaceAll(err.Error(), "\n", "; "))
		return false
	}
	notify(u.log, "MAINPID="+strconv.Itoa(pid))
	fmt.Fprintf(asker, "%sProcess %d has taken over. Process %d ends when its last client has moved or left.\n", upgradeDone, pid, os.Getpid())
	return true
}

func (u *upgrader) replace(ctx context.Context, app *appliance.Appliance, report io.Writer) (pid int, err error) {
	if os.Getpid() == 1 {
		return 0, errors.New("it is a container's first process, whose end would end the new one too")
	}
	if _, err := app.FindSuccessor(ctx); !errors.Is(err, frontpool.ErrAlone) {
		return 0, errors.Join(errors.New("another process serves the same ports, so let that takeover end first"), err)
	}
	if err := u.check(ctx, report, nil); err != nil {
		return 0, err
	}
	// The processes find each other by that address. We may not be able to read the files of a later version.
	if next, err := conf.Load(u.files...); err == nil && next.Front.Listen[0] != app.Config().Front.Listen[0] {
		return 0, fmt.Errorf("the first address in front.listen would change from %s to %s, which takes a restart", app.Config().Front.Listen[0], next.Front.Listen[0])
	}
	if pid, err = u.start(ctx, app.Ready() == nil); err != nil {
		return 0, err
	}
	fmt.Fprintf(report, "Started %s as process %d.\n", u.program, pid)
	successor, err := awaitSuccessor(ctx, app, pid)
	found := err == nil
	if errors.Is(err, frontpool.ErrIncompatible) {
		fmt.Fprintf(report, "Clients will have to connect again, since %v.\n", err)
		if err = u.check(ctx, report, []string{"-connect"}); err == nil { // since we cannot ask it whether it can serve
			return pid, nil
		}
	} else if found {
		var moved int
		var longest time.Duration
		if moved, longest, err = app.HandOver(ctx, successor); err == nil {
			fmt.Fprintf(report, "Handed over %d clients. The longest pause was %v.\n", moved, longest.Round(time.Millisecond))
			return pid, nil
		}
	}
	if found && hasEnded(pid) {
		err = errEnded
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the new process does not answer in time (%w)", err)
	}
	backOut(ctx, app, pid, found)
	return 0, err
}

func (files *configFiles) arguments() (list []string) {
	for _, file := range *files {
		list = append(list, "-config", file)
	}
	return list
}

func (u *upgrader) check(ctx context.Context, report io.Writer, flags []string) error {
	ctx, stop := context.WithTimeout(ctx, checkTimeout)
	defer stop()
	out, err := exec.CommandContext(ctx, u.program, slices.Concat([]string{"check"}, flags, u.files.arguments())...).CombinedOutput()
	_, _ = report.Write(out) // the operator may have left
	if err != nil {
		return fmt.Errorf("the check of the configuration with %s failed: %w", u.program, err)
	}
	return nil
}

// start leaves the process to the system, since systemd notices the end only of its own children.
func (u *upgrader) start(ctx context.Context, mustFindServer bool) (pid int, err error) {
	shell := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `"$@" >&2 & echo $!`, "sh", u.program, "run"}, u.files.arguments()...)...)
	shell.Stderr, shell.Env = os.Stderr, append(os.Environ(), awaitServer+"=")
	if mustFindServer {
		shell.Env = append(shell.Env, awaitServer+"=1")
	}
	out, err := shell.Output()
	if err != nil {
		return 0, fmt.Errorf("cannot start %s: %w", u.program, err)
	}
	return strconv.Atoi(strings.TrimSpace(string(out)))
}

// awaitSuccessor waits until the new process has taken the ports. If we have a server, it does that only once it has one too.
func awaitSuccessor(ctx context.Context, app *appliance.Appliance, pid int) (s frontpool.Successor, err error) {
	ctx, stop := context.WithTimeout(ctx, startTimeout)
	defer stop()
	ended := false
	settled := pipeline.Poll(ctx, func() bool {
		s, err = app.FindSuccessor(ctx)
		ended = hasEnded(pid)
		return ended || err == nil || errors.Is(err, frontpool.ErrIncompatible)
	})
	switch {
	case ended:
		return s, errEnded
	case !settled:
		return s, fmt.Errorf("the new process has not found a server and taken the ports within %v", startTimeout)
	}
	return s, err
}

// hasEnded is true also for a process that nobody has waited for yet.
func hasEnded(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return errors.Is(err, fs.ErrNotExist) || strings.Contains(string(stat), ") Z ")
}

// backOut has the new process give back its clients and the ports. It is killed unless it ends, or is
// known to be stopping, since it could keep the ports or take them later. found says that it has answered us.
func backOut(ctx context.Context, app *appliance.Appliance, pid int, found bool) {
	defer app.ReclaimSockets()
	ctx = context.WithoutCancel(ctx)
	stopped := func() bool {
		if ended := hasEnded(pid); ended || !found {
			return ended
		}
		_, err := app.FindSuccessor(ctx)
		return errors.Is(err, frontpool.ErrAlone)
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		if !hasEnded(pid) {
			_ = syscall.Kill(pid, signal) // it may just have ended
		}
		waiting, stop := context.WithTimeout(ctx, backOutTimeout)
		done := pipeline.Poll(waiting, stopped)
		if stop(); done {
			return
		}
	}
}
