package frontpool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// listenTCP asks for the port alone first. That shows whether it is served
// already, and keeps port 0 from picking one that is.
func listenTCP(ctx context.Context, address string) (*listener, error) {
	l, err := bindTCP(ctx, tcpConfig(setKeepAlive), address)
	finish := sharePort
	if errors.Is(err, syscall.EADDRINUSE) {
		finish = attractConnections
		l, err = bindTCP(ctx, tcpConfig(func(fd int) error { return errors.Join(setKeepAlive(fd), sharePort(fd)) }), address)
		if err == nil {
			l.tookOver = true
		}
	}
	if err != nil {
		return nil, err
	}
	if err := l.control(finish); err != nil {
		l.abort()
		return nil, fmt.Errorf("cannot share %s: %w", address, err)
	}
	return l, nil
}

func tcpConfig(prepare func(fd int) error) net.ListenConfig {
	return net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, c syscall.RawConn) error { return control(c, prepare) }}
}

// setKeepAlive sets the keep-alive options on a listener. Accepted sockets inherit
// them, which saves four system calls for each.
func setKeepAlive(fd int) error {
	return errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(keepAlive.Idle.Seconds())),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, int(keepAlive.Interval.Seconds())),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAlive.Count),
	)
}

func sharePort(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) }

// attractConnections gives all new connections to the port's second listener.
// While there is only one, the kernel ignores the choice.
func attractConnections(fd int) error {
	second := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: 1, Filter: &second})
}

// dropPackets makes a socket drop what arrives, or take it again, by demanding a
// time to live that ordinary packets lack. A listener still completes the
// handshakes that it has answered. A socket filter would need CAP_NET_ADMIN.
func dropPackets(fd int, drop bool) error {
	least := 0
	if drop {
		least = math.MaxUint8
	}
	domain, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if domain == unix.AF_INET6 {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT, least)
	}
	return errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MINTTL, least))
}

// siblingNames are the abstract Unix sockets on which the processes that share
// addr, one each, reach each other.
func siblingNames(addr net.Addr) (names []string) {
	const processes = 32 // each upgrade can leave one that lingers
	// A listener on both families, whose address is [::], shares the port with one on 0.0.0.0.
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.Equal(net.IPv4zero) {
		names = siblingNames(&net.TCPAddr{IP: net.IPv6unspecified, Port: tcp.Port})
	}
	for i := range processes {
		names = append(names, fmt.Sprintf("@pgtandem/%d/%.90s", i, addr))
	}
	return names
}
