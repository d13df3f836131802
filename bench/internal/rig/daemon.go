// Package rig runs proxies in front of a sandbox cluster.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	startTimeout = time.Minute
	stopTimeout  = 15 * time.Second
)

// Daemon is a server process that leads a process group. It does not outlive
// this process.
type Daemon struct {
	// Port is where it takes clients, on 127.0.0.1.
	Port int

	cmd     *exec.Cmd
	quit    syscall.Signal
	logFile string
	exited  chan struct{}
	watcher *exec.Cmd
}

// Start runs cmd with its output in logFile, and waits until it listens on port.
// The signal quit must end it without a wait for its clients.
func Start(ctx context.Context, cmd *exec.Cmd, quit syscall.Signal, port int, logFile string) (*Daemon, error) {
	log, err := os.Create(logFile)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	d := &Daemon{Port: port, cmd: cmd, quit: quit, logFile: logFile, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Err reports it
		close(d.exited)
	}()
	if err = d.watch(); err == nil {
		err = d.await(ctx, d.listening)
	}
	if err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

// watch starts a shell that ends the daemon if this process dies and so closes
// the shell's input.
func (d *Daemon) watch() error {
	watcher := exec.Command("/bin/sh", "-c", `read -r _ || kill -"$1" "$2"`,
		"rig-watcher", strconv.Itoa(int(d.quit)), strconv.Itoa(d.Group()))
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := watcher.StdinPipe(); err != nil { // open until Wait
		return err
	}
	if err := watcher.Start(); err != nil {
		return err
	}
	d.watcher = watcher
	return nil
}

// Address returns the daemon's host:port.
func (d *Daemon) Address() string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(d.Port))
}

// Group returns the id of the process group that holds the daemon's processes.
func (d *Daemon) Group() int { return d.cmd.Process.Pid }

func (d *Daemon) listening(ctx context.Context) error {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", d.Address())
	if err != nil {
		return err
	}
	return conn.Close()
}

// AwaitLog waits until the daemon has logged a text.
func (d *Daemon) AwaitLog(ctx context.Context, text string) error {
	return d.await(ctx, func(context.Context) error {
		log, err := os.ReadFile(d.logFile)
		if err == nil && !strings.Contains(string(log), text) {
			err = fmt.Errorf("it has not logged %q", text)
		}
		return err
	})
}

func (d *Daemon) await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-d.exited:
			return d.Err()
		case <-ctx.Done():
			return d.failure(fmt.Errorf("not ready: %w", err))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Err is nil while the daemon runs. Afterwards it holds the end of the log.
func (d *Daemon) Err() error {
	select {
	case <-d.exited:
		return d.failure(errors.New(d.cmd.ProcessState.String()))
	default:
		return nil
	}
}

func (d *Daemon) failure(err error) error {
	log, _ := os.ReadFile(d.logFile) // only adorns another error
	return fmt.Errorf("%s: %w; its log ends:\n%s", filepath.Base(d.cmd.Path), err, log[max(0, len(log)-4000):])
}

// Stop ends the daemon and its children. Call it once.
func (d *Daemon) Stop() {
	_ = d.cmd.Process.Signal(d.quit) // signals fail only when nothing is left to end
	select {
	case <-d.exited:
	case <-time.After(stopTimeout):
	}
	_ = syscall.Kill(-d.Group(), syscall.SIGKILL)
	<-d.exited
	if d.watcher != nil {
		_ = d.watcher.Process.Kill()
		_ = d.watcher.Wait()
	}
}
