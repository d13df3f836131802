package pipeline

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	readSize = 64 << 10
	// lingerTime is how long a closing connection waits for its peer to take
	// the last bytes, such as an error message.
	lingerTime = 5 * time.Second
)

// ErrInterrupted is the answer to Interrupt. Serve may be called again, with a new deadline.
var ErrInterrupted = errors.New("interrupted")

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// A Conn is a connection whose writes never block: what the kernel does not
// take at once waits in a backlog, which a goroutine sends. So anyone may write
// while holding a lock, and each writer decides whether to wait (Drain), pause
// (Backlog, OnDrain) or give up on a slow peer.
//
// One goroutine reads, with Read or Serve, and calls Close in the end. Any
// other may write, and ends the connection with Hangup.
type Conn struct {
	socket
	tls *tls.Conn
}

// NewConn takes over a TCP or Unix connection.
func NewConn(c net.Conn) (*Conn, error) {
	conn := new(Conn)
	return conn, conn.init(c)
}

// StartTLS puts the connection under the TLS that wrap returns. The caller
// does the handshake, and must be the connection's only user until then.
func (c *Conn) StartTLS(wrap func(net.Conn) *tls.Conn) *tls.Conn {
	c.tls = wrap(&c.socket)
	return c.tls
}

// TLS returns the TLS layer, or nil.
func (c *Conn) TLS() *tls.Conn { return c.tls }

// Read blocks like net.Conn's, and reads no further than p.
func (c *Conn) Read(p []byte) (int, error) {
	if c.tls != nil {
		return c.tls.Read(p)
	}
	return c.socket.Read(p)
}

// Write sends p or adds it to the backlog. An error means that an earlier
// write failed, which the reader also finds out.
func (c *Conn) Write(p []byte) (int, error) {
	if c.tls != nil {
		return c.tls.Write(p)
	}
	return c.socket.Write(p)
}

// Serve passes all that arrives to receive, until the connection ends. It holds
// no buffer while it waits, and p is valid only during the call.
//
// receive returns true when the peer will send nothing more before we write to
// it. Serve then skips the read that would only confirm an empty socket, at the
// price of missing a close that arrived together with the data until that
// write. receive must not call Close.
func (c *Conn) Serve(receive func(p []byte) (settled bool)) error {
	if c.tls != nil {
		return c.serveTLS(receive)
	}
	var failure error
	// One call to Read for the connection's whole life: a new call would forget
	// the readiness that was signalled since the last one.
	err := c.raw.Read(func(fd uintptr) bool {
		buf := readBuffers.Get().(*[readSize]byte)
		defer readBuffers.Put(buf)
		for !c.hungUp.Load() && !c.interrupted.Load() {
			n, err := readNow(fd, buf[:])
			switch {
			case wouldBlock(err):
				return false
			case err != nil:
				failure = err
				return true
			case n == 0:
				failure = io.EOF
				return true
			}
			if receive(buf[:n]) && n < len(buf) {
				return false
			}
		}
		return true
	})
	if c.hungUp.Load() {
		return net.ErrClosed
	}
	if failure != nil {
		return failure
	}
	if c.interrupted.Swap(false) {
		return ErrInterrupted
	}
	return err
}

// serveTLS waits with a buffer of one byte, since crypto/tls cannot wait without any.
func (c *Conn) serveTLS(receive func(p []byte) bool) error {
	var first [1]byte
	for !c.hungUp.Load() {
		n, err := c.tls.Read(first[:])
		if n > 0 {
			err = c.serveBurst(first[0], receive) // meets a lasting error again
		}
		if err != nil && !c.hungUp.Load() {
			return err
		}
	}
	return net.ErrClosed
}

// serveBurst passes on first, together with all that crypto/tls holds already.
func (c *Conn) serveBurst(first byte, receive func(p []byte) bool) (err error) {
	buf := readBuffers.Get().(*[readSize]byte)
	defer readBuffers.Put(buf)
	buf[0] = first
	size := 1
	c.muted = true
	for err == nil && size < len(buf) {
		var n int
		n, err = c.tls.Read(buf[size:])
		size += n
	}
	c.muted = false
	receive(buf[:size])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// Close gives the peer a short time to take the backlog, and closes the
// connection. Closing twice is harmless.
func (c *Conn) Close() error {
	if c.tls != nil {
		// The backlog goes first, because CloseWrite fails all writes in progress.
		c.Hangup()
		c.Drain()
		_ = c.tls.CloseWrite() // a courtesy: the peer may be gone
	}
	return c.socket.Close()
}

// MaxBacklog is how much may wait for a slow peer before its sender is made to wait too.
const MaxBacklog = 128 << 10

// Reuse empties a buffer for its next use, or drops it if it is too large to keep.
func Reuse(b []byte) []byte {
	const maxKept = 256 << 10
	if cap(b) > maxKept {
		return nil
	}
	return b[:0]
}
