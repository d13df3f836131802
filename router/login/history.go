package login

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/router/session"
)

// ErrRoleReplaced means that the account's name now belongs to another role. The
// account opens no more connections, and a new one has to take its place.
var ErrRoleReplaced = errors.New("the role was dropped or renamed, and another has its name")

// An Origin is how a pooled connection began.
type Origin struct {
	// Defaults are those of the connection while it has no client's settings. After
	// a reload they may be wrong.
	Defaults session.Defaults
	Given    *session.Given
	// LoginTrigger means that an event trigger may have given the session state that
	// no reset brings back.
	LoginTrigger bool

	version uint64 // of the account's facts
	reloads uint64
}

// A moment is when a login began, by the clock and by the cluster's topology.Changes.
type moment struct {
	at              time.Duration
	logins, reloads uint64
}

// A sighting is the facts that one login found.
type sighting struct {
	*facts
	moment
	version uint64
}

// history follows the facts that an account's logins find. It does no I/O.
type history struct {
	version  atomic.Uint64 // rises whenever they differ from the last, and at the first after a reload
	replaced atomic.Bool

	mu     sync.Mutex
	latest sighting // its facts are nil before the first login
}

func (h *history) last() sighting {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latest
}

// record takes the facts of a login, and returns their version. That is an outdated
// one if a later login has found other facts.
func (h *history) record(f *facts, began moment) (version uint64, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch last := h.latest; {
	case h.replaced.Load() || last.facts != nil && f.role != last.role:
		h.replaced.Store(true)
		return 0, ErrRoleReplaced
	case last.facts != nil && f.equal(last.facts) && began.reloads == last.reloads:
		if began.at > last.at {
			h.latest = sighting{f, began, last.version}
		}
	case began.at < last.at:
		return 0, nil
	default:
		h.latest = sighting{f, began, h.version.Add(1)}
	}
	return h.latest.version, nil
}
