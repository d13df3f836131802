package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"pgtandem/bench/internal/driver"
)

// A load is clients that repeat a transaction until told to finish.
type load interface {
	pid() int
	startRecording()
	stopRecording()
	// finish tells the clients to stop after their present transaction.
	finish()
	// done is closed once all have stopped. Only then may failure and result be called.
	done() <-chan struct{}
	failure() error
	// result returns the recorded transactions, and the number of all.
	result() (*driver.Histogram, int, error)
	// abort ends the load if need be, and frees what it holds.
	abort()
}

type driverLoad struct{ *driver.Load }

func (l driverLoad) pid() int              { return os.Getpid() }
func (l driverLoad) startRecording()       { l.Recording.Store(true) }
func (l driverLoad) stopRecording()        { l.Recording.Store(false) }
func (l driverLoad) finish()               { l.Finish() }
func (l driverLoad) done() <-chan struct{} { return l.Done }
func (l driverLoad) failure() error        { return l.Err }
func (l driverLoad) abort()                { l.Abort() }

func (l driverLoad) result() (*driver.Histogram, int, error) {
	return &l.Latencies, int(l.Total.Load()), nil
}

// within bounds a step that hangs if it takes longer.
func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("hung: cut off after %s", limit))
}

// startDriver returns once every client has been served.
func (b *bench) startDriver(ctx context.Context, target *driver.Target, clients int, script driver.Script) (load, error) {
	ctx, cancel := within(ctx, b.deadline)
	defer cancel()
	crowd, err := target.Gather(ctx, clients, script)
	if err != nil {
		return nil, err
	}
	l := crowd.Start(script)
	select {
	case <-l.Served:
		return driverLoad{l}, nil
	case <-l.Done:
		err = l.Err
	case <-ctx.Done():
		err = fmt.Errorf("%w, before every client was served", context.Cause(ctx))
	}
	l.Abort()
	return nil, err
}

// keepRunning lets time pass, during which the load must not end.
func keepRunning(ctx context.Context, l load, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-l.done():
		return cmp.Or(l.failure(), errors.New("the load ended early"))
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drain waits for the clients to complete their transactions.
func (b *bench) drain(ctx context.Context, l load) (*driver.Histogram, int, error) {
	ctx, cancel := within(ctx, b.deadline)
	defer cancel()
	l.finish()
	select {
	case <-l.done():
	case <-ctx.Done():
		return nil, 0, fmt.Errorf("%w, with transactions still open", context.Cause(ctx))
	}
	if err := l.failure(); err != nil {
		return nil, 0, err
	}
	return l.result()
}
