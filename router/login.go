package router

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
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

const (
	// profileLife is how long a login may be answered without asking a server.
	profileLife = 30 * time.Second
	// maxProfiles is how many sets of startup settings a group remembers.
	maxProfiles = 1000
	// loginRetry is the pause between attempts while a server takes no connections.
	loginRetry = 250 * time.Millisecond
)

// A profile is what a server says to a login with certain startup settings.
type profile struct {
	params   []pipeline.Setting // ParameterStatus
	settings *session.Settings  // the startup settings, as the server shows them
	defaults session.Defaults   // without the settings
	at       time.Duration
}

// profiles is a group's cache of them. A profile comes from a real login, so a
// client gets the server's own verdict on its database and settings, and needs
// no place in a pool.
type profiles struct {
	plain atomic.Pointer[profile] // for no settings at all

	mu      sync.Mutex
	byKey   map[string]*profile
	since   time.Duration // older ones have expired
	probing chan struct{} // closed when the one login under way has ended
}

func (ps *profiles) expire() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.since = pipeline.Now()
}

// likePrimary returns the startup settings that make a replica format and read
// values as the primary does, however it is configured.
func (ps *profiles) likePrimary(as topology.Role) (list []pipeline.Setting) {
	if p := ps.plain.Load(); p != nil && as != primary {
		for _, s := range p.params {
			if session.AffectsLiterals(session.FoldName(s.Name)) {
				list = append(list, s)
			}
		}
	}
	return list
}

// Open implements pipeline.Gate.
func (r *Router) Open(ctx context.Context, s *pipeline.Session) ([]pipeline.Setting, error) {
	// Every client has its own application_name, so a plain one is kept out of
	// the profile.
	var startup []pipeline.Setting
	var application *pipeline.Setting
	for _, setting := range s.Settings {
		setting.Name = session.FoldName(setting.Name)
		if err := session.CheckOwnSetting(setting.Name, setting.Value); err != nil {
			return nil, err
		}
		if setting.Name == "application_name" {
			if application = nil; isPlainName(setting.Value) {
				application = &setting
				continue
			}
		}
		startup = append(startup, setting)
	}
	if err := r.refuseDisabled(s.Database); err != nil {
		return nil, err
	}
	if s.Replication != "" {
		return r.openReplication(ctx, s)
	}
	before := r.config()
	g := r.join(s)
	if g == nil {
		return nil, wire.Errorf("3D000", "database %q does not exist", s.Database).WithHint("It is not in pgtandem's configuration.")
	}
	startup = append(g.overridesOf(s.User), startup...)
	p, err := r.profile(ctx, g, nil)
	if err == nil && len(startup) > 0 {
		p, err = r.profile(ctx, g, startup)
	}
	if err != nil {
		r.leave(g, nil)
		return nil, err
	}

	c := &client{router: r, group: g, session: s, profile: p, id: uniqueNumber.Add(1), status: wire.Idle, startup: p.settings, connected: pipeline.Now()}
	c.room.L = &c.mu
	if rules := g.config(); rules.ClientIdleTimeout > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.setAlarm()
	}
	if application != nil {
		c.told = []pipeline.Setting{*application}
		c.startup = p.settings.With(application.Name, application.Value)
	}
	c.settings = c.startup
	params := c.greeting()
	s.Conn.OnDrain(c.poke)
	s.Handler = c
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clients[c] = struct{}{}; g.retired.Load() || r.config() != before && !mayStay(s, r.config()) {
		c.dismissal = errReconfigured
	}
	return params, nil
}

// isPlainName reports whether a server takes an application_name as it is.
func isPlainName(name string) bool {
	return len(name) <= wire.MaxName && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' })
}

func (r *Router) profile(ctx context.Context, g *group, startup []pipeline.Setting) (*profile, error) {
	var key strings.Builder
	for _, s := range startup {
		key.WriteString(s.Name + "\x00" + s.Value + "\x00")
	}
	ps := &g.profiles
	for {
		ps.mu.Lock()
		old, probing := ps.byKey[key.String()], ps.probing
		usable := old != nil && old.at > ps.since
		// While there is no primary, or someone is asking it, an old answer will do.
		if usable && (pipeline.Now()-old.at < profileLife || probing != nil || g.paused.Load() || g.cluster.topology.View().Primary < 0) {
			ps.mu.Unlock()
			return old, nil
		}
		if probing == nil {
			ps.probing = make(chan struct{})
			ps.mu.Unlock()
			p, err := r.probe(ctx, g, startup, !usable)
			if ps.store(key.String(), p); err != nil && usable && refusal(err) == nil {
				return old, nil
			}
			return p, refuseLogin(g.cluster, err)
		}
		ps.mu.Unlock()
		select {
		case <-probing:
		case <-ctx.Done():
			return nil, refuseLogin(g.cluster, ctx.Err())
		}
	}
}

// store ends a probe, which found p unless that is nil.
func (ps *profiles) store(key string, p *profile) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	close(ps.probing)
	if ps.probing = nil; p == nil {
		return
	}
	if ps.byKey == nil || len(ps.byKey) >= maxProfiles {
		ps.byKey = map[string]*profile{}
	}
	if ps.byKey[key] = p; key == "" {
		ps.plain.Store(p)
	}
}

// refuseLogin words a failure to reach a server.
func refuseLogin(cl *cluster, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, context.DeadlineExceeded) && cl.anyNode() == nil {
		err = errors.New(cl.problems())
	}
	e := refusal(err)
	if cause, ok := errors.AsType[*wire.Error](err); ok && cause.Code == codeTooMany {
		e = cause
	} else if e == nil {
		e = wire.Errorf("57P03", "the database server is down or takes no connections").WithHint(seeLog)
	}
	return fmt.Errorf("%w: %w", e, err) // the first is for the client, the whole for the log
}

func (r *Router) withQueueTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if timeout := r.config().Front.QueueTimeout; timeout > 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return ctx, func() {}
}

// probe logs in to a server. If patient, it waits for one as a request would.
func (r *Router) probe(ctx context.Context, g *group, startup []pipeline.Setting, patient bool) (*profile, error) {
	ctx, cancel := r.withQueueTimeout(ctx)
	defer cancel()
	for {
		n, err := g.cluster.awaitNode(ctx)
		if err != nil {
			return nil, err
		}
		p, err := g.probeNode(ctx, n, startup)
		if err == nil || refusal(err) != nil || !patient {
			return p, err
		}
		select {
		case <-time.After(loginRetry):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (g *group) probeNode(ctx context.Context, n *node, startup []pipeline.Setting) (*profile, error) {
	as := g.serverLogin()
	p := &profile{at: pipeline.Now()}
	l, err := g.cluster.dial(ctx, n.config(), as, g.db.name, startup...)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	g.db.client.Store(&as)
	p.params = slices.Clone(l.Params)
	for i, param := range p.params {
		if param.Name == "in_hot_standby" {
			p.params[i].Value = "off" // it describes us, not whichever node answered
		}
	}
	names := session.DefaultNames
	for _, s := range startup {
		names = append(names[:len(names):len(names)], s.Name)
	}
	sql := []string{"BEGIN ISOLATION LEVEL READ COMMITTED"}
	for _, name := range names {
		sql = append(sql, session.ReadSettingSQL(name))
	}
	ctx, cancel := g.cluster.withConnectTimeout(ctx)
	defer cancel()
	rows, err := l.Query(ctx, strings.Join(append(sql, "COMMIT"), ";"))
	if err != nil {
		return nil, err
	}
	var list []pipeline.Setting
	for i, row := range rows {
		if value := session.DecodeSetting([]byte(row[0])); i < len(session.DefaultNames) {
			p.defaults.Set(names[i], value)
		} else {
			list = withSetting(list, names[i], value, true)
		}
	}
	p.settings = session.StartupSettings(list)
	if plain := g.profiles.plain.Load(); plain != nil && len(startup) > 0 {
		p.defaults = plain.defaults
		// Some settings can be given at startup and never after.
		_, err = l.Query(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED;RESET ROLE;"+session.ReplaySQL(session.NoSettings, p.settings)+";COMMIT")
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
