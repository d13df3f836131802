// Package frontpool is the front stage: it accepts clients, logs them in, waits
// on them while they are idle, and queues their turns. It never reads SQL.
package frontpool

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/wire"
)

// shutdownGrace is how long a dismissed client has to finish its turn.
const shutdownGrace = time.Second

var errShutdown = wire.Errorf("57P01", "terminating connection due to administrator command")

// Options are what a Front is made of. Logger and Metrics may be nil.
type Options struct {
	Config    *conf.Config
	Gate      pipeline.Gate
	Directory pipeline.Directory // needed only for an auth_user or a +group
	// ServerVersion, unless nil, returns the major version of a database's servers, or 0 if that is unknown.
	ServerVersion func(database string) int
	// These are needed only to hand clients over, and to take them.
	Fleet   *fleet.Fleet
	Adopter pipeline.Adopter

	Intake  pipeline.Intake
	Logger  *slog.Logger
	Metrics *metrics.Set
}

// A Front is a set of listeners and their clients.
type Front struct {
	policy        atomic.Pointer[policy]
	reloading     sync.Mutex
	gate          pipeline.Gate
	serverVersion func(database string) int
	directory     pipeline.Directory
	intake        pipeline.Intake
	log           *slog.Logger
	stats         stats
	listeners     []*listener
	accepted      chan struct{} // closed when the listeners have brought their last connection
	reserve       reserve
	roster        roster
	running       sync.WaitGroup // all connections, with a goroutine or parked
	parking       *pipeline.Parking

	fromSiblings *listener // may be nil
	siblings     []string
	forwards     chan struct{} // a semaphore

	fleet       *fleet.Fleet
	adopter     pipeline.Adopter
	moveFormat  uint32
	handOver    handOver
	leaving     atomic.Bool // it takes no clients of siblings
	failsChecks atomic.Bool // and nothing that looks like a health check
	refusing    atomic.Bool // and no logins
}

// Listen opens the configured listeners. Serve accepts from them and closes them.
// It takes over those of an earlier Front, as ListenShared does.
func Listen(o Options) (*Front, error) {
	p, err := newPolicy(o.Config, nil)
	if err != nil {
		return nil, err
	}
	f := &Front{gate: o.Gate, serverVersion: o.ServerVersion, directory: o.Directory, intake: o.Intake, log: o.Logger, accepted: make(chan struct{}), forwards: make(chan struct{}, maxForwards)}
	f.fleet, f.adopter, f.moveFormat = o.Fleet, o.Adopter, pipeline.MoveFormat
	f.policy.Store(p)
	if f.log == nil {
		f.log = slog.New(slog.DiscardHandler)
	}
	for _, address := range p.Listen {
		l, err := listen(context.Background(), address)
		if err != nil {
			f.closeListeners()
			return nil, err
		}
		if l.tookOver {
			f.log.Warn("another process serves this address: taking over its new connections", "listener", address)
		}
		f.listeners = append(f.listeners, l)
	}
	if f.parking, err = pipeline.NewParking(); err != nil {
		f.closeListeners()
		return nil, err
	}
	f.takeRange(context.Background(), p.Peers)
	f.listenForSiblings()
	f.joinFleet(context.Background())
	f.stats = newStats(o.Metrics, &f.roster)
	return f, nil
}

// joinFleet names this process by its first address and its process id.
func (f *Front) joinFleet(ctx context.Context) {
	if f.fleet == nil || len(f.listeners) == 0 {
		return
	}
	name, own := f.listeners[0].Addr().String(), ""
	if tcp, ok := f.listeners[0].Addr().(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		host, _ := os.Hostname() // the port still helps
		name = net.JoinHostPort(host, strconv.Itoa(tcp.Port))
	}
	if f.fromSiblings != nil {
		own = f.fromSiblings.Addr().String()
	}
	idsInUse.Handle(f.fleet, f.roster.idsInUse)
	f.fleet.OnOverlapEnd(func() { f.roster.setTaken(nil) })
	f.fleet.Join(ctx, fmt.Sprintf("%s/%d", name, os.Getpid()), own, f.siblings)
	f.avoidSiblingsIDs(ctx)
}

// Reload applies c to the logins that begin from now on, but for its listeners.
// After an error nothing has changed. Should there be more clients than the
// intake has room for, their readers wait for it.
func (f *Front) Reload(c *conf.Config) error {
	f.reloading.Lock()
	defer f.reloading.Unlock()
	return f.applyLocked(context.Background(), c)
}

func (f *Front) applyLocked(ctx context.Context, c *conf.Config) error {
	p, err := newPolicy(c, f.policy.Load())
	if err != nil {
		return err
	}
	p.deriveAll(ctx)
	f.takeRange(ctx, p.Peers)
	f.policy.Store(p)
	return nil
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
	f.reserve.fill()
	defer f.reserve.release(reservedDescriptors)
	var parking, accepting sync.WaitGroup
	parking.Go(f.parking.Run)
	defer parking.Wait()
	defer f.parking.Close()
	accepting.Go(func() {
		defer close(f.accepted)
		var each sync.WaitGroup
		for _, l := range f.listeners {
			each.Go(func() { f.accept(ctx, l, false) })
		}
		each.Wait()
	})
	if f.fromSiblings != nil {
		accepting.Go(func() { f.accept(ctx, f.fromSiblings, true) })
	}
	f.policy.Load().deriveAll(ctx)
	f.followFiles(ctx)
	f.leaving.Store(true)
	if f.fromSiblings != nil {
		// Siblings must know of us for as long as a client of ours can commit.
		local, _ := f.fromSiblings.socketListener.(*net.UnixListener)
		if kept, err := local.File(); err == nil {
			defer kept.Close()
		}
	}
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
		l.abort()
	}
	if f.fromSiblings != nil {
		f.fromSiblings.abort()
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
