package checked

import (
	"context"
	"net"
	"sync"
)

// Relay forwards TCP connections from a port on loopback, like a network that
// can be cut. Its methods are safe for concurrent use.
type Relay struct {
	target   string
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu     sync.Mutex
	healed chan struct{} // nil unless cut
}

// NewRelay starts a relay to the host:port target.
func NewRelay(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{target: target, listener: listener, stop: stop}
	r.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(ctx, conn) })
		}
	})
	return r, nil
}

// Address returns the relay's host:port.
func (r *Relay) Address() string { return r.listener.Addr().String() }

// Cut lets nothing pass in either direction, on old and new connections: no
// data, and no word that the other end has gone.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.healed == nil {
		r.healed = make(chan struct{})
	}
}

// Heal undoes Cut. What was sent meanwhile arrives late, as TCP would send it
// again.
func (r *Relay) Heal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.healed != nil {
		close(r.healed)
		r.healed = nil
	}
}

// Close ends the relay and its connections. Closing twice is harmless.
func (r *Relay) Close() {
	r.stop()
	r.listener.Close()
	r.running.Wait()
}

// pass waits out a cut, and reports whether the relay is still open.
func (r *Relay) pass(ctx context.Context) bool {
	r.mu.Lock()
	healed := r.healed
	r.mu.Unlock()
	if healed != nil {
		select {
		case <-healed:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

func (r *Relay) serve(ctx context.Context, near net.Conn) {
	defer near.Close()
	if !r.pass(ctx) {
		return
	}
	far, err := new(net.Dialer).DialContext(ctx, "tcp", r.target)
	if err != nil {
		return
	}
	defer far.Close()
	defer context.AfterFunc(ctx, func() { near.Close(); far.Close() })()
	var pumps sync.WaitGroup
	pumps.Go(func() { r.pump(ctx, far, near) })
	r.pump(ctx, near, far)
	pumps.Wait()
}

func (r *Relay) pump(ctx context.Context, to, from net.Conn) {
	defer to.(*net.TCPConn).CloseWrite() //nolint:errcheck // it fails only if the connection has ended
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if !r.pass(ctx) || err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
