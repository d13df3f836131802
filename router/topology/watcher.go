package topology

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
)

// A watcher is the goroutine that talks to one node, so that a silent node
// holds up news of no other.
type watcher struct {
	cluster *Cluster
	index   int
	node    *conf.Node
	kick    chan struct{}
	fresh   atomic.Uint64 // the node serves the needs below this
	monitor *monitor      // nil while not connected; only run uses it
	standIn standIn       // of that connection
	changes changeWatch   // only run uses it

	roundTrip atomic.Int64

	server   netip.Addr                   // where the node is taken to be; only run uses it
	resolved atomic.Pointer[[]netip.Addr] // a look-up of its name that run has not seen

	// Guarded by cluster.mu.
	sleepsUntil time.Time // zero while awake
	rechecks    []func(NodeState)
}

func (w *watcher) removed() bool { return w.cluster.config.Load().Nodes[w.index] == nil }

func (w *watcher) run(ctx context.Context) {
	defer w.disconnect(ctx)
	c := w.cluster
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		c.mu.Lock()
		if w.removed() {
			w.sleepsUntil = time.Time{}
			c.mu.Unlock()
			w.dropGauges()
			return
		}
		now := time.Now()
		t, due := c.state.next(w.index, now)
		if due.After(now) {
			w.sleepsUntil = due
			c.mu.Unlock()
			timer.Reset(due.Sub(now))
			select {
			case <-timer.C:
			case <-w.kick:
			case <-ctx.Done():
			}
			continue
		}
		w.sleepsUntil = time.Time{}
		c.state.nodes[w.index].pace.begin(t, now)
		rechecks := 0
		if t == taskProbe {
			rechecks = len(w.rechecks)
		}
		c.mu.Unlock()
		w.perform(ctx, t, rechecks)
	}
}

// perform does one task, whose outcome answers the oldest rechecks.
func (w *watcher) perform(ctx context.Context, t task, rechecks int) {
	c := w.cluster
	if rechecks > 0 {
		w.disconnect(ctx) // a server that is shutting down may still answer on an old connection
	}
	r, err := w.ask(ctx, t)
	if ctx.Err() != nil {
		return
	}

	if err == nil {
		w.roundTrip.Store(int64(w.monitor.roundTrip))
	} else if !faultOf(err).answers() {
		w.server = netip.Addr{} // no connection to it is left
	}

	c.mu.Lock()
	if w.removed() {
		c.mu.Unlock()
		return
	}
	now := time.Now()
	if err == nil {
		r.standIn = w.standIn.inUse()
		c.state.observe(w.index, r)
	} else {
		c.state.fail(w.index, faultOf(err), strings.Join(strings.Fields(err.Error()), " "), now)
	}
	c.state.nodes[w.index].pace.busy = false
	nudge := err == nil && c.state.needsNudge(w.index, now)
	if nudge {
		c.state.trail.nudgedAt = now
	}
	c.publishLocked(now)
	w.answerLocked(w.rechecks[:rechecks])
	w.rechecks = w.rechecks[rechecks:]
	c.mu.Unlock()

	if t == taskProbe {
		w.setGauges()
	}
	if nudge {
		ctx, cancel := w.withTimeout(ctx)
		defer cancel()
		if err := w.monitor.nudge(ctx); err != nil {
			c.log.Debug("cannot make the primary flush its WAL", "node", w.node.Name, "error", err)
		}
	}
}

// answerLocked queues calls of dones with the node's present state.
func (w *watcher) answerLocked(dones []func(NodeState)) {
	c := w.cluster
	verdict := c.state.nodes[w.index].verdict
	for _, done := range dones {
		c.calls = append(c.calls, func() { done(verdict) })
		signal(c.mail)
	}
}

// ask gets a reading within the monitor's timeout. A broken connection says
// nothing about the node, so a new one is tried first.
func (w *watcher) ask(ctx context.Context, t task) (reading, error) {
	ctx, cancel := w.withTimeout(ctx)
	defer cancel()
	if w.moved() {
		w.disconnect(ctx)
		return reading{}, errMoved
	}
	if w.standIn.expired(w.cluster.config.Load(), time.Now()) {
		w.disconnect(ctx)
	}
	var r reading
	var err error
	if w.monitor != nil {
		if r, err = w.monitor.read(ctx, t); err == nil {
			return r, nil
		}
		w.disconnect(ctx)
	}
	if err = ctx.Err(); err == nil {
		if r, err = w.connect(ctx); err == nil {
			return r, nil
		}
		w.disconnect(ctx)
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("no answer within %s", w.cluster.config.Load().Monitor.Timeout)
	}
	return r, err
}

// connect opens the monitor's connection and returns its first reading.
func (w *watcher) connect(ctx context.Context) (reading, error) {
	c := w.cluster
	conn, err := w.logIn(ctx)
	if err != nil {
		return reading{}, err
	}
	w.monitor = &monitor{conn: conn, clock: &c.clock, watch: &w.changes}
	if w.monitor.version, err = readVersion(ctx, conn); err != nil {
		return reading{}, err
	}
	if c.opts.OnVersion != nil {
		c.opts.OnVersion(w.monitor.version)
	}
	privileged, err := w.monitor.setUp(ctx)
	if err != nil {
		return reading{}, fmt.Errorf("set up the monitor: %w", err)
	}
	if !privileged && !w.standIn.inUse() {
		c.warnPrivileges.Do(func() {
			c.log.Warn("the monitor lacks the role pg_monitor; without it replicas are slow to serve reads after a failover",
				"user", c.config.Load().Monitor.User)
		})
	}
	r, err := w.monitor.read(ctx, taskProbe)
	r.first = true
	return r, err
}

func (w *watcher) disconnect(ctx context.Context) {
	if w.monitor == nil {
		return
	}
	// The goodbye keeps the server's log quiet; the socket is closed either way.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 100*time.Millisecond)
	defer cancel()
	_ = w.monitor.conn.Close(ctx)
	_ = w.monitor.conn.Conn().Close()
	w.monitor = nil
}

func (w *watcher) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return pipeline.WithTimeout(ctx, w.cluster.config.Load().Monitor.Timeout)
}

func faultOf(err error) fault {
	var code string
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		code = refusal.Code
	} else if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		code = failure.Code
	}
	const startingOrStopping, connectionFailure = "57P", "08"
	switch {
	case strings.HasPrefix(code, connectionFailure): // as from a proxy that cannot reach the server
		return faultSilent
	case code == wire.TooManyConnections, errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return faultCrowded
	case strings.HasPrefix(code, startingOrStopping), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
		return faultStopped
	case code != "", errors.Is(err, link.ErrCredential):
		return faultRejected
	}
	return faultSilent
}
