package login

import (
	"context"
	"errors"
	"sync"

	"pgtandem/router/cluster"
)

// Pools are an account's pooled connections.
type Pools interface {
	// OpenOn returns how many there are to a node.
	OpenOn(*cluster.Node) int
	// CloseOne closes one that is idle, or else the next that comes free. It does not wait.
	CloseOne(*cluster.Node)
}

// room keeps an account's pool from taking back a place on the server that it has
// given up for a probe.
type room struct {
	mu     sync.Mutex
	claims int
	free   chan struct{} // closed when the last claim ends; nil while there is none
}

func (r *room) claim() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.claims++; r.claims == 1 {
		r.free = make(chan struct{})
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.claims--; r.claims == 0 {
			close(r.free)
			r.free = nil
		}
	}
}

// await returns when the present claims have ended, or ctx has.
func (r *room) await(ctx context.Context) {
	r.mu.Lock()
	free := r.free
	r.mu.Unlock()
	if free != nil {
		select {
		case <-free:
		case <-ctx.Done():
		}
	}
}

// connectionLimit is readConnectionLimit on a connection of pgtandem's own. It
// returns -1 if that fails.
func (a *Account) connectionLimit(ctx context.Context, n *cluster.Node) int {
	ctx, cancel := a.Database.Cluster.WithConnectTimeout(ctx)
	defer cancel()
	l, err := a.Database.DialBriefly(ctx, n)
	if err != nil {
		return -1
	}
	defer l.Close()
	limit, err := readConnectionLimit(ctx, l, a.User)
	if err != nil {
		return -1
	}
	return limit
}

// errNoLogins marks a refusal for a CONNECTION LIMIT of 0, which no waiting ends.
var errNoLogins = errors.New("the connection limit is 0")

func isRefusal(err error) bool {
	return cluster.Refusal(err) != nil || errors.Is(err, errNoLogins) || errors.Is(err, ErrRoleReplaced)
}
