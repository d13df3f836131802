package pipeline

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// PeerOf returns the user and the process at the other end of a Unix socket.
func PeerOf(socket syscall.Conn) (user uint32, process int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var peer *unix.Ucred
	var failure error
	err = raw.Control(func(fd uintptr) { peer, failure = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = cmp.Or(err, failure); err != nil {
		return 0, 0, err
	}
	return peer.Uid, int(peer.Pid), nil
}
