package frontpool

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// peerID returns the user id at the other end of a Unix socket.
func peerID(socket syscall.Conn) (uint32, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	err = control(raw, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	if err != nil {
		return 0, err
	}
	return peer.Uid, nil
}
