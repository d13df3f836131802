package frontpool

import (
	"cmp"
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
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := cmp.Or(controlErr, err); err != nil {
		return 0, err
	}
	return peer.Uid, nil
}
