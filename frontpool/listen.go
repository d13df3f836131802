package frontpool

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// keepAlive finds a client whose host has vanished within two minutes.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 15 * time.Second, Count: 4}

func listen(address string) (net.Listener, error) {
	if strings.HasPrefix(address, "/") {
		return listenUnix(address)
	}
	config := tcpConfig()
	config.SetMultipathTCP(false) // it makes every accept dearer
	return config.Listen(context.Background(), "tcp", address)
}

func listenUnix(path string) (net.Listener, error) {
	addr := &net.UnixAddr{Net: "unix", Name: path}
	l, err := net.ListenUnix("unix", addr)
	if errors.Is(err, syscall.EADDRINUSE) && isStale(addr) {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
		l, err = net.ListenUnix("unix", addr)
	}
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o777); err != nil { // as with PostgreSQL, the folder and the login decide who gets in
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// isStale reports whether addr is a socket file that nobody listens on.
func isStale(addr *net.UnixAddr) bool {
	if info, err := os.Lstat(addr.Name); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	probe, err := net.DialUnix("unix", nil, addr)
	if err == nil {
		_ = probe.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
