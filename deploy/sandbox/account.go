package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Account is the operating system user that servers run as.
type Account struct {
	credential *syscall.Credential // nil for this process's own user
}

// ServerAccount returns this process's user or, since PostgreSQL refuses to run
// as root, an unprivileged one in root's place.
func ServerAccount() (*Account, error) {
	if os.Geteuid() != 0 {
		return &Account{}, nil
	}
	u, err := user.Lookup("postgres")
	if err != nil {
		u, err = user.Lookup("nobody")
	}
	if err != nil {
		return nil, fmt.Errorf("servers cannot run as root, and there is no user postgres or nobody: %w", err)
	}
	uid, uidErr := strconv.ParseUint(u.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(u.Gid, 10, 32)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, fmt.Errorf("user %s: %w", u.Username, err)
	}
	return &Account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, nil
}

// Command prepares a program to run as the account. It gets a process group of
// its own, so that Ctrl-C reaches only the caller, who can clean up in order;
// and none of the caller's PG* variables.
func (a *Account) Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = "/" // the account may have no access to the working directory
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential, Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// run runs one of PostgreSQL's programs to its end.
func (a *Account) run(ctx context.Context, name string, args ...string) error {
	path, err := Bin(name)
	if err != nil {
		return err
	}
	if output, err := a.Command(ctx, path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", name, errors.Join(err, ctx.Err()), output)
	}
	return nil
}

// Own hands files over to the account.
func (a *Account) Own(paths ...string) error {
	if a.credential == nil {
		return nil
	}
	for _, path := range paths {
		if err := os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid)); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile writes a file that only the account can read.
func (a *Account) WriteFile(path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return a.Own(path)
}

// tempDir makes a directory that the account owns and can reach, with a path
// short enough for the Unix sockets in it.
func (a *Account) tempDir() (string, error) {
	parent := os.TempDir()
	if len(parent) > 50 || !filepath.IsAbs(parent) || a.credential != nil && !openToAll(parent) {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "pgtandem-")
	if err != nil {
		return "", err
	}
	if err := a.Own(dir); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	return dir, nil
}

func openToAll(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode()&0o001 != 0 && (dir == "/" || openToAll(filepath.Dir(dir)))
}
