// Package router is the back stage: it routes each turn, lends it a server
// connection, relays it, and makes session state follow its client.
//
// A client is a state machine behind one mutex, driven by whichever goroutine
// has news for it: its reader, a worker, a server's reader or a timer. Nothing
// blocks under that mutex, since writes to a pipeline.Conn never do. A client's
// mutex is taken before any other, and never together with another client's.
package router

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

const sweepInterval = 100 * time.Millisecond

// Options are what a Router is made from.
type Options struct {
	Config  *conf.Config
	Intake  pipeline.Intake
	Logger  *slog.Logger
	Metrics *metrics.Set
	// OnEvent, unless nil, is told of changes of role. It must not block.
	OnEvent func(Event)
}

// A Router is the back stage. It implements pipeline.Gate.
type Router struct {
	current    atomic.Pointer[conf.Config]
	metrics    *metrics.Set
	onEvent    func(Event)
	intake     pipeline.Intake
	log        *slog.Logger
	classifier *classify.Classifier
	stats      *stats

	tasks *pipeline.Tasks // stopped when Run ends

	mu        sync.Mutex
	clusters  []*cluster        // also removed ones, until nobody uses them
	paused    map[string]bool   // by database; "" means all
	disabled  map[string]bool   // by database
	tallies   map[string]*tally // by database
	groups    map[groupKey]*group
	databases map[databaseKey]*database
	clients   map[*client]struct{}
	tunnels   map[*tunnel]struct{}
}

// New returns a router that has begun to watch the nodes. Run must follow.
func New(o Options) *Router {
	r := &Router{
		metrics: o.Metrics, onEvent: o.OnEvent, intake: o.Intake, log: o.Logger,
		classifier: classify.New(o.Config.Router.ShapeCacheSize, o.Config.Router.Workers),
		paused:     map[string]bool{},
		disabled:   map[string]bool{},
		tallies:    map[string]*tally{},
		groups:     map[groupKey]*group{},
		databases:  map[databaseKey]*database{},
		clients:    map[*client]struct{}{},
		tunnels:    map[*tunnel]struct{}{},
	}
	r.tasks = pipeline.NewTasks()
	r.current.Store(o.Config)
	for _, name := range slices.Sorted(maps.Keys(o.Config.Clusters)) {
		cl := r.newCluster(o.Config.Clusters[name])
		r.clusters = append(r.clusters, cl)
		cl.start()
	}
	r.stats = r.newStats(o.Metrics)
	return r
}

// Run serves until ctx ends, and returns when everything has stopped.
func (r *Router) Run(ctx context.Context) {
	var workers sync.WaitGroup
	count := r.config().Router.Workers
	receivers := make(chan struct{}, runtime.NumCPU())
	for range count {
		workers.Go(func() { r.work(receivers) })
	}
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	watch := time.NewTicker(watchInterval)
	defer watch.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C:
			r.sweep()
		case <-watch.C:
			r.watchOwners()
			r.watchTunnels()
		case <-ctx.Done():
		}
	}
	for _, c := range r.allClients() {
		c.Terminate(errShutdown)
	}
	r.tasks.Stop()
	for range count {
		r.intake <- pipeline.Turn{}
	}
	workers.Wait()
}

// heavyRequest is the size from which routing may take long enough to notice.
const heavyRequest = 4 << 10

// work routes turns until it gets an empty one; a plain receive is cheaper than a
// select. Workers never wait, so one for each core keeps up, and few stay in the
// processor's cache. The others step in for those busy with a heavy request.
func (r *Router) work(receivers chan struct{}) {
	receivers <- struct{}{}
	defer func() { <-receivers }()
	for turn := range r.intake {
		switch {
		case turn.Session == nil:
			return
		case turn.Size < heavyRequest:
			turn.Session.Handler.Route()
		default:
			<-receivers
			turn.Session.Handler.Route()
			receivers <- struct{}{}
		}
	}
}

// Ready says why the router cannot serve, or returns nil. A cluster without a
// primary counts as ready while it has a replica, and for the queue timeout even
// without: every appliance would lose the primary together, and each can still
// hold its clients' requests.
func (r *Router) Ready() error {
	var errs []error
	for _, cl := range r.allClusters() {
		if r.config().Clusters[cl.name] != nil && cl.anyNode() == nil && !cl.seenLately() {
			errs = append(errs, fmt.Errorf("cluster %q has no usable node: %s", cl.name, cl.problems()))
		}
	}
	return errors.Join(errs...)
}

func (r *Router) sweep() {
	now := pipeline.Now()
	for _, cl := range r.allClusters() {
		if cl.anyNode() != nil {
			cl.seenAt.Store(int64(now))
		}
		for _, n := range cl.nodes() {
			n.slots.Sweep(now)
		}
	}
}

// watchOwners looks at the clients that have a server, which spares each turn
// a timer.
func (r *Router) watchOwners() {
	for _, cl := range r.allClusters() {
		for _, n := range cl.nodes() {
			for _, s := range n.allServers() {
				if c := s.lockOwner(); c != nil {
					c.watch()
					c.unlock()
				}
			}
		}
	}
	r.dropUnusedGroups(pipeline.Now())
}

func (r *Router) config() *conf.Config { return r.current.Load() }

func (r *Router) allClusters() []*cluster {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.clusters)
}

func (r *Router) clusterLocked(name string) *cluster {
	for _, cl := range r.clusters {
		if cl.name == name && !cl.removed {
			return cl
		}
	}
	return nil
}

func (r *Router) allClients() []*client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.clients))
}

func (r *Router) allGroups() []*group {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.groups))
}
