package frontpool

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// handshakeTime is how long a closing listener waits for the TCP handshakes
	// that it has answered.
	handshakeTime = 100 * time.Millisecond
	// queueTime is how long it then waits for its queue to be accepted.
	queueTime = 2 * time.Second
	// socketPrefix begins the name that a Unix socket is bound to, by which a
	// successor knows it from another program's.
	socketPrefix = ".pgt-"
)

// keepAlive finds a client whose host has vanished within two minutes. There is
// no TCP user timeout: Linux applies it to a live client that stops reading, too.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 15 * time.Second, Count: 4}

// ListenShared listens on host:port, or on the absolute path of a Unix socket.
// If an earlier ListenShared serves the address, in any process, new connections
// come here from now on; for TCP that takes Linux and the same user.
//
// Close loses no connection, provided that Accept is called until it fails. So
// close the listener before shutting an http.Server down, not by doing so.
func ListenShared(ctx context.Context, address string) (net.Listener, error) {
	l, err := listen(ctx, address)
	if err != nil {
		return nil, err
	}
	return l, nil
}

type socketListener interface {
	net.Listener
	syscall.Conn
}

// A listener is one that a successor can take over.
type listener struct {
	socketListener
	addr     net.Addr
	file     fs.FileInfo // of a Unix socket
	tookOver bool        // another listener was serving the address
	former   string      // a link to that listener's Unix socket
	ignoring atomic.Bool // it drops the packets that would begin new TCP connections
	closing  sync.Once
}

func listen(ctx context.Context, address string) (*listener, error) {
	if strings.HasPrefix(address, "/") {
		return listenUnix(address)
	}
	return listenTCP(ctx, address)
}

func bindTCP(ctx context.Context, config net.ListenConfig, address string) (*listener, error) {
	config.SetMultipathTCP(false) // it makes every accept dearer
	l, err := config.Listen(ctx, family(address), address)
	if err != nil {
		return nil, err
	}
	tcp, _ := l.(*net.TCPListener)
	return &listener{socketListener: tcp, addr: l.Addr()}, nil
}

// family returns the network to bind. With "tcp", Go would take 0.0.0.0 and [::]
// to mean both families, as an empty host does.
func family(address string) string {
	switch addr, err := netip.ParseAddrPort(address); {
	case err != nil:
		return "tcp"
	case addr.Addr().Unmap().Is4():
		return "tcp4"
	}
	return "tcp6"
}

// listenUnix binds another name and renames it, so that path never lacks a listener.
func listenUnix(path string) (*listener, error) {
	addr := &net.UnixAddr{Net: "unix", Name: path}
	served, err := checkSocketFile(addr)
	if err != nil {
		return nil, fmt.Errorf("listen unix %s: %w", path, err)
	}
	bound := nameBeside(path)
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: bound})
	if err != nil {
		return nil, fmt.Errorf("cannot create %s: %w", path, err)
	}
	file, err := os.Lstat(bound)
	if err == nil {
		err = os.Chmod(bound, 0o777) // as with PostgreSQL, the folder and the login decide who gets in
	}
	l := &listener{socketListener: socket, addr: addr, file: file, tookOver: served}
	if former := nameBeside(path); served && os.Link(path, former) == nil { // or it has just closed
		l.former = former
	}
	if err == nil {
		err = os.Rename(bound, path)
	}
	if err != nil {
		l.abort()
		return nil, err
	}
	socket.SetUnlinkOnClose(false)
	return l, nil
}

func nameBeside(path string) string {
	return filepath.Join(filepath.Dir(path), socketPrefix+rand.Text()[:6])
}

// checkSocketFile fails unless addr is free, stale, or served by a listener of ours.
func checkSocketFile(addr *net.UnixAddr) (served bool, err error) {
	if info, err := os.Lstat(addr.Name); err == nil && info.Mode().Type() != fs.ModeSocket {
		return false, syscall.EADDRINUSE
	}
	probe, err := net.DialUnix("unix", nil, addr)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = probe.Close() }()
	if !strings.HasPrefix(filepath.Base(probe.RemoteAddr().String()), socketPrefix) {
		return false, syscall.EADDRINUSE
	}
	return true, nil
}

func (l *listener) Addr() net.Addr { return l.addr }

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.socketListener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok && l.ignoring.Load() {
		// If its handshake ended after ignoreNewConnections, it has inherited that.
		// Its client sends again what was dropped meanwhile.
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = control(raw, func(fd int) error { return dropPackets(fd, false) }) // it fails only where nothing was set
		}
	}
	return conn, err
}

// ignoreNewConnections drops each SYN that still comes to this listener. Its
// sender repeats it a second later, and finds whoever has the port by then.
func (l *listener) ignoreNewConnections() error {
	l.ignoring.Store(true)
	return l.control(func(fd int) error { return dropPackets(fd, true) })
}

// Close turns new connections away, and closes once the others have been
// accepted: the kernel would reset them.
func (l *listener) Close() (err error) {
	l.closing.Do(func() {
		if l.file != nil {
			l.unlink()
		} else {
			err = l.ignoreNewConnections() // the queue is worth emptying even so
		}
		time.Sleep(handshakeTime)
		for end := time.Now().Add(queueTime); l.hasQueue() && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
		err = errors.Join(err, l.socketListener.Close())
	})
	return err
}

// abort closes at once.
func (l *listener) abort() {
	l.unlink()
	_ = l.socketListener.Close() // nothing is left to lose
}

// unlink removes the socket file, unless it is a successor's. A predecessor that
// still listens gets it back.
func (l *listener) unlink() {
	if l.former != "" {
		defer func() { _ = os.Remove(l.former) }() // it may have been renamed
	}
	if l.file == nil {
		return
	}
	// Only an open socket keeps its file's inode from being used again.
	_ = l.control(func(int) error {
		if now, err := os.Lstat(l.addr.String()); err != nil || !os.SameFile(now, l.file) {
			return err
		}
		if l.former != "" {
			if served, _ := checkSocketFile(&net.UnixAddr{Net: "unix", Name: l.former}); served {
				return os.Rename(l.former, l.addr.String())
			}
		}
		return os.Remove(l.addr.String()) // if it stays, the next start replaces it
	})
}

// reclaim puts our Unix socket back at its path if a successor has taken the path and then died.
// The successor has left a link to our socket in the same directory.
func (l *listener) reclaim() {
	if l.file == nil {
		return
	}
	path := l.addr.String()
	if served, err := checkSocketFile(&net.UnixAddr{Net: "unix", Name: path}); served || err != nil {
		return
	}
	entries, _ := os.ReadDir(filepath.Dir(path)) // without them there is nothing to do
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && os.SameFile(info, l.file) && strings.HasPrefix(entry.Name(), socketPrefix) {
			_ = os.Rename(filepath.Join(filepath.Dir(path), entry.Name()), path) // if it fails, nothing else can be done
		}
	}
}

// hasQueue reports whether a connection waits to be accepted.
func (l *listener) hasQueue() bool {
	var ready int
	err := l.control(func(fd int) (err error) {
		ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return err
	})
	return ready > 0 || errors.Is(err, syscall.EINTR)
}

func (l *listener) control(f func(fd int) error) error {
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	return control(raw, f)
}

func control(raw syscall.RawConn, f func(fd int) error) (failure error) {
	if err := raw.Control(func(fd uintptr) { failure = f(int(fd)) }); err != nil {
		return err
	}
	return failure
}
