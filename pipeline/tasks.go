package pipeline

import (
	"context"
	"sync"
	"time"
)

// Tasks owns goroutines that may be started at any time, from any goroutine.
type Tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

// NewTasks returns an owner of no goroutines yet. Stop must follow.
func NewTasks() *Tasks {
	t := new(Tasks)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Context returns the context that ends when Stop is called.
func (t *Tasks) Context() context.Context { return t.ctx }

// Go runs f on a new goroutine, unless Stop has been called. It never blocks.
// f must return soon after its context has ended.
func (t *Tasks) Go(f func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.running.Go(func() { f(t.ctx) })
	}
}

// Start is Go for a task that can also be ended by itself, with stop.
func (t *Tasks) Start(f func(context.Context)) (stop context.CancelFunc) {
	ctx, stop := context.WithCancel(t.ctx)
	t.Go(func(context.Context) { f(ctx) })
	return stop
}

// Stop ends the context, and waits for all the goroutines.
func (t *Tasks) Stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// PollInterval is the pause between two checks of Poll.
const PollInterval = 10 * time.Millisecond

// Poll reports whether done came true before ctx ended.
func Poll(ctx context.Context, done func() bool) bool {
	for !done() {
		if !Sleep(ctx, PollInterval) {
			return false
		}
	}
	return true
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// WithTimeout is context.WithTimeout for a configured limit, where 0 means none.
func WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}
