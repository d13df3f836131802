package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// server is one run of a postmaster.
type server struct {
	process *os.Process
	exited  chan struct{}
}

func startServer(account *Account, dataDir, logFile string) (*server, error) {
	path, err := Bin("postgres")
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := account.Command(context.Background(), path, "-D", dataDir)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(cmd.Env, "PGSERVICEFILE="+filepath.Join(dataDir, serviceFile))
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &server{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the log says why it ended
		close(s.exited)
	}()
	return s, nil
}

func (s *server) running() bool {
	if s == nil {
		return false
	}
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

func (s *server) shutDown(ctx context.Context, signal syscall.Signal) error {
	if err := s.process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return poll(ctx, func(context.Context) (bool, error) { return !s.running(), nil })
}

// freeze suspends the postmaster, so that it neither forks nor reaps, and then
// its children. It returns them all.
func (s *server) freeze() ([]int, error) {
	if err := signalAll([]int{s.process.Pid}, syscall.SIGSTOP, "TZ"); err != nil {
		return nil, err
	}
	pids, err := s.family()
	if err != nil {
		return nil, err
	}
	return pids, signalAll(pids, syscall.SIGSTOP, "TZ")
}

func (s *server) thaw() error {
	pids, err := s.family()
	if err != nil {
		return err
	}
	return signalAll(pids, syscall.SIGCONT, "")
}

// kill freezes first, so that no process can say goodbye to its client.
func (s *server) kill() error {
	pids, err := s.freeze()
	if err != nil {
		return err
	}
	if err := signalAll(pids, syscall.SIGKILL, "Z"); err != nil {
		return err
	}
	<-s.exited
	return nil
}

// family lists the postmaster's children, then the postmaster. Each child has
// a session of its own, so no process group holds them.
func (s *server) family() ([]int, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent := processStatus(pid); parent == s.process.Pid {
				pids = append(pids, pid)
			}
		}
	}
	return append(pids, s.process.Pid), nil
}

// signalAll signals the processes and, unless states is empty, waits until each
// is in one of those states.
func signalAll(pids []int, signal syscall.Signal, states string) error {
	for _, pid := range pids {
		if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	if states == "" {
		return nil
	}
	return poll(context.Background(), func(context.Context) (bool, error) {
		for _, pid := range pids {
			if state, _ := processStatus(pid); !strings.Contains(states, state) {
				return false, nil
			}
		}
		return true, nil
	})
}

// processStatus returns a process's state letter and parent. One that is gone
// counts as a zombie, "Z".
func processStatus(pid int) (state string, parent int) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "Z", 0
	}
	if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); err != nil {
		return "Z", 0
	}
	return state, parent
}

// removeLock removes the lock file of a killed postmaster, whose process id may
// be reused, and the shared memory segment named on its seventh line.
func removeLock(path string) error {
	lock, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if lines := strings.Split(string(lock), "\n"); len(lines) > 6 {
		var key, id int
		if _, err := fmt.Sscan(lines[6], &key, &id); err == nil {
			if _, err := unix.SysvShmCtl(id, unix.IPC_RMID, nil); err != nil {
				return fmt.Errorf("removing shared memory: %w", err)
			}
		}
	}
	return os.Remove(path)
}

// janitorScript waits for its input to close, which also happens when this
// process is killed. It then ends each server that still has a lock file, and
// removes the directory.
const janitorScript = `
trap '' HUP INT TERM PIPE
read -r _
for lock in "$1"/*/postmaster.pid; do
	[ -f "$lock" ] && read -r pid <"$lock" && kill -QUIT "${pid#-}" && kill -CONT "${pid#-}"
done 2>/dev/null
for lock in "$1"/*/postmaster.pid; do
	for _ in 1 2 3 4 5 6 7 8 9 10; do [ -f "$lock" ] && sleep 1; done
done
rm -rf "$1" 2>/dev/null || { sleep 2; rm -rf "$1"; }
`

// janitor is a shell that outlives this process to clean up after it.
type janitor struct {
	cmd    *exec.Cmd
	input  io.Closer
	output bytes.Buffer
}

func startJanitor(dir string, account *Account) (*janitor, error) {
	j := &janitor{cmd: account.Command(context.Background(), "/bin/sh", "-c", janitorScript, "sandbox-janitor", dir)}
	j.cmd.Stderr = &j.output
	var err error
	if j.input, err = j.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return j, j.cmd.Start()
}

func (j *janitor) finish() error {
	if err := errors.Join(j.input.Close(), j.cmd.Wait()); err != nil {
		return fmt.Errorf("cleaning up: %w: %s", err, &j.output)
	}
	return nil
}
