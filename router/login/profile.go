package login

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/link"
	"pgtandem/router/session"
)

// A profile comes from a probe, which is a real login with the client's startup
// settings. So a client gets the server's own verdict on its database and
// settings, and needs no place in a pool.

const (
	// maxProbes is how many of an account's probes run side by side.
	maxProbes = 8
	// retryPause is the time between attempts while a server takes no connections.
	retryPause = 250 * time.Millisecond
	// roomPause is the same after a pooled connection was asked to make room.
	roomPause = 25 * time.Millisecond
)

// ExpireProfiles makes the next logins ask a server.
func (a *Account) ExpireProfiles() { a.profiles.expire(pipeline.Now()) }

// LogIn returns what a server says to a client of that name with those startup
// settings. While the database is paused, an old answer will do. An error wraps
// a *wire.Error for the client.
func (a *Account) LogIn(ctx context.Context, user string, startup pipeline.Settings, paused bool) (*session.Profile, error) {
	p, err := a.profile(ctx, nil, paused)
	if startup = append(a.configuredSettings(user), startup...); err == nil && len(startup) > 0 {
		p, err = a.profile(ctx, startup, paused)
	}
	if err != nil {
		return nil, Refuse(a.Database.Cluster, err)
	}
	return p, nil
}

func (a *Account) profile(ctx context.Context, startup pipeline.Settings, paused bool) (*session.Profile, error) {
	key, d := startup.Key(), demand{moment: a.now(), version: a.history.version.Load(), life: unwatchedLife}
	watched := a.changes().CheckedWithin(unwatchedLife)
	cl := a.Database.Cluster
	if canAsk := cl.Primary() != nil || a.ReadOnly && cl.AnyReadOnlyNode() != nil; paused || !canAsk {
		d.life = math.MaxInt64
	} else if watched {
		d.life = profileLife
	}
	for !a.Replaced() {
		old, f, mine := a.profiles.find(key, d)
		switch {
		case f == nil, !mine && old != nil && watched:
			return old, nil
		case mine:
			found, err := a.probe(ctx, startup, old == nil)
			if isRefusal(err) {
				a.ExpireProfiles()
			} else if ctx.Err() == nil {
				f.failure = err
			}
			a.profiles.land(key, f, found)
			if f.failure == nil {
				return found.Profile, err
			}
		}
		select {
		case <-f.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if f.failure != nil && old != nil {
			return old, nil
		} else if f.failure != nil && mine {
			return nil, f.failure
		}
	}
	return nil, ErrRoleReplaced
}

// probe logs in to a server. If patient, it waits for one as a request would.
func (a *Account) probe(ctx context.Context, startup pipeline.Settings, patient bool) (answer, error) {
	ctx, cancel := pipeline.WithTimeout(ctx, a.config().Front.QueueTimeout)
	defer cancel()
	select {
	case a.probes <- struct{}{}:
		defer func() { <-a.probes }()
	case <-ctx.Done():
		return answer{}, ctx.Err()
	}
	release, madeRoom := func() {}, false
	defer func() { release() }()
	cl := a.Database.Cluster
	pick := cl.AnyNode
	if a.ReadOnly {
		pick = cl.AnyReadOnlyNode
	}
	for {
		n, err := cl.AwaitNode(ctx, pick)
		if err != nil {
			return answer{}, err
		}
		found, err := a.probeNode(ctx, n, startup)
		release()
		release = func() {}
		pause := retryPause
		if cluster.TooManyConnections(err) != nil {
			// A pool that fills the limit gives up one connection. If it is the whole
			// server that is full, others may take that place, so it does so only
			// once, and keeps its last.
			switch limit, open := a.connectionLimit(ctx, n), a.pools.OpenOn(n); {
			case limit == 0:
				a.lockedOut.Store(true)
				return found, fmt.Errorf("%w: %w", errNoLogins, err)
			case patient && (limit > 0 && open >= limit || limit < 0 && open > 1 && !madeRoom):
				release, pause, madeRoom = a.room.claim(), roomPause, true
				a.pools.CloseOne(n)
			}
		}
		if err == nil || isRefusal(err) || !patient || !pipeline.Sleep(ctx, pause) {
			return found, err
		}
	}
}

func (a *Account) probeNode(ctx context.Context, n *cluster.Node, startup pipeline.Settings) (answer, error) {
	as, found := a.identity(), answer{moment: a.now()}
	var guard pipeline.Settings
	standby := "off"
	if a.ReadOnly {
		guard, standby = pipeline.Settings{{Name: session.ReadOnlySetting, Value: "on"}}, "on"
	}
	l, err := n.Dial(ctx, as, a.Database.Name, append(guard, startup...)...)
	if err != nil {
		if len(startup) == 0 {
			a.failed(err)
		}
		return answer{}, err
	}
	defer l.Close()
	a.Database.Admitted(as)
	p := &session.Profile{Parameters: slices.Clone(l.Params), Notices: l.Notices, Settings: session.NoSettings}
	if _, reported := p.Parameters.Lookup("in_hot_standby"); reported || a.ReadOnly {
		p.Parameters.Set("in_hot_standby", standby) // it describes us, and not whichever node answered
	}

	ctx, cancel := a.Database.Cluster.WithConnectTimeout(ctx)
	defer cancel()
	plain := a.history.last() // LogIn has seen to it that there is one before it brings settings
	if len(startup) > 0 {
		p.Settings, err = readStartupSettings(ctx, l, startup)
	} else if plain.facts, err = readFacts(ctx, l); err == nil {
		if plain.moment, err = found.moment, a.readGiven(ctx, l, plain.facts); err == nil {
			plain.version, err = a.succeeded(plain.facts, plain.moment)
		}
	}
	if err != nil {
		return answer{}, err
	}
	p.Defaults, p.Given = plain.sessionDefaults(), plain.given
	found.Profile, found.version, found.single = p, plain.version, plain.loginTrigger
	if plain.validFor > 0 {
		found.expires = plain.at + plain.validFor
	}
	return found, nil
}

// readStartupSettings returns l's startup settings as the server shows them.
func readStartupSettings(ctx context.Context, l *link.Link, startup pipeline.Settings) (*session.Settings, error) {
	sql := []string{"BEGIN ISOLATION LEVEL READ COMMITTED"}
	for _, s := range startup {
		sql = append(sql, session.ReadSettingSQL(s.Name))
	}
	values, err := queryValues(ctx, l, len(startup), append(sql, "COMMIT")...)
	if err != nil {
		return nil, err
	}
	shown := slices.Clone(startup)
	for i := range shown {
		shown[i].Value = session.DecodeSetting([]byte(values[i]))
	}
	settings := session.StartupSettings(shown).WithPreloaded()
	// Some settings can be given at startup and never after, so no pooled server could get them.
	_, err = l.Query(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED;RESET ROLE;"+strings.Join(session.ReplayStatements(session.NoSettings, settings, 0), ";")+";COMMIT")
	return settings, err
}

// Refuse words a failure to reach a server. The result wraps a *wire.Error for
// the client, and its whole text is for the log.
func Refuse(cl *cluster.Cluster, err error) error {
	if errors.Is(err, context.DeadlineExceeded) && cl.AnyNode() == nil {
		err = errors.New(cl.Problems())
	}
	if errors.Is(err, cluster.ErrTooOld) {
		return err
	}
	e := cluster.Refusal(err)
	if cause, ok := errors.AsType[*wire.Error](err); ok && cause.Code == wire.TooManyConnections {
		e = cause
	} else if e == nil {
		e = wire.Errorf("57P03", "the database server is down or takes no connections").WithHint(cluster.SeeLog)
	}
	return fmt.Errorf("%w: %w", e, err)
}
