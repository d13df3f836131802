package frontpool

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"pgtandem/pipeline"
)

const (
	// newcomerGrace is how long a drain spares a client after its login. It has
	// connected in order to do something, and few drivers would try again.
	newcomerGrace = time.Second
	// silenceGrace is how long a drain waits for a connection's first byte.
	silenceGrace  = 2 * time.Second
	drainInterval = 20 * time.Millisecond
	// searchInterval is how often a drain makes sure of its successor, or looks for one.
	searchInterval = 250 * time.Millisecond
)

// A Drain takes a Front's clients away. Those that can move go to a successor, if there is one.
// Serve must be running, and ends the rest when its own context does.
type Drain struct {
	front *Front
	// onSuccessor is called before the listeners are left to one, or else may be nil.
	onSuccessor func()

	awaited  bool // there has been a successor, which may come back
	searched time.Duration
	failedAt time.Duration
	closed   bool // the listeners are
}

// BeginDrain returns a drain that has done nothing yet.
func (f *Front) BeginDrain(onSuccessor func()) *Drain {
	f.leaving.Store(true)
	return &Drain{front: f, onSuccessor: onSuccessor, awaited: f.handOver.address() != ""}
}

// Delay goes on serving for a time. With failChecks, the health checks that log in fail from now on.
func (d *Drain) Delay(ctx context.Context, delay time.Duration, failChecks bool) {
	d.front.failsChecks.Store(failChecks)
	pipeline.Sleep(ctx, delay)
}

// Linger goes on serving the clients that cannot move, until they have left or ctx ends. Without a
// successor it refuses logins other than to the console, but keeps the listeners open for those clients' cancels.
func (d *Drain) Linger(ctx context.Context) { d.run(ctx, true) }

// Finish closes the listeners without losing a connection, lets logins finish, and dismisses the
// clients that cannot move, between turns. It returns when all are gone or ctx ends.
func (d *Drain) Finish(ctx context.Context) { d.run(ctx, false) }

func (d *Drain) run(ctx context.Context, lingers bool) {
	f, began := d.front, pipeline.Now()
	for ok := true; ok; ok = pipeline.Sleep(ctx, drainInterval) {
		d.search(ctx)
		f.refusing.Store(lingers && d.successor() == "" && !d.awaited)
		if d.successor() != "" || !lingers && !d.awaited {
			d.closeListeners(ctx)
		}
		d.move(ctx, lingers)
		latest := pipeline.Now() - newcomerGrace
		for _, c := range f.roster.markDismissed(func(c *client) bool { return c.since <= latest && d.dismisses(c, lingers) }) {
			f.dismiss(c)
		}
		if pipeline.Now()-began > silenceGrace && d.closed {
			f.roster.interruptSilent()
		}
		clients, logins := f.roster.count()
		if lingers {
			clients -= len(f.roster.pick((*client).isOperator))
		}
		if clients <= 0 && (logins == 0 || !d.closed) {
			if lingers || d.closed {
				return
			}
			d.awaited = false // nobody is left to wait for it
		}
	}
}

func (c *client) isOperator() bool { return c.front.policy.Load().config.IsConsole(c.Database) }

// dismisses reports whether a client, which is in a locked roster, is to end.
func (d *Drain) dismisses(c *client, lingers bool) bool {
	if lingers {
		return c.halting == unwelcome || d.closed && c.isOperator() // who can use the successor's console
	}
	return !d.awaited || !c.canMove()
}

// successor returns its address, while it answers.
func (d *Drain) successor() string { return d.front.handOver.address() }

// search follows the successor. One that has died or hangs may be started again, so its clients wait for that.
func (d *Drain) search(ctx context.Context) {
	if d.searched != 0 && pipeline.Now()-d.searched < searchInterval {
		return
	}
	found, err := d.front.FindSuccessor(ctx)
	if err != nil && d.successor() != "" && ctx.Err() == nil {
		d.front.log.Warn("the process that was taking over has gone", "error", err)
		if !d.closed {
			d.front.ReclaimSockets()
		}
	}
	d.searched = pipeline.Now()
	d.awaited = err == nil || d.awaited && !errors.Is(err, ErrIncompatible) && !errors.Is(err, errAllStopping)
	d.front.handOver.setAddress(found.address)
}

func (d *Drain) move(ctx context.Context, lingers bool) {
	if d.successor() == "" || d.front.handOver.recentFailure() != nil || d.failedAt != 0 && pipeline.Now()-d.failedAt < retryPause {
		return
	}
	how := haltingOrEnd
	if lingers {
		how = haltingOrStay
	}
	if err := d.front.askToMove(ctx, d.successor(), how); err != nil && ctx.Err() == nil {
		d.front.log.Warn("cannot hand all clients over; they stay here for now", "error", err)
		d.failedAt = pipeline.Now()
	}
}

// closeListeners returns when they have brought their last connection. Cancels still arrive if
// another process has taken over.
func (d *Drain) closeListeners(ctx context.Context) {
	f := d.front
	if d.closed {
		return
	}
	d.closed = true
	var closing sync.WaitGroup
	if d.successor() != "" && d.onSuccessor != nil {
		closing.Go(d.onSuccessor)
	}
	for _, l := range f.listeners {
		closing.Go(func() {
			if err := l.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
				f.log.Warn("a listener did not close cleanly, so a new connection may have been reset", "listener", l.Addr().String(), "error", err)
			}
		})
	}
	closing.Wait()
	select {
	case <-f.accepted:
	case <-ctx.Done():
	}
}
