package link

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// silenceOf knows nothing of a connection that is closed.
func silenceOf(conn net.Conn) (s silence, known bool) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return s, false
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return s, false
	}
	err = raw.Control(func(fd uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			// Before Linux 5.4 the window reads as 0, which errs on the side of waiting.
			s = silence{length: time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond, blocked: info.Snd_wnd < info.Snd_mss}
			known = true
		}
	})
	return s, known && err == nil
}
