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

// Drain gives the clients to another process on the same ports, if there is one. Otherwise it fails
// readiness, and goes on accepting for front.drain_delay. The clients that are left get front.drain_linger
// to leave, and their transactions front.drain_timeout to finish. Then it closes the appliance. When ctx
// ends it waits no longer.
//
// A successor gets all new connections, those for /readyz too, so a load balancer hears nothing of the
// drain and keeps the machine.
func (a *Appliance) Drain(ctx context.Context) { a.drain(ctx, ctx, a.config.Load().Front.DrainDelay) }

// DrainNow is Drain without the delay. It gives up the admin port at once, so
// that after backing out of a takeover the older process answers /readyz.
func (a *Appliance) DrainNow(ctx context.Context) {
	a.unready.Store(true)
	a.stopWeb()
	a.drain(ctx, ctx, 0)
}

// Retire is Drain after HandOver. When lingering ends, the rest of the drain still follows.
func (a *Appliance) Retire(lingering context.Context) {
	a.drain(context.WithoutCancel(lingering), lingering, 0)
}

// FindSuccessor is that of frontpool.Front.
func (a *Appliance) FindSuccessor(ctx context.Context) (frontpool.Successor, error) {
	return a.front.FindSuccessor(ctx)
}

// ReclaimSockets is that of frontpool.Front.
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
	if err == nil {
		delay = 0 // which is for the load balancer to notice
	} else {
		a.unready.Store(true)
	}
	a.log.Info("draining", "delay", delay, "linger", limits.DrainLinger, "timeout", limits.DrainTimeout, "hand_over", err == nil)
	if err == nil {
		_ = a.front.HandOver(ctx, successor) // the drain tries again, and logs what fails
	} else if !errors.Is(err, frontpool.ErrAlone) {
		a.log.Warn("clients cannot be handed over, so they will have to connect again", "error", err)
	}
	d := a.front.BeginDrain(func() {
		a.replaced.Store(true)
		a.stopWeb()
	})
	d.Delay(ctx, delay, err != nil && limits.DrainLinger > 0) // whose open port would not tell

	if limits.DrainLinger > 0 {
		lingering, stop := context.WithTimeout(lingering, limits.DrainLinger)
		defer stop()
		a.lingering.Store(true)
		a.back.Linger()
		d.Linger(lingering)
	}
	ctx, stop := pipeline.WithTimeout(ctx, limits.DrainTimeout)
	defer stop()
	if d.Finish(ctx); ctx.Err() != nil {
		a.log.Warn("the drain ran out of time; disconnecting the remaining clients")
	}
	if moved, longest := a.front.Moved(); moved > 0 {
		a.log.Info("handed clients over", "clients", moved, "longest_pause", longest)
	}
}
