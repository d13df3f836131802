package login

import (
	"sync"
	"time"

	"pgtandem/router/session"
)

const (
	// profileLife is how long a login may be answered without asking a server, while
	// the monitor sees no change. unwatchedLife is the same while it cannot look.
	profileLife   = 30 * time.Second
	unwatchedLife = time.Second
	// maxProfiles is how many sets of startup settings an account remembers.
	maxProfiles = 1000
)

// An answer is what a probe found.
type answer struct {
	*session.Profile
	moment
	version uint64        // of the account's facts
	expires time.Duration // when the password does; 0 means never
	single  bool          // a trigger decides on each login, so it serves no other
}

// A flight is a probe that is under way.
type flight struct {
	done chan struct{}
	// failure is set before done is closed, if no server could be asked.
	failure error
}

// A demand is what a login needs of an answer.
type demand struct {
	moment         // of its arrival
	version uint64 // of the account's facts
	life    time.Duration
}

// profiles is an account's cache of answers, by startup settings. It does no I/O.
type profiles struct {
	mu      sync.Mutex
	byKey   map[string]answer
	since   time.Duration // older ones have expired
	flights map[string]*flight
}

func (ps *profiles) expire(now time.Duration) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.since = now
}

// find returns the profile for a key, unless something is known to have changed
// since. If that is nil or too old, it also returns a flight. With mine, the caller
// has to make that probe, and call land.
func (ps *profiles) find(key string, d demand) (p *session.Profile, f *flight, mine bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	old := ps.byKey[key]
	if old.at > ps.since && old.logins >= d.logins && old.version >= d.version && (old.expires == 0 || d.at < old.expires) {
		p = old.Profile
	}
	switch f = ps.flights[key]; {
	case p != nil && !old.single && d.at-old.at < d.life:
		return p, nil, false
	case old.single:
		return nil, &flight{done: make(chan struct{})}, true
	case f != nil:
		return p, f, false
	}
	if ps.flights == nil {
		ps.flights = map[string]*flight{}
	}
	ps.flights[key] = &flight{done: make(chan struct{})}
	return p, ps.flights[key], true
}

// land ends a flight, and keeps its answer if that has a profile.
func (ps *profiles) land(key string, f *flight, found answer) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	close(f.done)
	if ps.flights[key] == f {
		delete(ps.flights, key)
	}
	if found.Profile == nil || found.at < ps.byKey[key].at {
		return
	}
	if ps.byKey == nil || len(ps.byKey) >= maxProfiles {
		ps.byKey = map[string]answer{}
	}
	ps.byKey[key] = found
}
