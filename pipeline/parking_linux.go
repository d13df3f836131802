package pipeline

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Parking watches connections that have been silent for a while, so that they need no
// goroutine, whose stack would be most of their memory.
type Parking struct {
	poll *os.File // an epoll instance, which Go's own poller watches in turn
	raw  syscall.RawConn

	mu     sync.Mutex
	parked map[int32]*socket // by descriptor
}

// NewParking returns an empty Parking. The caller must call Run.
func NewParking() (*Parking, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd) // nothing was written
		return nil, os.NewSyscallError("fcntl", err)
	}
	p := &Parking{poll: os.NewFile(uintptr(fd), "epoll"), parked: map[int32]*socket{}}
	p.raw, err = p.poll.SyscallConn()
	return p, err
}

// Run resumes the connections that have news, until Close is called.
func (p *Parking) Run() {
	var events [128]unix.EpollEvent
	_ = p.raw.Read(func(fd uintptr) bool { // Close is the only way to end
		for {
			n, err := unix.EpollWait(int(fd), events[:], 0)
			if err == nil && n == 0 {
				return false
			}
			p.mu.Lock()
			for _, e := range events[:max(n, 0)] {
				if s := p.parked[e.Fd]; s != nil {
					s.wake()
				}
			}
			p.mu.Unlock()
		}
	})
}

// Close ends Run. Call it only when no connection is parked, and none will be.
func (p *Parking) Close() { _ = p.poll.Close() } // nothing was written

// Park watches the connection in place of its reader, and reports false if it cannot. It
// calls resume once, on a new goroutine, when there is something to read or the connection
// is hung up or interrupted.
func (p *Parking) Park(c *Conn, resume func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.control(unix.EPOLL_CTL_ADD, c) {
		return false
	}
	p.parked[int32(c.fd)] = &c.socket
	c.resume.Store(new(func() {
		p.mu.Lock()
		delete(p.parked, int32(c.fd))
		p.control(unix.EPOLL_CTL_DEL, c)
		p.mu.Unlock()
		resume()
	}))
	if c.HungUp() || c.interrupted.Load() {
		c.wake()
	}
	return true
}

func (p *Parking) control(operation int, c *Conn) (ok bool) {
	err := p.raw.Control(func(fd uintptr) {
		ok = unix.EpollCtl(int(fd), operation, int(c.fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(c.fd)}) == nil
	})
	return ok && err == nil
}
