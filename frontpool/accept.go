package frontpool

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"pgtandem/pipeline/wire"
)

const (
	// reservedDescriptors is how many connections can be turned away at a time.
	reservedDescriptors = 16
	// shedTimeout is how long each of them may keep its descriptor.
	shedTimeout = time.Second

	acceptPause       = 5 * time.Millisecond
	complaintInterval = 10 * time.Second
)

var errNoDescriptors = wire.Errorf("53300", "sorry, too many clients already").WithHint("pgtandem is out of file descriptors.")

// accept returns when l is closed. Connections to a listener for siblings cannot log in.
func (f *Front) accept(ctx context.Context, l *listener, siblings bool) {
	var complained time.Time
	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			f.welcome(ctx, socket, siblings)
			continue
		case errors.Is(err, net.ErrClosed):
			return
		}
		exhausted := isOutOfDescriptors(err)
		if exhausted && !l.hasQueue() { // accept fails even when nobody is waiting
			time.Sleep(acceptPause)
			continue
		}
		f.stats.acceptErrors.Inc()
		if time.Since(complained) >= complaintInterval {
			complained = time.Now()
			message := "cannot accept a connection"
			if exhausted {
				message = "out of file descriptors: turning new clients away; raise the limit or lower front.max_clients"
			}
			f.log.Error(message, "listener", l.Addr().String(), "error", err)
		}
		if !exhausted || !f.reserve.release(1) {
			time.Sleep(acceptPause)
		}
	}
}

func isOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// A reserve holds descriptors back, so that a process that has run out can
// still accept a client and tell it so.
type reserve struct {
	mu  sync.Mutex
	fds []int
}

// fill tops the reserve up, and reports false if the process is out of descriptors.
func (r *reserve) fill() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.fds) < reservedDescriptors {
		fd, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return !isOutOfDescriptors(err)
		}
		r.fds = append(r.fds, fd)
	}
	return true
}

// release frees up to n descriptors, and reports whether it had any.
func (r *reserve) release(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	n = min(n, len(r.fds))
	for _, fd := range r.fds[:n] {
		_ = syscall.Close(fd) // nothing was written
	}
	r.fds = r.fds[n:]
	return n > 0
}
