package link

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

func setUserTimeout(network, _ string, c syscall.RawConn) error {
	if network == "unix" {
		return nil
	}
	var failure error
	err := c.Control(func(fd uintptr) {
		failure = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceLimit.Milliseconds()))
	})
	if errors.Is(failure, unix.ENOPROTOOPT) { // some sandboxed kernels lack it
		failure = nil
	}
	return errors.Join(err, failure)
}
