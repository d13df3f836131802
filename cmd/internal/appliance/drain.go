package appliance

import (
	"context"
	"errors"
	"time"

	"pgtandem/cmd/internal/console"
	"pgtandem/frontpool"
	"pgtandem/pipeline"
)

// Shutdowns delivers the console's SHUTDOWN, for the appliance's owner to pass to Stop.
func (a *Appliance) Shutdowns() <-chan console.Shutdown { return a.shutdowns }

func (a *Appliance) askToStop(how console.Shutdown) {
	select {
	case a.shutdowns <- how:
	default: // one is pending
	}
}

// Stop shuts the appliance down in the way that how names.
func (a *Appliance) Stop(ctx context.Context, how console.Shutdown) {
	switch how {
	case console.AtOnce:
		a.Close()
	case console.DrainNow:
		a.drainNow(ctx)
	case console.DrainLater:
		a.Drain(ctx)
	}
}

// Drain gives the clients to another process on the same ports, if there is one. Otherwise it fails
// readiness, and goes on accepting for front.drain_delay. The clients that are left get front.drain_linger
// to leave, and their transactions front.drain_timeout to finish. Then it closes the appliance. When ctx
// ends it waits no longer.
//
// A successor gets all new connections, those for /readyz too, so a load balancer hears nothing of the
// drain and keeps the machine.
func (a *Appliance) Drain(ctx context.Context) { a.drain(ctx, ctx, a.config.Load().Front.DrainDelay) }

// drainNow is Drain without the delay. It gives up the admin port at once, so
// that after backing out of a takeover the older process answers /readyz.
func (a *Appliance) drainNow(ctx context.Context) {
	a.unready.Store(true)
	a.stopWeb()
	a.drain(ctx, ctx, 0)
}

// Retire drains the appliance after HandOver. The end of the context ends only the lingering:
// transactions still get front.drain_timeout to finish.
func (a *Appliance) Retire(lingering context.Context) {
	a.drain(context.WithoutCancel(lingering), lingering, 0)
}

// FindSuccessor looks for another process on the same ports that can take the clients.
func (a *Appliance) FindSuccessor(ctx context.Context) (frontpool.Successor, error) {
	return a.front.FindSuccessor(ctx)
}

// ReclaimSockets takes back the paths of Unix sockets from a successor that has died.
func (a *Appliance) ReclaimSockets() { a.front.ReclaimSockets() }

// HandOver gives a successor the clients that can move now. After an error the appliance goes on as
// before, and takes them back if they are offered.
func (a *Appliance) HandOver(ctx context.Context, to frontpool.Successor) (moved int, longestPause time.Duration, err error) {
	before, _ := a.front.Moved()
	if err = a.front.HandOver(ctx, to); err == nil {
		_, err = a.front.FindSuccessor(ctx)
	}
	if err != nil {
		a.front.CallOff()
	}
	moved, longestPause = a.front.Moved()
	return moved - before, longestPause, err
}

func (a *Appliance) drain(ctx, lingering context.Context, delay time.Duration) {
	defer a.Close()
	limits := a.config.Load().Front
	successor, err := a.front.FindSuccessor(ctx)
	hasSuccessor := err == nil
	if hasSuccessor {
		delay = 0 // the delay is for a load balancer to notice the drain, and here it should not
	} else {
		a.unready.Store(true)
	}
	a.log.Info("draining", "delay", delay, "linger", limits.DrainLinger, "timeout", limits.DrainTimeout, "hand_over", hasSuccessor)
	if hasSuccessor {
		_ = a.front.HandOver(ctx, successor) // the drain tries again, and logs what fails
	} else if !errors.Is(err, frontpool.ErrAlone) {
		a.log.Warn("clients cannot be handed over, so they will have to connect again", "error", err)
	}
	d := a.front.BeginDrain(func() {
		a.replaced.Store(true)
		a.stopWeb()
	})
	// The port stays open during lingering, so a load balancer's health checks have to be made to fail.
	d.Delay(ctx, delay, !hasSuccessor && limits.DrainLinger > 0)

	if limits.DrainLinger > 0 {
		lingering, stop := context.WithTimeout(lingering, limits.DrainLinger)
		defer stop()
		a.lingering.Store(true)
		a.back.Linger()
		d.Linger(lingering)
	}
	ctx, stop := pipeline.WithTimeout(ctx, limits.DrainTimeout)
	defer stop()
	d.Finish(ctx)
	if ctx.Err() != nil {
		a.log.Warn("the drain ran out of time; disconnecting the remaining clients")
	}
	if moved, longest := a.front.Moved(); moved > 0 {
		a.log.Info("handed clients over", "clients", moved, "longest_pause", longest)
	}
}
