package link_test

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sys/unix"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
)

func control(t *testing.T, conn net.Conn, f func(fd int) error) {
	t.Helper()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	testkit.Must(t, err)
	var failure error
	err = raw.Control(func(fd uintptr) { failure = f(int(fd)) })
	testkit.Must(t, errors.Join(err, failure))
}

func TestCopyThatWaitsForALockIsNotTakenForDead(t *testing.T) {
	const limit = 200 * time.Millisecond
	holder, l := dial(t, target("postgres", "", conf.SSLDisable)), dial(t, target("postgres", "", conf.SSLDisable))
	value(t, holder, "CREATE TABLE copied (t text); COMMIT; BEGIN; LOCK copied; SELECT 1")
	row := &pgproto3.CopyData{Data: []byte(strings.Repeat("x", 1<<20) + "\n")}
	request := wire.Append(nil, &pgproto3.Query{String: "COPY copied FROM STDIN"})
	for range 20 {
		request = wire.Append(request, row)
	}
	_, err := l.Conn.Write(wire.Append(request, &pgproto3.CopyDone{}))
	testkit.Must(t, err)
	await := func(what string, holds func(*unix.TCPInfo) bool) {
		testkit.Until(t, what, func() bool {
			var info *unix.TCPInfo
			control(t, l.Conn.Conn, func(fd int) (err error) {
				info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
				return err
			})
			return holds(info)
		})
	}
	await("the window closes", func(info *unix.TCPInfo) bool { return info.Backoff > 0 && info.Snd_wnd == 0 })
	link.WatchSilence(l.Conn, limit)
	await("a long silence", func(info *unix.TCPInfo) bool { return time.Duration(info.Last_ack_recv)*time.Millisecond > 2*limit })
	if l.Conn.HungUp() {
		t.Fatal("a server that does not read was taken for dead")
	}
	control(t, l.Conn.Conn, func(fd int) error { // the kernel would end it, though only after minutes
		timeout, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)
		return errors.Join(err, testkit.Equal("TCP_USER_TIMEOUT", timeout, 0))
	})
	value(t, holder, "COMMIT; SELECT 1")
	testkit.Until(t, "the COPY completes", func() bool { return value(t, holder, "SELECT count(*) FROM copied") == "20" })
	value(t, holder, "DROP TABLE copied; SELECT 1")
}

func TestDeadServerIsNoticedWhileDataWaits(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer listener.Close()
	socket, err := net.Dial("tcp", listener.Addr().String())
	testkit.Must(t, err)
	conn, err := pipeline.NewConn(socket)
	testkit.Must(t, err)
	defer conn.Abort()
	server, err := listener.Accept()
	testkit.Must(t, err)
	defer server.Close()

	// The server's end now drops every packet, as a dead machine does.
	control(t, server, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MINTTL, 255) })
	_, err = conn.Write([]byte("anybody there?"))
	testkit.Must(t, err)
	link.WatchSilence(conn, 200*time.Millisecond)
	testkit.Until(t, "the connection is given up", conn.HungUp)
}
