package pipeline

import (
	"net"
	"os"
)

// IsOurUser reports whether the far end of a connection is a process of our own user.
// Anybody may bind or dial an abstract Unix socket.
func IsOurUser(conn net.Conn) bool {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return false
	}
	user, _, err := PeerOf(local)
	return err == nil && int(user) == os.Geteuid()
}
