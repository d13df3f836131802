//go:build !linux

package link

import "syscall"

// setUserTimeout leaves dead peers to keepalive: TCP_USER_TIMEOUT is Linux's.
func setUserTimeout(_, _ string, _ syscall.RawConn) error { return nil }
