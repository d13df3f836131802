// Package fleet carries questions to the other processes of a fleet, and brings their answers back.
//
// A sibling is a process on the same machine and port, as during a takeover. It is reached over an
// abstract Unix socket, and trusted if it runs as our user. A peer is an appliance in front.peers. It is
// reached on its client port, and trusted if it has front.peer_secret. A peer passes a question on to its siblings.
package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
)

// A Fleet is one process's view of the others. A nil *Fleet has no others.
type Fleet struct {
	config       func() *conf.Config
	handlers     map[string]handler // complete before Join
	onOverlapEnd []func()
	overlaps     atomic.Bool
	name         string // as operators see it
	address      string // on which siblings reach us, if any

	mu       sync.Mutex
	siblings map[string]bool // by address
	seen     recent
}

// New returns a Fleet that knows no sibling yet.
func New(config func() *conf.Config) *Fleet {
	f := &Fleet{config: config, handlers: map[string]handler{}, siblings: map[string]bool{}}
	meet.Handle(f, func(_ context.Context, address string) bool {
		if address != "" {
			f.addSibling(address)
		}
		return true
	})
	return f
}

// meet tells a sibling of our address.
var meet = Topic[string, bool]("meet")

// Join finds the siblings among the addresses, and makes this process known to them. It must precede
// both the first client and the first Accept.
func (f *Fleet) Join(ctx context.Context, name, own string, addresses []string) {
	f.name, f.address = name, own
	for _, address := range addresses {
		if isServed(ctx, address) {
			f.addSibling(address)
		}
	}
	ctx, stop := context.WithTimeout(ctx, greetingTimeout)
	defer stop()
	meet.Ask(ctx, f, Siblings, own) // one that does not answer is a sibling all the same
}

// Name returns the name under which operators see this process.
func (f *Fleet) Name() string {
	if f == nil {
		return ""
	}
	return f.name
}

// Overlaps reports whether there is a sibling.
func (f *Fleet) Overlaps() bool { return f != nil && f.overlaps.Load() }

// OnOverlapEnd has do called when the last sibling has gone, just before Overlaps says so. Call it before Join.
func (f *Fleet) OnOverlapEnd(do func()) { f.onOverlapEnd = append(f.onOverlapEnd, do) }

// HasOthers reports whether a question for Everyone may reach anyone.
func (f *Fleet) HasOthers() bool { return f.Overlaps() || f != nil && len(f.peers()) > 0 }

func (f *Fleet) peers() []string {
	front := &f.config().Front
	if front.PeerSecret == "" {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(front.Peers)))
}

func (f *Fleet) addSibling(address string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.siblings[address] = true
	f.overlaps.Store(true)
}

func (f *Fleet) knownSiblings() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.siblings))
}

// Run forgets siblings as they end, until ctx does.
func (f *Fleet) Run(ctx context.Context) {
	const interval = 500 * time.Millisecond
	for pipeline.Sleep(ctx, interval) {
		f.dropGone(ctx)
	}
}

// dropGone forgets the siblings that have ended. It holds the lock while it dials, or it could
// forget a new sibling that has just taken an old address. Such a dial never waits.
func (f *Fleet) dropGone(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.siblings, func(address string, _ bool) bool { return !isServed(ctx, address) })
	if len(f.siblings) == 0 && f.overlaps.Load() {
		for _, do := range f.onOverlapEnd {
			do()
		}
		f.overlaps.Store(false)
	}
}

// isServed reports whether a sibling listens at the address. In doubt it reports true.
func isServed(ctx context.Context, address string) bool {
	conn, err := DialSibling(ctx, address)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, ErrNoSibling)
}

// recent holds the ids of the questions of at least the last minute. The same question can
// arrive twice, for instance from its asker and through a sibling.
type recent struct {
	older, newer map[uint64]bool
	since        time.Duration
}

func (r *recent) add(id uint64, now time.Duration) (isNew bool) {
	if r.newer == nil || now-r.since > time.Minute {
		r.older, r.newer, r.since = r.newer, map[uint64]bool{}, now
	}
	isNew = !r.older[id] && !r.newer[id]
	r.newer[id] = true
	return isNew
}

// remember records a question's id, and reports whether it is seen for the first time.
func (f *Fleet) remember(id uint64) (isNew bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen.add(id, pipeline.Now())
}
