package frontpool

import (
	"errors"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

func needIPv6(t *testing.T) {
	l, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6:", err)
	}
	testkit.Must(t, l.Close())
}

func TestListenerHasOnlyTheFamilyNamed(t *testing.T) {
	needIPv6(t)
	for address, want := range map[string]string{"0.0.0.0:0": "4", "[::]:0": "6", ":0": "46"} {
		l, err := listen(t.Context(), address)
		testkit.Must(t, err)
		got := "4"
		testkit.Must(t, l.control(func(fd int) error {
			if only, err := unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY); err == nil {
				got = []string{"46", "6"}[only]
			}
			return nil
		}))
		l.abort()
		testkit.WantEqual(t, "the families of "+address, got, want)
	}
}

func TestIPv4ListenerTakesOverFromOneOnBothFamilies(t *testing.T) {
	needIPv6(t)
	old := start(t, conf.AuthTrust, "", func(f *conf.Front) { f.Listen[0] = ":0" })
	busy := old.connect("")
	testkit.Must(t, ping(t, busy))
	_, port, _ := net.SplitHostPort(old.Addrs()[0].String())
	successor := start(t, conf.AuthTrust, "", func(f *conf.Front) { f.Listen[0] = "0.0.0.0:" + port })
	if successor.session(successor.connect("").PID()) == nil {
		t.Fatal("a new client went to the old process")
	}
	c := dial(t, "127.0.0.1:"+port, cancelRequest(busy))
	close(testkit.Await(t, old.cancels))
	c.rest()
}

// withoutCapabilities runs f as the systemd unit would.
func withoutCapabilities(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		var none [2]unix.CapUserData
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
		result <- errors.Join(err, f())
	}()
	return <-result
}

func TestClosingListenerIgnoresNewConnectionsWithoutPrivileges(t *testing.T) {
	for _, c := range []struct{ bind, host string }{{"127.0.0.1:0", "127.0.0.1"}, {":0", "127.0.0.1"}, {"[::1]:0", "::1"}} {
		t.Run(c.bind, func(t *testing.T) {
			t.Parallel()
			if c.host == "::1" {
				needIPv6(t)
			}
			l, err := listen(t.Context(), c.bind)
			testkit.Must(t, err)
			defer l.abort()
			_, port, _ := net.SplitHostPort(l.Addr().String())
			address := net.JoinHostPort(c.host, port)
			// This leaves a handshake unfinished until the client sends something.
			testkit.Must(t, l.control(func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 60) }))
			begun := dial(t, address)

			testkit.Must(t, withoutCapabilities(l.ignoreNewConnections))
			_, err = net.DialTimeout("tcp", address, 100*time.Millisecond)
			if e, ok := errors.AsType[net.Error](err); !ok || !e.Timeout() {
				t.Fatalf("a new connection: %v", err)
			}
			begun.send([]byte("a"))
			conn, err := l.Accept()
			testkit.Must(t, err)
			defer conn.Close()
			begun.send([]byte("b"))
			testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
			_, err = io.ReadFull(conn, make([]byte, 2))
			testkit.Must(t, err)
		})
	}
}

func TestTakeoverNeedsNoPrivileges(t *testing.T) {
	testkit.Must(t, withoutCapabilities(func() error {
		old, err := ListenShared(t.Context(), "127.0.0.1:0")
		if err != nil {
			return err
		}
		successor, err := ListenShared(t.Context(), old.Addr().String())
		if err = errors.Join(err, old.Close()); err != nil {
			return err
		}
		return successor.Close()
	}))
}
