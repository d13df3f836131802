//go:build !linux

package link

import "net"

// silenceOf leaves dead peers to keepalive, and to TCP's own limit on retries.
func silenceOf(net.Conn) (s silence, known bool) { return s, false }
