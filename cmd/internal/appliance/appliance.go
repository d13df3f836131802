// Package appliance joins the front stage, the router and the admin listener
// into one running proxy.
package appliance

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/cmd/internal/admin"
	"pgtandem/conf"
	"pgtandem/frontpool"
	"pgtandem/pipeline"
	"pgtandem/router"
)

// An Appliance is a running proxy. Several may share a process.
type Appliance struct {
	back      *router.Router
	addrs     []net.Addr
	adminAddr net.Addr
	stops     []func() // in the order of shutdown
	closing   atomic.Bool
}

// Start binds every listener and begins to serve, whether or not any node can
// be reached. The context bounds only the start; the appliance lasts until Close.
func Start(ctx context.Context, cfg *conf.Config, logger *slog.Logger) (*Appliance, error) {
	checkDescriptors(cfg, logger)
	set := metrics.NewSet()
	intake := make(pipeline.Intake, cfg.Front.MaxClients)
	a := &Appliance{back: router.New(router.Options{Config: cfg, Intake: intake, Logger: logger, Metrics: set})}

	var web *admin.Server
	if cfg.Admin.Listen != "" {
		var err error
		web, err = admin.Listen(ctx, admin.Options{Address: cfg.Admin.Listen, Metrics: set, Ready: a.Ready, Logger: logger})
		if err != nil {
			return nil, err
		}
	}
	front, err := frontpool.Listen(frontpool.Options{Config: cfg, Gate: a.back, Intake: intake, Logger: logger, Metrics: set})
	if err != nil {
		if web != nil {
			web.Close()
		}
		return nil, err
	}
	a.addrs = front.Addrs()

	// The router outlives the front, because departing clients give their
	// servers back to it. The admin listener reports on both to the end.
	a.stops = []func(){launch(ctx, front.Serve), launch(ctx, a.back.Run)}
	if web != nil {
		a.adminAddr = web.Addr()
		a.stops = append(a.stops, launch(ctx, web.Serve))
	}
	return a, nil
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

// Addrs returns where clients connect, in the order of front.listen.
func (a *Appliance) Addrs() []net.Addr { return a.addrs }

// AdminAddr returns the address of the HTTP listener, or nil if there is none.
func (a *Appliance) AdminAddr() net.Addr { return a.adminAddr }

// Ready says why new clients should go elsewhere, or returns nil. It reads
// cached state and never blocks.
func (a *Appliance) Ready() error {
	if a.closing.Load() {
		return errors.New("shutting down")
	}
	return a.back.Ready()
}

// Close disconnects clients and servers, and returns when every goroutine has
// ended. Closing twice is harmless.
func (a *Appliance) Close() {
	a.closing.Store(true)
	for _, stop := range a.stops {
		stop()
	}
}
