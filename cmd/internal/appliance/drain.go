package appliance

import (
	"context"
	"time"

	"pgtandem/cmd/internal/console"
)

// Shutdowns delivers the console's SHUTDOWN, for the appliance's owner to pass to Stop.
func (a *Appliance) Shutdowns() <-chan console.Shutdown { return a.shutdowns }

func (a *Appliance) askToStop(how console.Shutdown) {
	select {
	case a.shutdowns <- how:
	default: // one is pending
	}
}

// Stop is Close, DrainNow or Drain.
func (a *Appliance) Stop(ctx context.Context, how console.Shutdown) {
	switch how {
	case console.AtOnce:
		a.Close()
	case console.DrainNow:
		a.DrainNow(ctx)
	case console.DrainLater:
		a.Drain(ctx)
	}
}

// Drain fails readiness, goes on accepting for front.drain_delay, gives the
// running transactions front.drain_timeout, and closes the appliance. When ctx
// ends it waits no longer.
//
// A successor on the same ports gets all new connections, those for /readyz too,
// so a load balancer hears nothing of the drain and keeps the machine.
func (a *Appliance) Drain(ctx context.Context) { a.drain(ctx, a.config.Load().Front.DrainDelay) }

// DrainNow is Drain without the delay. It gives up the admin port at once, so
// that after backing out of a takeover the older process answers /readyz.
func (a *Appliance) DrainNow(ctx context.Context) {
	a.closing.Store(true)
	a.stopWeb()
	a.drain(ctx, 0)
}

func (a *Appliance) drain(ctx context.Context, delay time.Duration) {
	a.closing.Store(true)
	defer a.Close()
	timeout := a.config.Load().Front.DrainTimeout
	a.log.Info("draining", "delay", delay, "timeout", timeout)

	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	a.front.Drain(ctx)
	if ctx.Err() != nil {
		a.log.Warn("the drain ran out of time; disconnecting the remaining clients")
	}
}
