package testkit

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// A HAProxy runs until its test ends.
type HAProxy struct {
	Socket string // of its runtime API, if the configuration takes that from LB_SOCKET
	Log    Log
}

// HAProxyPath also looks where only root's PATH does.
func HAProxyPath(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"haproxy", "/usr/sbin/haproxy", "/usr/local/sbin/haproxy"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("haproxy is missing; make test installs it")
	return ""
}

// StartHAProxy runs a configuration file, with no other environment than env. It does not wait for the listeners.
func StartHAProxy(t *testing.T, config string, env ...string) *HAProxy {
	t.Helper()
	h := &HAProxy{Socket: filepath.Join(ShortDir(t), "socket")}
	// The shell ends HAProxy when its input closes, so even if this process dies.
	cmd := exec.Command("/bin/sh", "-c", `"$@" & read -r _; kill $!; wait`, "sh", HAProxyPath(t), "-db", "-f", config)
	cmd.Stdout, cmd.Stderr, cmd.Env = &h.Log, &h.Log, append([]string{"LB_SOCKET=" + h.Socket, "LB_USER="}, env...)
	lifeline, err := cmd.StdinPipe()
	Must(t, err)
	Must(t, cmd.Start())
	t.Cleanup(func() {
		lifeline.Close()
		Must(t, cmd.Wait())
		if t.Failed() {
			t.Logf("HAProxy's log:\n%s", &h.Log)
		}
	})
	return h
}
