// Package router is the back stage as the rest of the program sees it. It admits
// clients, runs the workers, follows reloads, and takes operators' commands.
// What a client's statements go through is in package relay.
package router

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/memory"
	"pgtandem/pipeline/wire"
	"pgtandem/router/autoprepare"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/cluster"
	"pgtandem/router/relay"
	"pgtandem/router/tunnel"
)

const (
	sweepInterval = 100 * time.Millisecond
	// catalogBytes is the most that all catalogs hold together.
	catalogBytes = 32 << 20
)

var errShutdown = wire.Errorf("57P01", "terminating connection due to administrator command")

// Options are what a Router is made from.
type Options struct {
	Config  *conf.Config
	Intake  pipeline.Intake
	Logger  *slog.Logger
	Metrics *metrics.Set
	// OnEvent, unless nil, is told of changes of role. It must not block.
	OnEvent func(cluster.Event)
	Fleet   *fleet.Fleet // may be nil
	// PoolNodes, unless nil, turns a cluster's nodes into the RowDescription and the DataRows of SHOW POOL_NODES.
	PoolNodes func([]NodeReport) []byte

	servesNobody bool // it is made only to explain a statement
}

// A Router is the back stage. It implements pipeline.Gate.
type Router struct {
	current       atomic.Pointer[conf.Config]
	env           *relay.Env
	classifier    *classify.Classifier
	metrics       *metrics.Set
	onEvent       func(cluster.Event)
	servesNobody  bool
	catalogMemory catalog.Memory

	mu        sync.Mutex        // no client is locked while this is held
	clusters  []*runningCluster // also removed ones, until nobody uses them
	databases map[databaseKey]*database
	groups    map[groupKey]*relay.Group       // those that take new clients
	tunnels   map[*tunnel.Tunnel]*conf.Config // with the latest configuration that is known to allow each
	tallies   map[string]*relay.Tally         // by database
	paused    map[string]bool                 // by database; "" means all
	disabled  map[string]bool                 // by database
	vouched   string                          // see Vouch
}

// New returns a router that has begun to watch the nodes. Run must follow.
func New(o Options) *Router {
	r := &Router{
		classifier:   classify.New(o.Config.Router.ShapeCacheSize),
		metrics:      o.Metrics,
		onEvent:      o.OnEvent,
		servesNobody: o.servesNobody,
		databases:    map[databaseKey]*database{},
		groups:       map[groupKey]*relay.Group{},
		tunnels:      map[*tunnel.Tunnel]*conf.Config{},
		tallies:      map[string]*relay.Tally{},
		paused:       map[string]bool{},
		disabled:     map[string]bool{},
	}
	r.env = &relay.Env{Config: r.config, Classifier: r.classifier, Intake: o.Intake, Tasks: pipeline.NewTasks(), Log: o.Logger, Stats: relay.NewStats(o.Metrics)}
	r.env.Memory = memory.Divide(memory.Limit(o.Config.Router.MemoryLimit), o.Config.Router.ShapeCacheSize+catalogBytes+autoprepare.MaxMemory)
	r.env.Statements = relay.NewStatementAccount(r.env.Memory.Statements)
	if o.PoolNodes != nil {
		r.env.PoolNodes = func(cluster string) []byte {
			return o.PoolNodes(slices.DeleteFunc(r.Nodes(), func(n NodeReport) bool { return n.Cluster != cluster }))
		}
	}
	r.joinFleet(o.Fleet)
	r.publishGauges()
	r.Reload(o.Config)
	return r
}

func (r *Router) config() *conf.Config { return r.current.Load() }

// Run serves until ctx ends, and returns when everything has stopped.
func (r *Router) Run(ctx context.Context) {
	var workers sync.WaitGroup
	count := r.config().Router.Workers
	for range count {
		workers.Go(r.work)
	}
	r.keepHouse(ctx)
	for _, c := range r.allClients() {
		c.Terminate(errShutdown)
	}
	r.env.Tasks.Stop()
	for range count {
		r.env.Intake <- nil
	}
	workers.Wait()
}

// work is a worker. It ends when it gets nil, since a plain receive is cheaper
// than a select. Workers wait for nothing else, so a full pool or a slow catalog
// ties none of them up.
func (r *Router) work() {
	for s := range r.env.Intake {
		if s == nil {
			return
		}
		s.Handler.Route()
	}
}

// keepHouse does the periodic work until ctx ends.
func (r *Router) keepHouse(ctx context.Context) {
	sweep, watch := time.NewTicker(sweepInterval), time.NewTicker(relay.WatchInterval)
	defer sweep.Stop()
	defer watch.Stop()
	for {
		select {
		case <-sweep.C:
			for _, cl := range r.allClusters() {
				if cl.AnyNode() != nil {
					cl.usableAt.Store(int64(pipeline.Now()))
				}
				cl.SweepPools()
				cl.WatchLogins()
			}
		case <-watch.C:
			for _, cl := range r.allClusters() {
				cl.WatchClients()
			}
			r.dropUnused()
			r.env.Forms.Sweep(pipeline.Now())
			r.watchTunnels()
		case <-ctx.Done():
			return
		}
	}
}

// Ready says why the router can serve no cluster, or returns nil. One that it
// cannot serve is no reason to send the clients of the others away.
func (r *Router) Ready() error {
	var errs []error
	for _, cl := range r.configuredClusters() {
		err := cl.ready(r.config().Front.QueueTimeout)
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
