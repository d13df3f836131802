// Package appliance joins the front stage, the router, the console and the admin
// listener into one running proxy.
package appliance

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/cmd/internal/admin"
	"pgtandem/cmd/internal/console"
	"pgtandem/conf"
	"pgtandem/frontpool"
	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/router"
	"pgtandem/router/cluster"
)

var errClosing = errors.New("shutting down")

// Options are what an Appliance is made from.
type Options struct {
	Config *conf.Config
	Logger *slog.Logger
	// Level, unless nil, follows log.level through reloads.
	Level *slog.LevelVar
	// Load reads the configuration anew. Only Reload needs it.
	Load func() (*conf.Config, error)
	// AwaitServer keeps the ports from being taken over until a node can be reached.
	AwaitServer bool
	// Version is what the console and the admin listener report.
	Version string
}

// An Appliance is a running proxy. Several may share a process.
type Appliance struct {
	log   *slog.Logger
	level *slog.LevelVar
	load  func() (*conf.Config, error)

	fleet   *fleet.Fleet
	front   *frontpool.Front
	console *console.Console
	back    *router.Router
	web     *admin.Server // nil without admin.listen
	stopWeb func()
	stops   []func() // in the order of shutdown

	config                   atomic.Pointer[conf.Config] // as it is in force
	reloading                sync.Mutex
	reloaded, reloadsRefused *metrics.Counter
	unready                  atomic.Bool // a drain has begun, and no other process takes over
	lingering                atomic.Bool
	replaced                 atomic.Bool // another process has the ports
	closing                  atomic.Bool
	shutdowns                chan console.Shutdown
}

// Start binds every listener and begins to serve, whether or not any node can
// be reached. The context bounds only the start; the appliance lasts until Close.
func Start(ctx context.Context, o Options) (_ *Appliance, err error) {
	cfg, logger, set := o.Config, o.Logger, metrics.NewSet()
	logWarnings(cfg, logger)
	a := &Appliance{
		log: logger, level: o.Level, load: o.Load, stopWeb: func() {}, shutdowns: make(chan console.Shutdown, 1),
		reloaded:       set.NewCounter(`pgtandem_reloads_total{result="ok"}`),
		reloadsRefused: set.NewCounter(`pgtandem_reloads_total{result="failed"}`),
	}
	a.config.Store(cfg)
	defer func() {
		if err != nil {
			a.Close()
		}
	}()

	// Each part outlives those that feed it: departing clients give their servers
	// back to the router. The admin listener reports on all to the end.
	a.fleet = fleet.New(a.config.Load)
	reloadTopic.Handle(a.fleet, a.followReload)
	hooks := newHooks(a.config.Load, logger, set)
	intake := make(pipeline.Intake, cfg.Front.MaxClients)
	a.back = router.New(router.Options{Config: cfg, Intake: intake, Logger: logger, Metrics: set, Fleet: a.fleet, PoolNodes: console.PoolNodes, OnEvent: func(e cluster.Event) {
		if !a.replaced.Load() {
			hooks.enqueue(e)
		}
	}})
	gauge := func(name string) int { return int(set.GetOrCreateGauge(name, nil).Get()) }
	a.console = console.New(console.Options{
		Config: cfg, Router: a.back, Logger: logger, Version: o.Version, Reread: a.Reload, Shutdown: a.askToStop, Fleet: a.fleet,
		Census: func() (int, int) { return gauge("pgtandem_clients_connected"), gauge("pgtandem_logins_pending") },
	})
	a.stops = []func(){launch(ctx, a.console.Run), launch(ctx, a.back.Run), launch(ctx, hooks.run)}

	if o.AwaitServer && !pipeline.Poll(ctx, func() bool { return a.back.Ready() == nil }) {
		return nil, errors.Join(errors.New("no server was found"), a.back.Ready())
	}
	if cfg.Admin.Listen != "" {
		a.web, err = admin.Listen(ctx, admin.Options{
			Address: cfg.Admin.Listen, Metrics: set, Ready: a.Ready, Logger: logger, Router: a.back, Config: a.config.Load, Version: o.Version,
		})
		if err != nil {
			return nil, err
		}
	}
	a.front, err = frontpool.Listen(frontpool.Options{
		Config: cfg, Gate: a.console, Directory: a.back.NewDirectory(), ServerVersion: a.back.ServerVersion,
		Fleet: a.fleet, Adopter: a.back, Intake: intake, Logger: logger, Metrics: set,
	})
	if err != nil {
		if a.web != nil {
			a.web.Close()
		}
		return nil, err
	}
	a.back.InheritHolds(ctx)
	a.stops = append([]func(){launch(ctx, a.front.Serve), launch(ctx, a.fleet.Run)}, a.stops...)
	if a.web != nil {
		a.stopWeb = launch(ctx, a.web.Serve)
		a.stops = append(a.stops, a.stopWeb)
	}
	return a, nil
}

// logWarnings tells of what is unwise in a configuration that takes force.
func logWarnings(cfg *conf.Config, logger *slog.Logger) {
	for _, warning := range cfg.Warnings() {
		logger.Warn("check the configuration", "warning", warning)
	}
	checkDescriptors(cfg, logger)
}

// launch runs a part in a goroutine. The function that it returns stops the
// part and waits for it.
func launch(ctx context.Context, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

// Config returns the configuration in force.
func (a *Appliance) Config() *conf.Config { return a.config.Load() }

// Addrs returns where clients connect, in the order of front.listen.
func (a *Appliance) Addrs() []net.Addr { return a.front.Addrs() }

// AdminAddr returns the address of the HTTP listener, or nil if there is none.
func (a *Appliance) AdminAddr() net.Addr {
	if a.web == nil {
		return nil
	}
	return a.web.Addr()
}

// Ready says why new clients should go elsewhere, or returns nil. It reads
// cached state and never blocks.
func (a *Appliance) Ready() error {
	if a.closing.Load() || a.unready.Load() {
		return errClosing
	}
	return a.back.Ready()
}

// Close disconnects clients and servers, and returns when every goroutine has
// ended. Closing twice is harmless.
func (a *Appliance) Close() {
	// A running reload ends first. The lock is not kept, since the front waits for
	// the console's clients, who may be asking for another.
	a.reloading.Lock()
	a.closing.Store(true)
	a.reloading.Unlock()
	for _, stop := range a.stops {
		stop()
	}
}
