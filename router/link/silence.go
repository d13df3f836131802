package link

import (
	"net"
	"time"

	"pgtandem/pipeline"
)

const (
	// silenceLimit is how long a server's machine may answer nothing on one
	// connection. The monitor finds a dead node much sooner.
	silenceLimit = 2 * time.Minute
	// blockedSilenceLimit takes its place while the server's window is closed. TCP
	// then asks only every two minutes, and a question may get lost.
	blockedSilenceLimit = 7 * time.Minute
)

// keepAlive makes a live server answer on an idle connection, and ends a dead one.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: silenceLimit / 4, Interval: silenceLimit / 8, Count: 6}

// A silence is what the kernel knows of a TCP peer.
type silence struct {
	length  time.Duration // since its last data or acknowledgement
	blocked bool          // it has said that it has no room for more
}

func (s silence) exceeds(limit time.Duration) bool {
	if s.blocked {
		limit = blockedSilenceLimit
	}
	return s.length >= limit
}

// watchSilence hangs up conn if its peer falls silent. Keepalive does not while
// data is waiting, and TCP_USER_TIMEOUT would also end a live server that reads
// nothing, such as one whose COPY waits for a lock. The watch ends with conn.
func watchSilence(conn *pipeline.Conn, limit time.Duration) {
	time.AfterFunc(limit/8, func() {
		switch s, known := silenceOf(conn.Conn); {
		case !known:
		case s.exceeds(limit):
			conn.Hangup()
		default:
			watchSilence(conn, limit)
		}
	})
}
