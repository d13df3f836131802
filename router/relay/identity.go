package relay

import (
	"context"
	"maps"
	"slices"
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
	if shared && asks&classify.AsksOwnID != 0 && ex.server.unrestricted && m.Judgement.Query.Statements[0].Kind != classify.Prepare {
		if c.awaitPinPlace() {
			return true
		}
		c.setPins(s.Pins | session.PinProcessID)
	}
	a := &ex.openInquiry().answer
	a.Untranslated = chosen || shared || s.Pins&session.PinProcessID != 0 || asks&classify.AsksBackends != 0
	// A process's id is known only to the member of the fleet that has it.
	needsClients := asks&classify.AsksToSignal != 0 || asks&classify.AsksActivity != 0 && !a.Untranslated ||
		asks&classify.AsksProcesses != 0 && c.env.Fleet.HasOthers()
	if needsClients {
		if _, waiting := c.awaitClients(""); waiting {
			return true
		}
	} else {
		a.Clients = nil
	}
	if (!needsClients || !ex.server.primary) && asks&(classify.AsksActivity|classify.AsksProcesses) != 0 { // a census has the primary's
		a.Backends, a.Pooled = c.server.pool.node.processes()
	}
	a.ID, a.Channels, a.ServerUTF8, a.Version = c.front.ProcessID, s.Channels.Listening(), s.ServerUTF8(), c.group.Cluster.Version()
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

// gather describes the cluster's clients, as far as this one may know them. No client may be locked.
func (c *Client) gather(ctx context.Context, t ticket, database string) {
	// The rights come first, so that what is said of the server's processes is as recent as can be.
	roles := map[uint32]bool{c.group.Account.Role(): true}
	for _, g := range c.group.Cluster.Groups() {
		roles[g.Account.Role()] = true
	}
	rights := c.group.rightsOver(ctx, roles, database)
	found, asked := c.group.Cluster.census(ctx, database), len(roles)
	for _, other := range found.Clients {
		roles[other.Role] = true
	}
	if len(roles) > asked {
		rights = c.group.rightsOver(ctx, roles, database)
	}
	allowed := map[identity.Signal]uint32{}
	for i := range found.Clients {
		other := &found.Clients[i]
		may := rights.Over[other.Role]
		if other.Superuser, other.Signalled = may.Superuser, may.Cancels || may.Terminates; !may.Sees {
			other.Session = nil
		}
		if may.Cancels {
			allowed[identity.Signal{ID: other.ID}] = other.Role
		}
		if may.Terminates {
			allowed[identity.Signal{ID: other.ID, Terminate: true}] = other.Role
		}
	}
	if t.lock() {
		in := c.ex.inquiry
		in.answer.Clients, in.answer.Backends, in.answer.Pooled = found.Clients, found.Backends, found.Pooled
		in.allowed, in.foreign, in.occupied, in.gathered = allowed, rights.Foreign, rights.Occupied || found.Occupied, true
		c.stopWaiting()
		c.advanceAndUnlock()
	}
}

// rightsOver asks the server. If that fails, the group has no right but to see its own role.
func (g *Group) rightsOver(ctx context.Context, roles map[uint32]bool, database string) *catalog.FoundRights {
	request := &catalog.RightsRequest{Of: g.Account.Role(), Over: slices.Collect(maps.Keys(roles)), Database: database}
	g.ask(ctx, catalog.Question{Rights: request})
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
	list := in.reported
	in.reported, in.sending = nil, in.sending+1
	c.env.Tasks.Go(func(ctx context.Context) {
		c.group.Cluster.signal(ctx, list)
		c.mu.Lock()
		if in.sending--; in.sending == 0 && c.wait == forSignals {
			c.stopWaiting()
		}
		c.advanceAndUnlock()
	})
}

// terminate ends the client as pg_terminate_backend does. If it has a server, that process is terminated, since it
// could outlive a cancel and go on to commit. Its locks are gone when this returns. It reports false if another process has the client.
func (c *Client) terminate(ctx context.Context) (here bool) {
	const patience = 5 * time.Second
	if !c.lockHere(ctx) {
		return false
	}
	defer c.Kill(errTerminated)
	s := c.server
	if s == nil || c.closed || c.wait == forBatch {
		c.mu.Unlock()
		return true
	}
	c.ex.req.interrupted = errTerminated
	s.cancels++ // for good, so that it is sent nothing more and never lent again
	c.mu.Unlock()

	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	if err := c.group.Account.Terminate(ctx, s.pool.node.Node, s.processID); err != nil {
		c.env.Log.Debug("cannot terminate a server process, so it is only cancelled", "client", c.front.Addr, "error", err)
		return true
	}
	select {
	case <-s.ended:
	case <-ctx.Done():
	}
	return true
}
