// Package frontpool is the front stage: it accepts clients, logs them in, waits
// on them while they are idle, and queues their turns. It never reads SQL.
package frontpool

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// shutdownGrace is how long a dismissed client has to finish its turn.
const shutdownGrace = time.Second

var errShutdown = wire.Errorf("57P01", "terminating connection due to administrator command")

// Options are what a Front is made of. Logger and Metrics may be nil.
type Options struct {
	Config  *conf.Config
	Gate    pipeline.Gate
	Intake  pipeline.Intake
	Logger  *slog.Logger
	Metrics *metrics.Set
}

// A Front is a set of listeners and their clients.
type Front struct {
	policy    *policy
	gate      pipeline.Gate
	intake    pipeline.Intake
	log       *slog.Logger
	stats     stats
	listeners []net.Listener
	roster    roster
	running   sync.WaitGroup // the goroutines of all connections
}

// Listen opens the configured listeners. Serve accepts from them and closes them.
func Listen(o Options) (*Front, error) {
	p, err := newPolicy(o.Config)
	if err != nil {
		return nil, err
	}
	f := &Front{policy: p, gate: o.Gate, intake: o.Intake, log: o.Logger}
	if f.log == nil {
		f.log = slog.New(slog.DiscardHandler)
	}
	for _, address := range p.Listen {
		l, err := listen(address)
		if err != nil {
			f.closeListeners()
			return nil, err
		}
		f.listeners = append(f.listeners, l)
	}
	f.stats = newStats(o.Metrics, &f.roster)
	return f, nil
}

// Addrs returns the listeners' addresses, in the order of the configuration.
func (f *Front) Addrs() []net.Addr {
	addrs := make([]net.Addr, len(f.listeners))
	for i, l := range f.listeners {
		addrs[i] = l.Addr()
	}
	return addrs
}

// Serve serves clients until ctx ends. It then closes the listeners, dismisses
// every client, hangs up on those that remain after a second, and returns when
// all are gone. The intake must be read until then.
func (f *Front) Serve(ctx context.Context) {
	var accepting sync.WaitGroup
	for _, l := range f.listeners {
		accepting.Go(func() { f.accept(ctx, l) })
	}
	f.policy.deriveAll(ctx)
	<-ctx.Done()
	f.closeListeners()
	accepting.Wait()

	overdue := time.AfterFunc(shutdownGrace, func() {
		for _, c := range f.roster.close() {
			c.Handler.Terminate(errShutdown)
		}
		f.roster.hangUp()
	})
	defer overdue.Stop()
	for _, c := range f.roster.close() {
		f.dismiss(c)
	}
	f.running.Wait()
}

func (f *Front) closeListeners() {
	for _, l := range f.listeners {
		_ = l.Close() // nothing is left to lose
	}
}

func (f *Front) accept(ctx context.Context, l net.Listener) {
	var pause time.Duration
	for {
		socket, err := l.Accept()
		if err == nil {
			pause = 0
			f.welcome(ctx, socket)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Most likely out of descriptors, which leaving clients will free.
		pause = min(max(2*pause, 5*time.Millisecond), time.Second)
		f.stats.acceptErrors.Inc()
		f.log.Error("cannot accept a connection", "listener", l.Addr().String(), "error", err, "pause", pause)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (f *Front) dismiss(c *client) {
	defer f.confine(c)
	c.Handler.Dismiss(errShutdown)
}

// confine, when deferred, limits the cost of a panic to c.
func (f *Front) confine(c *client) {
	if cause := recover(); cause != nil {
		f.stats.panics.Inc()
		f.log.Error("panic while serving a client", "client", c.Addr.String(), "panic", cause, "stack", string(debug.Stack()))
		c.Conn.Hangup()
	}
}
