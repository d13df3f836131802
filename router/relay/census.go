package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"pgtandem/pipeline/fleet"
	"pgtandem/router/identity"
)

// This file has what a cluster's clients ask of the other clients, in this process and in the rest
// of the fleet. Processes know a cluster by its name. No client may be locked for any of it.

// A census describes the clients of a cluster, without regard to who may see what.
type census struct {
	Clients  []identity.Client
	Backends map[uint32]uint32 // as in an identity.Answer
	Pooled   []uint32
	Occupied bool // a pool has a connection to the database in question
}

// An inDatabase names a cluster, and one of its databases or none.
type inDatabase struct{ Cluster, Database string }

// A signalFor is a signal that may reach a client only if that has the role.
type signalFor struct {
	identity.Signal
	Role uint32
}

type signals struct {
	Cluster string
	List    []signalFor
}

var (
	censusTopic = fleet.Topic[inDatabase, census]("census")
	signalTopic = fleet.Topic[signals, bool]("signal")
	vacateTopic = fleet.Topic[inDatabase, bool]("vacate")
)

const (
	// censusTimeout is how long a statement waits for a member that may be down.
	censusTimeout = time.Second
	signalTimeout = 10 * time.Second
)

// AnswerFleet has the other processes' questions answered. find returns nil for a cluster that is unknown.
func AnswerFleet(f *fleet.Fleet, find func(name string) *Cluster) {
	censusTopic.Handle(f, func(_ context.Context, q inDatabase) (c census) {
		if cl := find(q.Cluster); cl != nil {
			c = cl.ownCensus(q.Database)
		}
		return c
	})
	signalTopic.Handle(f, func(ctx context.Context, q signals) bool {
		if cl := find(q.Cluster); cl != nil {
			_, moved := cl.signalOwn(ctx, q.List)
			cl.passOn(ctx, fleet.Siblings, moved)
		}
		return true
	})
	vacateTopic.Handle(f, func(_ context.Context, q inDatabase) bool {
		if cl := find(q.Cluster); cl != nil {
			cl.vacateOwn(q.Database)
		}
		return true
	})
}

func (cl *Cluster) ownCensus(database string) (c census) {
	for _, g := range cl.Groups() {
		c.Occupied = c.Occupied || g.Account.Database.Name == database && g.HasServers()
		role := g.Account.Role()
		for _, client := range g.Clients() {
			d := identity.Client{ID: client.front.ProcessID, Role: role, Database: g.Account.Database.Name}
			d.Application, d.Session = client.activity()
			c.Clients = append(c.Clients, d)
		}
	}
	for _, n := range cl.allNodes() {
		if n.Node == cl.Primary() {
			c.Backends, c.Pooled = n.processes()
		}
	}
	return c
}

// census has each client once, also one that is moving. It leaves out the members that do not answer.
func (cl *Cluster) census(ctx context.Context, database string) census {
	ctx, stop := context.WithTimeout(ctx, censusTimeout)
	defer stop()
	answers := censusTopic.Ask(ctx, cl.env.Fleet, fleet.Everyone, inDatabase{cl.Name, database})
	all := cl.ownCensus(database)
	listed := map[uint32]bool{}
	for _, c := range all.Clients {
		listed[c.ID] = true
	}
	for _, a := range answers {
		if a.Err != nil {
			cl.env.Log.Debug("cannot ask a member of the fleet for its clients", "member", a.Member, "error", a.Err)
		}
		for _, c := range a.Value.Clients {
			if !listed[c.ID] {
				all.Clients, listed[c.ID] = append(all.Clients, c), true
			}
		}
		if all.Backends != nil {
			maps.Copy(all.Backends, a.Value.Backends)
		}
		all.Pooled, all.Occupied = append(all.Pooled, a.Value.Pooled...), all.Occupied || a.Value.Occupied
	}
	return all
}

// processes returns the process of each client that has one on the node, and all of the pools' processes.
func (n *node) processes() (backends map[uint32]uint32, pooled []uint32) {
	n.mu.Lock()
	servers := slices.Collect(maps.Keys(n.servers))
	n.mu.Unlock()
	backends = map[uint32]uint32{}
	for _, s := range servers {
		if _, c := s.owner.get(); c != nil && !s.held.Load() {
			backends[c.front.ProcessID] = s.processID
		}
		pooled = append(pooled, s.processID)
	}
	return backends, pooled
}

// signal returns when the signals have arrived.
func (cl *Cluster) signal(ctx context.Context, list []signalFor) {
	unknown, moved := cl.signalOwn(ctx, list)
	cl.passOn(ctx, fleet.Everyone, append(unknown, moved...))
}

func (cl *Cluster) passOn(ctx context.Context, scope fleet.Scope, list []signalFor) {
	if len(list) == 0 {
		return
	}
	ctx, stop := context.WithTimeout(ctx, signalTimeout)
	defer stop()
	for _, a := range signalTopic.Ask(ctx, cl.env.Fleet, scope, signals{cl.Name, list}) {
		if a.Err != nil {
			cl.env.Log.Warn("cannot pass a signal on", "member", a.Member, "error", a.Err)
		}
	}
}

// signalOwn returns the signals whose clients it does not know, and those whose clients have just gone to a sibling.
func (cl *Cluster) signalOwn(ctx context.Context, list []signalFor) (unknown, moved []signalFor) {
	clients := map[uint32]*Client{}
	for _, g := range cl.Groups() {
		for _, c := range g.Clients() {
			clients[c.front.ProcessID] = c
		}
	}
	var sent sync.WaitGroup
	var mu sync.Mutex
	for _, s := range list {
		target := clients[s.ID]
		if target == nil || target.group.Account.Role() != s.Role {
			unknown = append(unknown, s)
			continue
		}
		sent.Go(func() {
			if s.Terminate && !target.terminate(ctx) || !s.Terminate && !target.CancelHere(ctx) {
				mu.Lock()
				defer mu.Unlock()
				moved = append(moved, s)
			}
		})
	}
	sent.Wait()
	return unknown, moved
}

// vacate has every process close its idle connections to a database. It does not wait for that.
func (cl *Cluster) vacate(database string) {
	cl.vacateOwn(database)
	cl.env.Tasks.Go(func(ctx context.Context) {
		ctx, stop := context.WithTimeout(ctx, censusTimeout)
		defer stop()
		vacateTopic.Ask(ctx, cl.env.Fleet, fleet.Everyone, inDatabase{cl.Name, database}) // the server reports what is left
	})
}

func (cl *Cluster) vacateOwn(database string) {
	for _, g := range cl.Groups() {
		if g.Account.Database.Name == database {
			g.Account.ExpireProfiles()
			g.catalog.Disconnect()
			g.catalog.Invalidate()
			g.CloseIdle()
		}
	}
}
