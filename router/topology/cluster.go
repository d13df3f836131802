// Package topology watches a cluster's nodes. It knows which is the primary,
// which replicas may serve reads, and whether a replica has replayed what a
// read is entitled to see.
//
// Freshness rests on a logical clock, which ticks for every acknowledged
// write. A sample notes the clock and then asks the primary for its WAL
// position; a replica that has replayed to there is fresh up to that tick.
// Samples are taken by the regular probes, and on demand while reads wait.
//
// The type state makes the decisions and does no I/O. Cluster puts a lock
// around it, feeds it from one goroutine per node, and publishes the outcome.
package topology

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
)

// Options configure a Cluster. Config and Connect are required.
type Options struct {
	Config *conf.Cluster
	// Connect logs in to a node as the monitor. Its errors are shown to
	// people, and should wrap the network's or the server's error.
	Connect func(ctx context.Context, node *conf.Node, applicationName string) (*pgconn.PgConn, error)
	// ServesNobody keeps appliances from taking this monitor for another appliance's.
	ServesNobody bool
	// ConnectAsClient, unless nil, is like Connect with the login of some client.
	// It is for a node that turns the monitor away.
	ConnectAsClient func(ctx context.Context, node *conf.Node, applicationName string) (*pgconn.PgConn, error)
	// OnChange is called, in order and with no lock held, when anything in
	// the View other than a Problem changes. Wake-ups queue behind it.
	OnChange func(old, new *View)
	// OnVersion, unless nil, is told the version of each supported server that the monitor logs in to.
	OnVersion func(Version)
	// Resolve looks up a host name. The default is the system's resolver.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Logger  *slog.Logger
	Metrics *metrics.Set
	// Changes, unless nil, is where changes to roles and settings are counted.
	Changes *Changes
}

// Cluster watches one primary and its replicas. It is safe for concurrent use.
type Cluster struct {
	opts            Options
	log             *slog.Logger
	applicationName string
	warnPrivileges  sync.Once

	clock   clock
	view    atomic.Pointer[View]
	config  atomic.Pointer[conf.Cluster]
	watched atomic.Pointer[[]*watcher] // only ever grows
	mail    chan struct{}              // tells Run that calls or ready are not empty

	mu      sync.Mutex
	state   *state
	calls   []func() // callbacks that are due, in order
	ready   []wait   // waits that are over
	stopped bool
}

// New returns a Cluster in which every node is down until Run has probed it.
func New(opts Options) *Cluster {
	if opts.Resolve == nil {
		opts.Resolve = net.DefaultResolver.LookupNetIP
	}
	if opts.Changes == nil {
		opts.Changes = new(Changes)
	}
	c := &Cluster{opts: opts, applicationName: monitorPrefix + rand.Text()[:12], mail: make(chan struct{}, 1)}
	if opts.ServesNobody {
		c.applicationName = "pgtandem explain"
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	c.log = opts.Logger.With("cluster", opts.Config.Name)
	c.state = newState(opts.Config, &c.clock)
	c.watched.Store(new([]*watcher))
	c.adopt(opts.Config)
	c.view.Store(c.viewLocked())
	return c
}

func (c *Cluster) watchers() []*watcher { return *c.watched.Load() }

// adopt adds a watcher for each new node, which Run starts.
func (c *Cluster) adopt(config *conf.Cluster) {
	watchers := slices.Clone(c.watchers())
	for _, node := range config.Nodes[len(watchers):] {
		watchers = append(watchers, &watcher{cluster: c, index: len(watchers), node: node, kick: make(chan struct{}, 1), changes: changeWatch{changes: c.opts.Changes}})
	}
	c.config.Store(config)
	c.watched.Store(&watchers)
	signal(c.mail)
}

// Reconfigure switches to config, in which each node keeps its index and its
// address. New nodes come last, and a removed one is nil from then on.
func (c *Cluster) Reconfigure(config *conf.Cluster) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.state.reconfigure(config, now)
	c.adopt(config)
	c.publishLocked(now)
	for _, w := range c.watchers() {
		if w.removed() {
			w.answerLocked(w.rechecks)
			w.rechecks = nil
			signal(w.kick)
		}
	}
}

// Run watches the nodes and makes all callbacks until ctx ends. It returns
// when everything has stopped, after which no replica is fresh. Call it once.
func (c *Cluster) Run(ctx context.Context) {
	var group sync.WaitGroup
	var spare []wait
	for started := 0; ctx.Err() == nil; {
		for _, w := range c.watchers()[started:] {
			group.Go(func() { w.run(ctx) })
			group.Go(func() { w.followName(ctx) })
			started++
		}
		select {
		case <-c.mail:
			spare = c.deliver(spare)
		case <-ctx.Done():
		}
	}
	group.Wait()

	c.mu.Lock()
	c.stopped = true
	for _, w := range c.watchers() {
		w.fresh.Store(0)
		w.answerLocked(w.rechecks)
	}
	c.mu.Unlock()
	c.deliver(nil)
	for _, w := range c.watchers() {
		w.dropGauges()
	}
}

// deliver makes the callbacks that are due. It trades an empty slice for another.
func (c *Cluster) deliver(spare []wait) []wait {
	c.mu.Lock()
	calls, ready := c.calls, c.ready
	c.calls, c.ready = nil, spare
	c.mu.Unlock()
	for _, call := range calls {
		call()
	}
	for _, w := range ready {
		w.waiter.Wake(w.token)
	}
	clear(ready)
	return ready[:0]
}

// View returns the current picture of the cluster.
func (c *Cluster) View() *View { return c.view.Load() }

// Wrote counts a write and returns the mark that covers it. Call it after the
// server has reported the commit and before the client hears of it. With async
// the commit may have been asynchronous.
func (c *Cluster) Wrote(async bool) Mark { return c.clock.wrote(async) }

// LastWrite returns the mark that covers every write counted so far, and all
// that the primary held when it was found. It is never zero.
func (c *Cluster) LastWrite() Mark { return Mark(c.clock.lastWrite.Load()) }

// Now returns a mark that covers every commit so far, by anyone.
func (c *Cluster) Now() Mark { return c.clock.now() }

// Fresh reports whether node is a readable replica that has replayed all that
// need covers. Zero needs nothing. The answer holds for connections that had
// passed Vet before the call, so ask again after waiting for a new one.
func (c *Cluster) Fresh(node int, need Mark) bool {
	return uint64(need) < c.watchers()[node].fresh.Load()
}

// Await asks for evidence that node, or with -1 any replica of positive
// weight, is fresh for need. It returns how long that is worth waiting for.
// Unless that is zero, Run calls w.Wake(token) once when the evidence is in,
// which may be after the patience has run out, or never.
func (c *Cluster) Await(need Mark, node int, w Waiter, token uint64) (patience time.Duration) {
	entry := wait{need: need, node: node, since: time.Now(), waiter: w, token: token}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return 0
	}
	patience, ready := c.state.await(entry)
	if ready {
		c.ready = append(c.ready, entry)
		signal(c.mail)
	} else {
		c.wakeWatchersLocked(entry.since)
	}
	return patience
}

// Recheck has node probed soon, and never blocks. Unless done is nil it is
// called once, on another goroutine and after any OnChange, with the outcome
// of a probe begun after this call; on shutdown, with the last known state.
func (c *Cluster) Recheck(node int, done func(NodeState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped || c.watchers()[node].removed() {
		if done != nil {
			go done(c.View().Nodes[node])
		}
		return
	}
	if w := c.watchers()[node]; done != nil {
		w.rechecks = append(w.rechecks, done)
	}
	c.state.nodes[node].pace.urgent = true
	c.wakeWatchersLocked(time.Now())
}

// Lag returns how far node is behind the primary, if that is known.
func (c *Cluster) Lag(node int) (time.Duration, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.lag(node, time.Now())
}

// RoundTrip returns the time of node's quickest answer on the monitor's present connection,
// or 0 if there has been none.
func (c *Cluster) RoundTrip(node int) time.Duration {
	if watchers := c.watchers(); node < len(watchers) {
		return time.Duration(watchers[node].roundTrip.Load())
	}
	return 0
}

// publishLocked makes the state's decisions take effect.
func (c *Cluster) publishLocked(now time.Time) {
	if c.stopped {
		return
	}
	s, old := c.state, c.View()
	changed := old.Primary != s.primary || old.Settled != s.settled || old.Peers != s.peers
	// Freshness goes first: whoever sees a new primary must not find a replica
	// still fresh for everything.
	for i, w := range c.watchers() {
		w.fresh.Store(uint64(s.nodes[i].fresh))
		changed = changed || i >= len(old.Nodes) || old.Nodes[i] != s.nodes[i].verdict
	}
	if changed {
		view := c.viewLocked()
		c.view.Store(view)
		c.calls = append(c.calls, func() { c.announce(old, view) })
	}
	c.ready = s.release(c.ready, now)
	if len(c.calls) > 0 || len(c.ready) > 0 {
		signal(c.mail)
	}
	c.wakeWatchersLocked(now)
}

func (c *Cluster) viewLocked() *View {
	s := c.state
	view := &View{Primary: s.primary, Settled: s.settled, Peers: s.peers, Nodes: make([]NodeState, len(s.nodes))}
	for i := range s.nodes {
		view.Nodes[i] = s.nodes[i].verdict
	}
	return view
}

// wakeWatchersLocked wakes the watchers that would sleep past their next task.
func (c *Cluster) wakeWatchersLocked(now time.Time) {
	for i, w := range c.watchers() {
		if w.sleepsUntil.IsZero() {
			continue
		}
		if _, due := c.state.next(i, now); due.Before(w.sleepsUntil) {
			w.sleepsUntil = time.Time{}
			signal(w.kick)
		}
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
