package driver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Crowd is clients that are logged in.
type Crowd []*Conn

// Gather logs in so many clients, a few at a time, and prepares them for a script.
func (t *Target) Gather(ctx context.Context, clients int, s Script) (Crowd, error) {
	crowd := make(Crowd, clients)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i := range crowd {
		group.Go(func() (err error) {
			if crowd[i], err = t.connect(groupCtx, i, s); err != nil {
				return fmt.Errorf("client %d of %d: %w", i+1, clients, err)
			}
			return nil
		})
	}
	err := group.Wait()
	if err == nil && s.tenants {
		err = crowd.becomeTenants(ctx)
	}
	if err == nil && len(s.prepare) > 0 {
		err = crowd.Run(ctx, Script{run: func(c *Conn) error { return c.prepare(s) }}, 1)
	}
	if err != nil {
		crowd.Close()
		return nil, err
	}
	return crowd, nil
}

// Storm logs in so many clients at once, each of which runs a script once. It
// returns those that got through, and the errors of the others.
func (t *Target) Storm(ctx context.Context, clients int, s Script) (crowd Crowd, refusals []error) {
	var mu sync.Mutex
	var group sync.WaitGroup
	gate := make(chan struct{})
	for i := range clients {
		group.Go(func() {
			<-gate
			c, err := t.connect(ctx, i, s)
			if err == nil {
				err = Crowd{c}.Run(ctx, s, 1)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				refusals = append(refusals, err)
			} else {
				crowd = append(crowd, c)
			}
		})
	}
	close(gate)
	group.Wait()
	return crowd, refusals
}

// Close hangs up. Closing twice is harmless.
func (crowd Crowd) Close() {
	for _, c := range crowd {
		if c != nil {
			c.Close()
		}
	}
}

// Statements returns how many have been answered. The clients must be at rest.
func (crowd Crowd) Statements() (n int64) {
	for _, c := range crowd {
		n += c.statements
	}
	return n
}

// each runs work for all clients at once. The first error, or the end of the
// context, closes the crowd.
func (crowd Crowd) each(ctx context.Context, work func(*Conn) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(ctx, crowd.Close)()
	var group sync.WaitGroup
	for _, c := range crowd {
		group.Go(func() {
			if err := work(c); err != nil {
				fail(err)
			}
		})
	}
	group.Wait()
	if ctx.Err() != nil {
		crowd.Close()
	}
	return context.Cause(ctx)
}

// Run has each client run a script so many times. An error closes the crowd.
func (crowd Crowd) Run(ctx context.Context, s Script, times int) error {
	return crowd.each(ctx, func(c *Conn) error {
		for range times {
			if err := s.run(c); err != nil {
				return err
			}
		}
		return nil
	})
}

// Load is a crowd that repeats a script without a pause.
type Load struct {
	// Latencies holds the transactions that ended while Recording was set.
	Latencies Histogram
	Recording atomic.Bool
	// Served is closed once every client has completed a transaction.
	Served chan struct{}
	// Done is closed once all clients have stopped. Then Err and Total are valid.
	Done  chan struct{}
	Err   error
	Total atomic.Int64 // of transactions, recorded or not

	finishing atomic.Bool
	abort     context.CancelCauseFunc
}

// Start begins a load. The caller must call Abort in the end.
func (crowd Crowd) Start(s Script) *Load {
	ctx, abort := context.WithCancelCause(context.Background())
	l := &Load{Served: make(chan struct{}), Done: make(chan struct{}), abort: abort}
	var served atomic.Int64
	epoch := time.Now()
	go func() {
		defer close(l.Done)
		defer crowd.Close()
		l.Err = crowd.each(ctx, func(c *Conn) error {
			var count int64
			for start := time.Since(epoch); !l.finishing.Load(); {
				if err := s.run(c); err != nil {
					return err
				}
				end := time.Since(epoch)
				if l.Recording.Load() {
					l.Latencies.Add(end - start)
				}
				count++
				if count == 1 && served.Add(1) == int64(len(crowd)) {
					close(l.Served)
				}
				start = end
			}
			l.Total.Add(count)
			return nil
		})
	}()
	return l
}

// Finish tells the clients to stop after their present transaction.
func (l *Load) Finish() { l.finishing.Store(true) }

// Abort hangs up, and waits until the clients have stopped.
func (l *Load) Abort() {
	l.Finish()
	l.abort(errors.New("aborted"))
	<-l.Done
}
