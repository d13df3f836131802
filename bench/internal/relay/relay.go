// Package relay stands between a proxy and its servers, where it adds a
// network's delay or counts what passes.
package relay

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bufferSize = 32 << 10
	// maxInFlight is the most reads of one connection that wait out the delay.
	// It is far more than a sender can make in a few milliseconds.
	maxInFlight = 4096
)

// Options says what a relay does besides relaying.
type Options struct {
	// Delay is added to each round trip. Requests bear all of it, which neither
	// end can tell from half each way, and which takes half as many timers.
	Delay time.Duration
	// Pooled turns counting on. It says by a login's parameters whether the
	// connection serves clients. Counting cannot see through TLS, so the relay
	// then refuses it.
	Pooled func(parameters map[string]string) bool
}

// A Relay listens on loopback, on a port for each server.
type Relay struct {
	// Ports is in the order of the servers.
	Ports []int

	options Options
	stop    context.CancelFunc
	group   sync.WaitGroup

	pooled, other counter
	held, holds   atomic.Int64 // nanoseconds, and their number
}

// Start relays to the servers' addresses until Close.
func Start(options Options, servers ...string) (*Relay, error) {
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{options: options, stop: stop}
	for _, server := range servers {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			r.Close()
			return nil, err
		}
		r.Ports = append(r.Ports, listener.Addr().(*net.TCPAddr).Port)
		r.closeWith(ctx, listener)
		r.group.Go(func() {
			defer listener.Close() // after an error, a refusal is better than a hang
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				r.group.Go(func() { r.serve(ctx, client, server) })
			}
		})
	}
	return r, nil
}

// Close hangs up on everyone, and returns once nothing of the relay runs.
func (r *Relay) Close() {
	r.stop()
	r.group.Wait()
}

// Held returns the mean time for which requests were really held back. It
// exceeds the delay by however late a busy machine wakes the relay.
func (r *Relay) Held() time.Duration {
	return time.Duration(r.held.Load() / max(1, r.holds.Load()))
}

// Counts returns what has passed so far. An answer is counted before it is
// passed on.
func (r *Relay) Counts() (pooled, other Counts) { return r.pooled.load(), r.other.load() }

func (r *Relay) closeWith(ctx context.Context, c io.Closer) {
	r.group.Go(func() {
		<-ctx.Done()
		c.Close()
	})
}

// serve reports a failure as a network would, by hanging up.
func (r *Relay) serve(ctx context.Context, client net.Conn, address string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	r.closeWith(ctx, client)
	var dialer net.Dialer
	server, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	r.closeWith(ctx, server)
	requests, answers := io.Reader(client), io.Reader(server)
	if r.options.Pooled != nil {
		if requests, answers, err = r.count(client, server); err != nil {
			return
		}
	}
	r.group.Go(func() {
		defer hangUp()
		_ = pass(client, answers)
	})
	if r.options.Delay == 0 {
		_ = pass(server, requests)
	} else {
		_ = r.passLater(ctx, server, requests)
	}
}

// pass hides splice(2) from io.Copy, since it takes more system calls than a
// read and a write.
func pass(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, bufferSize))
	return err
}

type packet struct {
	data    []byte
	arrived time.Time
}

// passLater goes on reading while earlier bytes wait, so that their delays
// overlap. The caller must close from afterwards.
func (r *Relay) passLater(ctx context.Context, to io.Writer, from io.Reader) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	r.closeWith(ctx, alarm)
	inFlight := make(chan packet, maxInFlight)
	r.group.Go(func() {
		defer close(inFlight)
		for buffer := make([]byte, bufferSize); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			select {
			case inFlight <- packet{bytes.Clone(buffer[:n]), time.Now()}:
			case <-ctx.Done():
				return
			}
		}
	})
	for p := range inFlight {
		if err := alarm.sleepUntil(p.arrived.Add(r.options.Delay)); err != nil {
			return err
		}
		r.held.Add(int64(time.Since(p.arrived)))
		r.holds.Add(1)
		if _, err := to.Write(p.data); err != nil {
			return err
		}
	}
	return nil
}
