package login

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/cluster"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// This file opens an account's pooled connections, and says when they are outdated.

var errReplicaDiffers = errors.New("the replica has yet to replay a change to the role, the database or their settings")

// Connect opens a connection for a pool, and checks that the node has the role.
func (a *Account) Connect(ctx context.Context, n *cluster.Node, role topology.Role) (*link.Link, Origin, error) {
	if role == topology.Primary && !a.ReadOnly {
		return a.connectPrimary(ctx, n)
	}
	l, origin, err := a.connectLikeProbe(ctx, n, role, false)
	if errors.Is(err, errReplicaDiffers) { // or else the replica is the first to tell of the change
		a.ExpireProfiles()
		a.Refresh(ctx)
		return a.connectLikeProbe(ctx, n, role, a.ReadOnly)
	}
	return l, origin, err
}

// Terminate ends the process of one of the account's connections. It logs in as the same role, which has that right.
func (a *Account) Terminate(ctx context.Context, n *cluster.Node, process uint32) error {
	l, err := n.Dial(ctx, a.identity(), a.Database.Name, pipeline.Setting{Name: "role", Value: "none"})
	if err != nil {
		return err
	}
	defer l.Close()
	_, err = l.Query(ctx, "SELECT pg_catalog.pg_terminate_backend("+strconv.FormatUint(uint64(process), 10)+")")
	return err
}

func (a *Account) connectPrimary(ctx context.Context, n *cluster.Node) (*link.Link, Origin, error) {
	a.room.await(ctx)
	began := a.now()
	l, f, err := a.open(ctx, n, topology.Primary, nil)
	if err != nil {
		a.failed(err)
		return nil, Origin{}, err
	}
	version, err := a.succeeded(f, began)
	if err != nil {
		l.Close()
		return nil, Origin{}, err
	}
	return l, Origin{f.sessionDefaults(), f.given, f.loginTrigger, version, began.reloads}, nil
}

// connectLikeProbe gives the connection the defaults of the last login as startup settings, which is one to the
// primary if there is any. So it resolves names, isolates transactions and formats values as the primary
// does, however a replica is configured, and no reload changes that unseen. With mayLag, the node need
// only know the same role.
func (a *Account) connectLikeProbe(ctx context.Context, n *cluster.Node, role topology.Role, mayLag bool) (*link.Link, Origin, error) {
	primary := a.history.last()
	if a.Replaced() {
		return nil, Origin{}, ErrRoleReplaced
	} else if primary.facts == nil {
		return nil, Origin{}, errReplicaDiffers
	}
	l, f, err := a.open(ctx, n, role, slices.Concat(primary.reported, primary.defaults))
	if err != nil {
		return nil, Origin{}, err
	}
	if matches := f.sameLogin(primary.facts) || mayLag && f.role == primary.role; !matches {
		l.Close()
		return nil, Origin{}, errReplicaDiffers
	}
	return l, Origin{f.sessionDefaults(), primary.given, f.loginTrigger, primary.version, primary.reloads}, nil
}

// Refresh logs in unless that is known to end as it did last time, which brings
// Outdated, LockedOut and Replaced up to date. It reports whether a server gave a verdict.
func (a *Account) Refresh(ctx context.Context) (answered bool) {
	ctx, cancel := a.Database.Cluster.WithConnectTimeout(ctx)
	defer cancel()
	_, err := a.profile(ctx, nil, false)
	return err == nil || isRefusal(err)
}

// NeedsRefresh reports whether the last login came before a reload, or before
// another change and longer ago than gap.
func (a *Account) NeedsRefresh(gap time.Duration) bool {
	last, now := a.history.last(), a.now()
	return last.reloads != now.reloads || last.logins != now.logins && now.at-last.at >= gap
}

func (a *Account) open(ctx context.Context, n *cluster.Node, role topology.Role, startup pipeline.Settings) (*link.Link, *facts, error) {
	l, err := n.DialUncounted(ctx, a.identity(), a.Database.Name, startup...)
	if err != nil {
		return nil, nil, err
	}
	var f *facts
	if err = n.Vet(ctx, l, role); err == nil {
		ctx, cancel := a.Database.Cluster.WithConnectTimeout(ctx)
		defer cancel()
		if f, err = readFacts(ctx, l); err == nil && startup == nil {
			err = a.readGiven(ctx, l, f)
		}
	}
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	return l, f, nil
}

func (a *Account) changes() *topology.Changes { return &a.Database.Cluster.Changes }

func (a *Account) now() moment {
	return moment{pipeline.Now(), a.changes().Logins(), a.changes().Reloads()}
}

// succeeded records a login without startup settings, and returns the version of its facts.
func (a *Account) succeeded(f *facts, began moment) (version uint64, err error) {
	if version, err = a.history.record(f, began); err == nil {
		a.lockedOut.Store(false)
	}
	return version, err
}

// failed records that a login without startup settings did.
func (a *Account) failed(err error) {
	if cluster.Refusal(err) != nil {
		a.lockedOut.Store(true)
		a.ExpireProfiles()
	}
}

// Role returns the OID of the account's role, or 0 before its first login.
func (a *Account) Role() uint32 {
	f := a.history.last().facts
	if f == nil {
		return 0
	}
	oid, _ := strconv.ParseUint(f.role, 10, 32) // the server has written it
	return uint32(oid)
}

// LockedOut reports whether the server refused the account's last login, so that a
// connection that is closed could not be replaced.
func (a *Account) LockedOut() bool { return a.lockedOut.Load() }

// Replaced reports whether a login has ended in ErrRoleReplaced.
func (a *Account) Replaced() bool { return a.history.replaced.Load() }

// Outdated reports whether a later login has begun differently from this connection,
// or after a reload. It takes a login that succeeds, so the connection can be replaced.
func (a *Account) Outdated(o *Origin) bool { return o.version != a.history.version.Load() }

// ReloadedSince reports whether a reload may have changed the connection's Defaults.
func (a *Account) ReloadedSince(o *Origin) bool { return o.reloads != a.changes().Reloads() }
