package memory

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Budget counts bytes against a limit, and keeps a queue of those who wait for
// room. It allocates nothing itself.
type Budget struct {
	limit int

	mu      sync.Mutex
	used    int
	lasting int      // of used, what is in accounts
	queue   []*Claim // urgent ones first, and otherwise in order of arrival
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int) *Budget { return &Budget{limit: limit} }

// Limit returns the size of the budget.
func (b *Budget) Limit() int { return b.limit }

// Usage returns the bytes in use, which may exceed the limit, and how many claims wait.
func (b *Budget) Usage() (used, waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used, len(b.queue)
}

// Exceeded reports whether more is in use than the limit.
func (b *Budget) Exceeded() bool {
	used, _ := b.Usage()
	return used > b.limit
}

// nextLocked returns the claim whose turn it is, or nil. It skips a claim that would
// not fit even if all other claims were empty, so that it does not block the queue.
func (b *Budget) nextLocked() *Claim {
	for _, c := range b.queue {
		if c.wanted <= b.limit-b.lasting {
			return c
		}
	}
	return nil
}

func (b *Budget) unlockAndWake() {
	var wake func()
	if c := b.nextLocked(); c != nil && b.used+c.wanted <= b.limit {
		wake, c.wake = c.wake, nil
	}
	b.mu.Unlock()
	if wake != nil {
		wake()
	}
}

// A Claim is one user's part of a budget. It is for one goroutine at a time, and
// must not be copied once it has waited.
type Claim struct {
	budget *Budget
	held   int
	queued bool

	// Guarded by the budget's mutex.
	wanted int
	urgent bool
	wake   func()
}

// NewClaim returns a claim that holds nothing.
func (b *Budget) NewClaim() Claim { return Claim{budget: b} }

// Held returns the bytes that the claim counts for.
func (c *Claim) Held() int { return c.held }

// Set counts bytes that are in use already, whether or not they fit.
func (c *Claim) Set(bytes int) {
	if b := c.budget; bytes != c.held {
		b.mu.Lock()
		b.used, c.held = b.used+bytes-c.held, bytes
		b.unlockAndWake()
	}
}

// Grow adds bytes to the claim if they fit and it is the claim's turn. Otherwise
// the claim has a place in the queue, until Grow succeeds or Withdraw is called,
// and wake is called once when it is worth trying again. wake must not block, and
// its caller may hold any lock but the budget's.
func (c *Claim) Grow(bytes int, urgent bool, wake func()) bool {
	b := c.budget
	b.mu.Lock()
	defer b.unlockAndWake()
	if !c.queued {
		at := len(b.queue)
		for urgent && at > 0 && !b.queue[at-1].urgent {
			at--
		}
		b.queue = slices.Insert(b.queue, at, c)
		c.queued, c.urgent = true, urgent
	}
	c.wanted, c.wake = bytes, wake
	if b.nextLocked() != c || b.used+bytes > b.limit {
		return false
	}
	b.used, c.held = b.used+bytes, c.held+bytes
	c.leaveLocked()
	return true
}

// Withdraw gives up the claim's place in the queue, if it has one.
func (c *Claim) Withdraw() {
	if c.queued {
		c.budget.mu.Lock()
		c.leaveLocked()
		c.budget.unlockAndWake()
	}
}

func (c *Claim) leaveLocked() {
	c.budget.queue = slices.DeleteFunc(c.budget.queue, func(other *Claim) bool { return other == c })
	c.queued, c.wake = false, nil
}

// An Account is the part of a budget that long-lived data of one kind takes, such as
// prepared statements. It has no queue: callers check Free, and refuse what does not fit.
type Account struct {
	budget *Budget
	limit  int
	used   atomic.Int64
}

// Add counts bytes, or gives them back if they are negative.
func (a *Account) Add(bytes int) {
	a.used.Add(int64(bytes))
	b := a.budget
	b.mu.Lock()
	b.used, b.lasting = b.used+bytes, b.lasting+bytes
	b.unlockAndWake()
}

// Used returns the bytes in the account.
func (a *Account) Used() int { return int(a.used.Load()) }

// Free returns what is left, which may be negative.
func (a *Account) Free() int { return a.limit - a.Used() }
