package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A socket is the part of a Conn below TLS.
type socket struct {
	net.Conn
	raw         syscall.RawConn
	hungUp      atomic.Bool
	interrupted atomic.Bool
	backlog     atomic.Int64 // bytes accepted and not yet sent
	onDrain     func()
	onClose     func()
	resume      atomic.Pointer[func()] // starts a reader; nil unless it is parked
	muted       bool                   // makes Read time out at once, which crypto/tls survives; only the reader uses it

	mu      sync.Mutex
	queued  []byte        // what the sender has not picked up yet
	drained chan struct{} // closed when the sender ends; nil while there is none
	failure error         // set before the descriptor is closed
	fd      uintptr       // valid while failure is nil
}

func (s *socket) init(c net.Conn) (err error) {
	sc, ok := c.(syscall.Conn)
	if !ok {
		return fmt.Errorf("%T is not a socket", c)
	}
	s.Conn = c
	if s.raw, err = sc.SyscallConn(); err != nil {
		return err
	}
	return s.raw.Control(func(fd uintptr) { s.fd = fd })
}

func (s *socket) Read(p []byte) (int, error) {
	if s.muted {
		return 0, os.ErrDeadlineExceeded
	}
	return s.Conn.Read(p)
}

func wouldBlock(err error) bool { return err != nil && errors.Is(err, syscall.EAGAIN) }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return 0, s.failure
	}
	rest := p
	if s.drained == nil {
		if n, err := writeNow(s.fd, p); err == nil { // the sender meets any error again
			rest = p[n:]
		}
		if len(rest) == 0 {
			return len(p), nil
		}
		s.drained = make(chan struct{})
		go s.send()
	}
	s.queued = append(s.queued, rest...)
	s.backlog.Add(int64(len(rest)))
	return len(p), nil
}

// send writes the backlog. Close waits for it.
func (s *socket) send() {
	var chunk []byte
	s.mu.Lock()
	for len(s.queued) > 0 && s.failure == nil {
		chunk, s.queued = s.queued, chunk[:0]
		s.mu.Unlock()
		_, err := s.Conn.Write(chunk)
		s.mu.Lock()
		s.backlog.Add(-int64(len(chunk)))
		s.failure = cmp.Or(s.failure, err)
	}
	if s.failure != nil {
		s.Hangup() // the reader may have skipped the read that would have told it
	}
	s.backlog.Store(0)
	close(s.drained)
	s.queued, s.drained = nil, nil
	onDrain := s.onDrain
	s.mu.Unlock()
	if onDrain != nil {
		onDrain()
	}
}

// Backlog returns how many written bytes the kernel has not taken yet.
func (s *socket) Backlog() int { return int(s.backlog.Load()) }

// OnDrain sets a function to call, with no lock held, whenever a backlog has
// been sent or has failed.
func (s *socket) OnDrain(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onDrain = f
}

// Drain waits until the backlog has been sent or has failed.
func (s *socket) Drain() {
	s.mu.Lock()
	drained := s.drained
	s.mu.Unlock()
	if drained != nil {
		<-drained
	}
}

// Hangup makes the reader stop, and limits the time left for the backlog. It
// never blocks.
func (s *socket) Hangup() {
	if s.hungUp.CompareAndSwap(false, true) {
		// These fail only on a connection that is closed already.
		_ = s.SetReadDeadline(time.Unix(1, 0))
		_ = s.SetWriteDeadline(time.Now().Add(lingerTime))
		s.wake()
	}
}

// Interrupt makes the Serve of a connection without TLS return ErrInterrupted, once. It never blocks.
func (s *socket) Interrupt() {
	s.interrupted.Store(true)
	_ = s.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed connection
	s.wake()
}

// Control calls f with the descriptor, which is valid only meanwhile.
func (s *socket) Control(f func(fd uintptr)) error { return s.raw.Control(f) }

// wake starts a new reader if the connection is parked. Whoever parked it waits for that goroutine.
func (s *socket) wake() {
	if resume := s.resume.Swap(nil); resume != nil {
		go (*resume)()
	}
}

// HungUp reports whether Hangup has been called.
func (s *socket) HungUp() bool { return s.hungUp.Load() }

// PeerClosed reports whether the peer has closed its side, even if the reader
// has not got that far.
func (s *socket) PeerClosed() (closed bool) {
	err := s.raw.Control(func(fd uintptr) { closed = peerClosed(fd) })
	return closed || err != nil
}

// Abort is Close without waiting for anything. It resets a TCP connection, so
// that the peer's very next write fails.
func (s *socket) Abort() {
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only on a closed connection
	}
	_ = s.closeNow()
	s.Drain()
}

func (s *socket) Close() error {
	s.Hangup()
	s.Drain()
	return s.closeNow()
}

func (s *socket) closeNow() error {
	s.mu.Lock()
	s.failure = net.ErrClosed
	s.mu.Unlock()
	if s.onClose != nil {
		defer s.onClose()
	}
	return s.Conn.Close()
}

// OnClose has f called each time that the connection is closed, with no lock of
// its own held. Call it before the connection is shared.
func (s *socket) OnClose(f func()) { s.onClose = f }
