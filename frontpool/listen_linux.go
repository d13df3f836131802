package frontpool

import (
	"context"
	"errors"
	"fmt"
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

// setKeepAlive is for a listener. Accepted sockets inherit it, which saves four
// system calls for each.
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
	return attach(fd, unix.SO_ATTACH_REUSEPORT_CBPF, []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: 1}})
}

// ignoreNewConnections drops each SYN that still comes to this listener. Its
// sender repeats it a second later, and finds whoever has the port by then.
func ignoreNewConnections(fd int) error {
	const flagsOffset, syn = 13, 0x02
	return attach(fd, unix.SO_ATTACH_FILTER, []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
	})
}

func attach(fd, option int, program []unix.SockFilter) error {
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, option, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// siblingNames are the abstract Unix sockets on which the processes that share
// addr, one each, take each other's cancels.
func siblingNames(addr net.Addr) []string {
	names := make([]string, 4)
	for i := range names {
		names[i] = fmt.Sprintf("@pgtandem/%d/%.90s", i, addr)
	}
	return names
}
