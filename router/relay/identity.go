package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"pgtandem/conf"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/identity"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// This file finds the answers for statements that ask about sessions, and sends the signals that they ask for.

// inquire gets the answer for a message that is about to be sent. It reports whether the client now waits.
func (c *Client) inquire(m plan.Message) (waiting bool) {
	ex, asks := &c.ex, m.Judgement.Asks
	s := &ex.session
	chosen := s.Settings.ProcessIDs(c.group.rules()) == conf.ServerIDs
	shared := !chosen && c.group.catalog.UsesBackendID()
	if shared && asks&classify.AsksOwnID != 0 && ex.server.primary && m.Judgement.Query.Statements[0].Kind != classify.Prepare {
		if c.awaitPinPlace() {
			return true
		}
		c.setPins(s.Pins | session.PinProcessID)
	}
	a := &ex.openInquiry().answer
	a.Untranslated = chosen || shared || s.Pins&session.PinProcessID != 0 || asks&classify.AsksBackends != 0
	if needsClients := asks&classify.AsksToSignal != 0 || asks&classify.AsksActivity != 0 && !a.Untranslated; !needsClients {
		a.Clients = nil
	} else if _, waiting := c.awaitClients(""); waiting {
		return true
	}
	a.ID, a.Channels, a.ServerUTF8, a.Version = c.front.ProcessID, s.Channels.Listening(), s.ServerUTF8(), c.group.Cluster.Version()
	if asks&(classify.AsksActivity|classify.AsksProcesses) != 0 {
		a.Backends, a.Pooled = c.server.pool.node.processes()
	}
	return false
}

// awaitClients has the cluster's clients described, and reports whether the client now waits for
// that. The call after a wait is for the same message. database is as in a catalog.RightsRequest.
func (c *Client) awaitClients(database string) (in *inquiry, waiting bool) {
	in = c.ex.openInquiry()
	if waiting, in.gathered = !in.gathered, false; waiting {
		t := c.await(forClients)
		c.env.Tasks.Go(func(ctx context.Context) { c.gather(ctx, t, database) })
	}
	return in, waiting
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

// gather describes the cluster's clients, as far as this one may know them. No client may be locked.
func (c *Client) gather(ctx context.Context, t ticket, database string) {
	groups := c.group.Cluster.Groups()
	rights := c.group.rightsOver(ctx, groups, database)
	var described []identity.Client
	allowed, clients := map[identity.Signal]bool{}, map[uint32]*Client{}
	for _, g := range groups {
		role := g.Account.Role()
		may := rights.Over[role]
		for _, other := range g.Clients() {
			id := other.front.ProcessID
			d := identity.Client{ID: id, Role: role, Database: g.Account.Database.Name, Superuser: may.Superuser, Signalled: may.Cancels || may.Terminates}
			if d.Application, d.Session = other.activity(); !may.Sees {
				d.Session = nil
			}
			described, clients[id] = append(described, d), other
			allowed[identity.Signal{ID: id}], allowed[identity.Signal{ID: id, Terminate: true}] = may.Cancels, may.Terminates
		}
	}
	if t.lock() {
		in := c.ex.inquiry
		in.answer.Clients, in.allowed, in.clients, in.rights, in.gathered = described, allowed, clients, rights, true
		c.stopWaiting()
		c.advanceAndUnlock()
	}
}

// rightsOver asks the server, by role. If that fails, the group has no right but to see its own role.
func (g *Group) rightsOver(ctx context.Context, others []*Group, database string) *catalog.FoundRights {
	request := &catalog.RightsRequest{Of: g.Account.Role(), Database: database}
	for _, other := range others {
		request.Over = append(request.Over, other.Account.Role())
	}
	done := make(chan struct{})
	if g.catalog.Learn([]catalog.Question{{Rights: request}}, func() { close(done) }) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	if found := request.Found.Load(); found != nil {
		return found
	}
	return &catalog.FoundRights{Over: map[uint32]catalog.Rights{request.Of: {Sees: true}}}
}

// sendSignals begins to send those that the server has reported. The request is not finished until they have arrived.
func (c *Client) sendSignals() {
	in := c.ex.inquiry
	if in == nil || len(in.reported) == 0 {
		return
	}
	signals, clients := in.reported, in.clients
	in.reported, in.sending = nil, in.sending+1
	c.env.Tasks.Go(func(ctx context.Context) {
		var sent sync.WaitGroup
		for _, signal := range signals {
			if target := clients[signal.ID]; signal.Terminate {
				sent.Go(func() { target.terminate(ctx) })
			} else {
				sent.Go(func() { target.Cancel(ctx) })
			}
		}
		sent.Wait()
		c.mu.Lock()
		if in.sending--; in.sending == 0 && c.wait == forSignals {
			c.stopWaiting()
		}
		c.advanceAndUnlock()
	})
}

// terminate ends the client as pg_terminate_backend does. If it has a server, that process is terminated, since it
// could outlive a cancel and go on to commit. Its locks are gone when this returns.
func (c *Client) terminate(ctx context.Context) {
	const patience = 5 * time.Second
	defer c.Kill(errTerminated)
	c.mu.Lock()
	s := c.server
	if s == nil || c.closed || c.wait == forBatch {
		c.mu.Unlock()
		return
	}
	c.ex.req.interrupted = errTerminated
	s.cancels++ // for good, so that it is sent nothing more and never lent again
	c.mu.Unlock()

	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	if err := c.group.Account.Terminate(ctx, s.pool.node.Node, s.processID); err != nil {
		c.env.Log.Debug("cannot terminate a server process, so it is only cancelled", "client", c.front.Addr, "error", err)
		return
	}
	select {
	case <-s.ended:
	case <-ctx.Done():
	}
}
