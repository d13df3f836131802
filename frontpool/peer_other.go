//go:build !linux

package frontpool

import (
	"errors"
	"syscall"
)

func peerID(syscall.Conn) (uint32, error) { return 0, errors.New("the peer method needs Linux") }
