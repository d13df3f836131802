//go:build !linux

package pipeline

import (
	"errors"
	"syscall"
)

// PeerOf works only on Linux.
func PeerOf(syscall.Conn) (user uint32, process int, err error) {
	return 0, 0, errors.New("the peer method needs Linux")
}
