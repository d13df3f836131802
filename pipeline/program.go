package pipeline

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// RunProgram runs an operator's program with its arguments, and with env added to our environment. When ctx
// ends, the program is killed together with its children. A nil writer discards that stream.
func RunProgram(ctx context.Context, words, env []string, stdout, stderr io.Writer) error {
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	// With this variable the program could speak to systemd in our name.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	cmd.Env, cmd.Stdout, cmd.Stderr = slices.Concat(inherited, env), stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // a child that it left behind may hold the output open
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}
