package login

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/session"
)

const (
	// profileLife is how long a login may be answered without asking a server.
	profileLife = 30 * time.Second
	// maxProfiles is how many sets of startup settings an account remembers.
	maxProfiles = 1000
	// retryPause is the time between attempts while a server takes no connections.
	retryPause = 250 * time.Millisecond
)

// profiles is an account's cache. A profile comes from a probe, which is a real
// login with the client's startup settings. So a client gets the server's own
// verdict on its database and settings, and needs no place in a pool.
type profiles struct {
	plain atomic.Pointer[session.Profile] // for no settings at all

	mu      sync.Mutex
	byKey   map[string]cachedProfile
	since   time.Duration // older ones have expired
	probing chan struct{} // closed when the one probe under way has ended
}

type cachedProfile struct {
	*session.Profile
	at time.Duration // when its probe began
}

// ExpireProfiles makes the next logins ask a server.
func (a *Account) ExpireProfiles() {
	a.profiles.mu.Lock()
	defer a.profiles.mu.Unlock()
	a.profiles.since = pipeline.Now()
}

// LogIn returns what a server says to a client of that name with those startup
// settings. While the database is paused, an old answer will do. An error wraps
// a *wire.Error for the client.
func (a *Account) LogIn(ctx context.Context, user string, startup pipeline.Settings, paused bool) (*session.Profile, error) {
	p, err := a.profile(ctx, nil, paused)
	if startup = append(a.overridesOf(user), startup...); err == nil && len(startup) > 0 {
		p, err = a.profile(ctx, startup, paused)
	}
	if err != nil {
		return nil, Refuse(a.Database.Cluster, err)
	}
	return p, nil
}

func (a *Account) profile(ctx context.Context, startup pipeline.Settings, paused bool) (*session.Profile, error) {
	ps, key := &a.profiles, startup.Key()
	for {
		ps.mu.Lock()
		now, old, probing := pipeline.Now(), ps.byKey[key], ps.probing
		usable := old.Profile != nil && old.at > ps.since
		// While there is no primary, or someone is asking it, an old answer will do.
		if usable && (now-old.at < profileLife || probing != nil || paused || a.Database.Cluster.Primary() == nil) {
			ps.mu.Unlock()
			return old.Profile, nil
		}
		if probing == nil {
			ps.probing = make(chan struct{})
			ps.mu.Unlock()
			p, err := a.probe(ctx, startup, !usable)
			ps.endProbe(key, p)
			if err != nil && usable && cluster.Refusal(err) == nil {
				return old.Profile, nil
			}
			return p.Profile, err
		}
		ps.mu.Unlock()
		select {
		case <-probing:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// endProbe keeps the profile, if the probe found one, and lets the next probe begin.
func (ps *profiles) endProbe(key string, p cachedProfile) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	close(ps.probing)
	ps.probing = nil
	if p.Profile == nil {
		return
	}
	if ps.byKey == nil || len(ps.byKey) >= maxProfiles {
		ps.byKey = map[string]cachedProfile{}
	}
	ps.byKey[key] = p
	if key == "" {
		ps.plain.Store(p.Profile)
	}
}

// probe logs in to a server. If patient, it waits for one as a request would.
func (a *Account) probe(ctx context.Context, startup pipeline.Settings, patient bool) (p cachedProfile, err error) {
	ctx, cancel := pipeline.WithTimeout(ctx, a.config().Front.QueueTimeout)
	defer cancel()
	for cl := a.Database.Cluster; ; {
		n, err := cl.AwaitNode(ctx, cl.AnyNode)
		if err != nil {
			return p, err
		}
		p.at = pipeline.Now()
		p.Profile, err = a.probeNode(ctx, n, startup)
		if err == nil || cluster.Refusal(err) != nil || !patient || !pipeline.Sleep(ctx, retryPause) {
			return p, err
		}
	}
}

func (a *Account) probeNode(ctx context.Context, n *cluster.Node, startup pipeline.Settings) (*session.Profile, error) {
	as := a.identity()
	l, err := n.Dial(ctx, as, a.Database.Name, startup...)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	a.Database.Admitted(as)
	p := &session.Profile{Parameters: slices.Clone(l.Params)}
	if _, reported := p.Parameters.Lookup("in_hot_standby"); reported {
		p.Parameters.Set("in_hot_standby", "off") // it describes us, and not whichever node answered
	}

	names := slices.Clone(session.DefaultNames)
	for _, s := range startup {
		names = append(names, s.Name)
	}
	sql := []string{"BEGIN ISOLATION LEVEL READ COMMITTED"}
	for _, name := range names {
		sql = append(sql, session.ReadSettingSQL(name))
	}
	ctx, cancel := a.Database.Cluster.WithConnectTimeout(ctx)
	defer cancel()
	rows, err := l.Query(ctx, strings.Join(append(sql, "COMMIT"), ";"))
	if err != nil {
		return nil, err
	}
	var shown pipeline.Settings
	for i, row := range rows {
		if value := session.DecodeSetting([]byte(row[0])); i < len(session.DefaultNames) {
			p.Defaults.Set(names[i], value)
		} else {
			shown = append(shown, pipeline.Setting{Name: names[i], Value: value})
		}
	}
	p.Settings = session.StartupSettings(shown)

	if plain := a.profiles.plain.Load(); plain != nil && len(startup) > 0 {
		p.Defaults = plain.Defaults
		// Some settings can be given at startup and never after, so no pooled server could get them.
		replay := session.ReplaySQL(session.NoSettings, p.Settings)
		if _, err := l.Query(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED;RESET ROLE;"+replay+";COMMIT"); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Refuse words a failure to reach a server. The result wraps a *wire.Error for
// the client, and its whole text is for the log.
func Refuse(cl *cluster.Cluster, err error) error {
	if errors.Is(err, context.DeadlineExceeded) && cl.AnyNode() == nil {
		err = errors.New(cl.Problems())
	}
	e := cluster.Refusal(err)
	if cause, ok := errors.AsType[*wire.Error](err); ok && cause.Code == wire.TooManyConnections {
		e = cause
	} else if e == nil {
		e = wire.Errorf("57P03", "the database server is down or takes no connections").WithHint(cluster.SeeLog)
	}
	return fmt.Errorf("%w: %w", e, err)
}
