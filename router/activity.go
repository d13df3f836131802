package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"pgtandem/router/cluster"
	"pgtandem/router/relay"
)

const (
	// A node is asked only about statements that have run for blockedAfter, since that takes a connection.
	blockedAfter    = 100 * time.Millisecond
	blockersTimeout = 2 * time.Second
)

// Activity describes what each client is doing. Those that have had a server connection longest come
// first. An error names the nodes that could not say who is blocked, and the result is whole but for that.
func (r *Router) Activity(ctx context.Context) ([]relay.Doing, error) {
	return findBlockers(ctx, describe(r.allClients()))
}

// Holders is Activity for only the clients that have a server connection.
func (r *Router) Holders(ctx context.Context) ([]relay.Doing, error) {
	return findBlockers(ctx, holdersIn(r.allGroups()))
}

func holdersIn(groups []*relay.Group) []relay.Doing {
	var clients []*relay.Client
	for _, g := range groups {
		clients = append(clients, slices.DeleteFunc(g.Clients(), func(c *relay.Client) bool { return !c.HasServer() })...)
	}
	return slices.DeleteFunc(describe(clients), func(d relay.Doing) bool { return d.Holding == 0 }) // a client may have given its connection up meanwhile
}

// findBlockers completes all with what the nodes say, and returns it.
func findBlockers(ctx context.Context, all []relay.Doing) ([]relay.Doing, error) {
	type backend struct {
		node *cluster.Node
		id   uint32
	}
	owners, suspects := map[backend]*relay.Doing{}, map[*cluster.Node][]uint32{}
	for i := range all {
		if d := &all[i]; d.Holding > 0 {
			if owners[backend{d.On, d.Backend}] = d; d.State == relay.Running && d.For >= blockedAfter {
				suspects[d.On] = append(suspects[d.On], d.Backend)
			}
		}
	}
	var errs []error
	for n, ids := range suspects {
		ctx, stop := context.WithTimeout(ctx, blockersTimeout)
		blockers, err := n.Blockers(ctx, ids)
		if stop(); err != nil {
			errs = append(errs, fmt.Errorf("cannot ask node %q who is blocked: %w", n.Config().Name, err))
		}
		for _, id := range ids {
			d := owners[backend{n, id}]
			for _, by := range blockers[id] {
				blocker := relay.Blocker{Backend: by}
				if owner := owners[backend{n, by}]; owner != nil {
					blocker.Client = owner.ID
				}
				d.State, d.BlockedBy = relay.Blocked, append(d.BlockedBy, blocker)
			}
		}
	}
	countBlocked(all)
	return all, errors.Join(errs...)
}

// countBlocked counts for each client those who wait for it, also behind others. Writers of one row queue
// behind each other, so the client that has the row blocks only the first of them directly.
func countBlocked(all []relay.Doing) {
	holders := map[uint64]*relay.Doing{}
	for i := range all {
		if all[i].Holding > 0 {
			holders[all[i].ID] = &all[i]
		}
	}
	for _, d := range holders {
		seen := map[uint64]bool{d.ID: true}
		for next := slices.Clone(d.BlockedBy); len(next) > 0; next = next[1:] {
			if blocker := holders[next[0].Client]; blocker != nil && !seen[blocker.ID] {
				seen[blocker.ID] = true
				blocker.Blocks++
				next = append(next, blocker.BlockedBy...)
			}
		}
	}
}

func describe(clients []*relay.Client) (all []relay.Doing) {
	for _, c := range clients {
		all = append(all, c.Doing())
	}
	slices.SortFunc(all, func(a, b relay.Doing) int {
		return cmp.Or(cmp.Compare(b.Holding, a.Holding), cmp.Compare(b.Transaction, a.Transaction), cmp.Compare(a.ID, b.ID))
	})
	return all
}

// describeHolders names, for people, the first few clients that have a connection of the groups.
func describeHolders(groups []*relay.Group) string {
	const shown = 5
	holders := holdersIn(groups)
	var lines []string
	for _, d := range holders[:min(shown, len(holders))] {
		state := string(d.State)
		if d.State == relay.Running {
			state = "running or blocked" // no node has been asked
		}
		if d.Pins != nil {
			state += " and pinned (" + strings.Join(d.Pins, ", ") + ")"
		}
		lines = append(lines, fmt.Sprintf("Client %d (user %q, database %q, application %q, from %s) is %s, and has had its connection for %v.",
			d.ID, d.User, d.Database, d.Application, d.Remote, state, d.Holding.Round(time.Second)))
	}
	if len(holders) > shown {
		lines = append(lines, fmt.Sprintf("SHOW ACTIVITY lists %d more.", len(holders)-shown))
	}
	return strings.Join(lines, "\n")
}
