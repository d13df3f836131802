package relay

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/memory"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/cluster"
	"pgtandem/router/login"
	"pgtandem/router/notify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// A rig is a group of clients before scripted servers. Nothing happens in it
// until the test causes an event, and each event has run its course when the call
// returns. Time stands still except in pass.
type rig struct {
	t       testing.TB
	settle  func() // waits until every goroutine is blocked
	env     *Env
	log     *testkit.Log
	monitor *scriptedMonitor
	catalog *scriptedCatalog
	parser  *gatedClassifier
	group   *Group
	workers sync.WaitGroup
	clients []*scriptedClient

	mu      sync.Mutex
	servers []*scriptedServer // in the order of their opening
}

// A setup is what differs between rigs.
type setup struct {
	replica bool   // node b is one; otherwise it is down
	rules   string // for the database block
	blocks  string // further HCL
}

// scripted runs a test under a clock of its own.
func scripted(t *testing.T, s setup, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(pipeline.TimeOf(time.Hour))) // this clock starts long before the process's
		r := newRig(t, s, synctest.Wait)
		defer r.close()
		for range 2 {
			r.workers.Go(func() {
				for s := range r.env.Intake {
					s.Handler.Route()
				}
			})
		}
		test(r)
	})
}

func newRig(t testing.TB, s setup, settle func()) *rig {
	config, err := conf.Parse("test.hcl", []byte(`
		cluster "main" {
		  node "a" { address = "a:5432" }
		  node "b" { address = "b:5432" }
		  monitor { user = "postgres" }
		}
		database "app" {
		  cluster = "main"
		  `+s.rules+`
		}
		`+s.blocks))
	testkit.Must(t, err)
	r := &rig{
		t: t, settle: settle, log: new(testkit.Log), monitor: new(scriptedMonitor), catalog: newScriptedCatalog(),
		parser: &gatedClassifier{Classifier: classify.New(1 << 20)},
	}
	log := slog.New(slog.NewTextHandler(r.log, nil))
	r.env = &Env{
		Config: func() *conf.Config { return config }, Classifier: r.parser, Intake: make(pipeline.Intake, 100),
		Tasks: pipeline.NewTasks(), Log: log, Stats: NewStats(metrics.NewSet()),
	}
	r.env.Memory = memory.Divide(cmp.Or(config.Router.MemoryLimit, 1<<30), 0)
	r.env.Statements = NewStatementAccount(r.env.Memory.Statements)
	cl := NewCluster(r.env, cluster.Options{Config: config.Clusters["main"], NewMonitor: func(o topology.Options) cluster.Monitor {
		r.monitor.onChange = o.OnChange
		r.monitor.view.Store(&topology.View{Primary: -1})
		return r.monitor
	}})
	db := cl.NewDatabase("app", config.Databases["app"], nil, log)
	account := login.NewAccount(db, "app", false, r.env.Config)
	account.SetRules(config.Databases["app"], nil)
	r.group = cl.NewGroup("app", account, notify.New(notify.Options{Database: db}), new(Tally))
	r.group.catalog, r.group.connect = r.catalog, r.openServer
	if s.replica {
		r.setRoles(topology.Primary, topology.Replica)
	} else {
		r.setRoles(topology.Primary, topology.Down)
	}
	return r
}

// close ends everything, and checks that no panic has gone unnoticed.
func (r *rig) close() {
	for _, c := range r.clients {
		c.client.Gone()
	}
	r.env.Tasks.Stop()
	r.settle()
	close(r.env.Intake)
	r.workers.Wait()
	if r.env.Stats.panics.Get() > 0 {
		r.t.Errorf("the log has a panic:\n%s", r.log)
	}
}

// pass lets time go by, with the periodic work that the router would do.
func (r *rig) pass(d time.Duration) {
	for ; d > 0; d -= WatchInterval {
		time.Sleep(min(d, WatchInterval))
		r.settle()
		r.group.Cluster.SweepPools()
		r.group.Cluster.WatchClients()
		r.settle()
	}
}

// setRoles gives the nodes a and b their roles.
func (r *rig) setRoles(roles ...topology.Role) {
	view := &topology.View{Primary: slices.Index(roles, topology.Primary), Settled: true}
	for _, role := range roles {
		view.Nodes = append(view.Nodes, topology.NodeState{Role: role, Readable: role == topology.Replica})
	}
	r.monitor.onChange(r.monitor.view.Swap(view), view)
	r.settle()
}

// probe answers the requests to look at a node again.
func (r *rig) probe() {
	r.t.Helper()
	m := r.monitor
	m.mu.Lock()
	rechecks := m.rechecks
	m.rechecks = nil
	m.mu.Unlock()
	if len(rechecks) == 0 {
		r.t.Fatal("nobody waits for a probe")
	}
	for _, recheck := range rechecks {
		recheck()
	}
	r.settle()
}

func (r *rig) connect() *scriptedClient {
	profile := &session.Profile{Settings: session.NoSettings, Defaults: session.Defaults{Isolation: classify.ReadCommitted}}
	c := &scriptedClient{rig: r, conn: newScriptedConn()}
	c.client = r.group.newClient(&pipeline.Session{User: "app", Database: "app", Addr: &net.TCPAddr{}}, c.conn, session.New(profile, nil))
	r.clients = append(r.clients, c)
	return c
}

func (r *rig) openServer(_ context.Context, n *cluster.Node, _ topology.Role) (serverLink, error) {
	s := &scriptedServer{rig: r, node: n.Config().Name, conn: newScriptedConn(), cancelArrives: make(chan error)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.servers = append(r.servers, s)
	return serverLink{
		conn: s.conn, sendCancel: s.takeCancel, parameters: pipeline.Settings{{Name: "TimeZone", Value: "UTC"}},
		origin: login.Origin{Defaults: session.Defaults{Isolation: classify.ReadCommitted}},
	}, nil
}

func (r *rig) allServers() []*scriptedServer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.servers)
}

// server returns the connection that was opened as the n-th, counting from 1. It
// must be the latest, and lead to the node.
func (r *rig) server(n int, node string) *scriptedServer {
	r.t.Helper()
	servers := r.allServers()
	testkit.MustEqual(r.t, "connections opened", len(servers), n)
	testkit.MustEqual(r.t, "the node", servers[n-1].node, node)
	return servers[n-1]
}

// A scriptedMonitor says of the nodes what the test has told it.
type scriptedMonitor struct {
	cluster.Monitor // nil, so that a call of a method that is not below panics

	onChange func(before, after *topology.View)
	view     atomic.Pointer[topology.View]
	writes   atomic.Uint64
	replayed atomic.Uint64 // by every replica

	mu       sync.Mutex
	rechecks []func()
}

func (m *scriptedMonitor) View() *topology.View     { return m.view.Load() }
func (m *scriptedMonitor) Wrote(bool) topology.Mark { return topology.Mark(m.writes.Add(1)) }
func (m *scriptedMonitor) LastWrite() topology.Mark { return topology.Mark(m.writes.Load()) }

func (*scriptedMonitor) RoundTrip(int) time.Duration { return 0 }

func (m *scriptedMonitor) Fresh(node int, need topology.Mark) bool {
	return m.View().Nodes[node].Readable && uint64(need) <= m.replayed.Load()
}

// scriptedPatience is how long a read waits for a replica, which never wakes it.
const scriptedPatience = 5 * time.Millisecond

func (*scriptedMonitor) Await(topology.Mark, int, topology.Waiter, uint64) time.Duration {
	return scriptedPatience
}

func (m *scriptedMonitor) Recheck(node int, done func(topology.NodeState)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if done != nil {
		m.rechecks = append(m.rechecks, func() { done(m.View().Nodes[node]) })
	}
}

// A scriptedCatalog knows every name but "unknown", and takes each for harmless.
// The real Catalog in it is never run, and only keeps the version.
type scriptedCatalog struct {
	*catalog.Catalog
	broken   atomic.Bool // no proof holds
	unproved atomic.Bool // nor is any new verdict proved
	judged   atomic.Int64
	lookUps  chan func() // the test calls each to end it
}

func newScriptedCatalog() *scriptedCatalog {
	return &scriptedCatalog{Catalog: catalog.New(catalog.Options{Refresh: 1000 * time.Hour}), lookUps: make(chan func(), 100)}
}

func (c *scriptedCatalog) Judge(_ catalog.Scope, st *classify.Statement) (catalog.Verdict, bool) {
	c.judged.Add(1)
	if classify.Has(st.Names.Reads, "unknown") {
		return catalog.Verdict{Reason: classify.UnknownName}, false
	}
	v := catalog.Verdict{Reason: st.Reason, Effects: st.Effects}
	if c.unproved.Load() {
		v.Effects.Flags |= classify.Unproved
	}
	return v, true
}

func (c *scriptedCatalog) Holds(catalog.Proof) bool { return !c.broken.Load() }

func (c *scriptedCatalog) Learn(_ []catalog.Question, done func()) bool {
	c.lookUps <- done
	return true
}

// A gatedClassifier lets a test stop a worker in the middle of parsing.
type gatedClassifier struct {
	*classify.Classifier
	gate   atomic.Pointer[func()] // runs in the next call of ClassifyWhile alone
	parsed atomic.Int64
}

func (g *gatedClassifier) ClassifyWhile(sql []byte, d classify.Dialect, wanted func() bool) *classify.Query {
	g.parsed.Add(1)
	if gate := g.gate.Swap(nil); gate != nil {
		(*gate)()
	}
	return g.Classifier.ClassifyWhile(sql, d, wanted)
}

// holdParser stops the next parse until the result is called.
func (r *rig) holdParser() (release func()) {
	released := make(chan struct{})
	r.parser.gate.Store(new(func() {
		select {
		case <-released:
		case <-r.env.Tasks.Context().Done(): // the test has failed
		}
	}))
	return func() {
		close(released)
		r.settle()
	}
}
