package frontpool

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
)

// This file finds the sibling that is to have our clients, and asks them to move there.

const (
	// Clients are asked to halt one by one, and only while few are moving. More would wait for
	// each other, and take the processors from those that are being served.
	haltInterval  = time.Millisecond
	maxMoving     = 2
	maxRehearsals = 4
	// retryPause follows a move that has failed.
	retryPause = time.Second
)

// These say why there is no successor.
var (
	ErrAlone        = errors.New("no other process is ready to take over")
	ErrIncompatible = errors.New("the other process cannot take our clients")
)

var (
	errLockedOut   = errors.New("this process cannot log in for them either")
	errCalledOff   = errors.New("the hand-over was called off")
	errAllStopping = fmt.Errorf("%w: it is stopping too", ErrAlone)
)

// halting is a client's place in a hand-over.
type halting uint8

const (
	notHalting    halting = iota
	haltingOrStay         // it has been asked to move, and stays for as long as it is pinned
	haltingOrEnd          // it has been asked to move, and ends if it is pinned
	lockedOut             // no process can log in for it any more, so it needs the connections of this one
	unwelcome             // the successor's configuration has no place for it
)

// A Successor is a sibling that takes clients.
type Successor struct{ address string }

// handOver is how the moves are going.
type handOver struct {
	mu        sync.Mutex
	successor string // its address; empty while there is none
	failure   error  // of the latest move that has failed
	failedAt  time.Duration
	moved     int
	longest   time.Duration // that a client has stood still
}

func (h *handOver) address() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.successor
}

func (h *handOver) setAddress(address string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.successor = address
}

// recentFailure returns that of a move, until it is time to try again.
func (h *handOver) recentFailure() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if pipeline.Now()-h.failedAt > retryPause {
		return nil
	}
	return h.failure
}

func (f *Front) noteMove(took time.Duration, err error) {
	h := &f.handOver
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil:
		f.stats.handedOver.Inc()
		h.moved, h.longest = h.moved+1, max(h.longest, took)
	case errors.Is(err, errCalledOff), errors.Is(err, pipeline.ErrNotServed), errors.Is(err, pipeline.ErrClientGone):
	default:
		f.stats.failedMoves.Inc()
		if pipeline.Now()-h.failedAt > retryPause {
			f.log.Warn("cannot hand a client over, so it stays here for now", "error", err)
		}
		h.failure, h.failedAt = err, pipeline.Now()
	}
}

// Moved returns how many clients have been handed over, and the longest that one has stood still for it.
func (f *Front) Moved() (clients int, longestPause time.Duration) {
	f.handOver.mu.Lock()
	defer f.handOver.mu.Unlock()
	return f.handOver.moved, f.handOver.longest
}

// FindSuccessor asks the siblings. An error other than ErrAlone and ErrIncompatible means that one does not answer.
func (f *Front) FindSuccessor(ctx context.Context) (Successor, error) {
	failure := ErrAlone
	for _, address := range f.siblings {
		said, err := f.askStance(ctx, address)
		if err == nil && said == tooOld || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
			said, err = f.askStance(ctx, address) // one that is just ending hangs up too, but only once
		}
		switch {
		case errors.Is(err, fleet.ErrNoSibling):
		case said == stopping:
			if address == f.handOver.address() {
				failure = errAllStopping
			}
		case err != nil:
			failure = fmt.Errorf("the other process does not answer: %w", err)
		case said == willing:
			return Successor{address}, nil
		case said == tooOld:
			failure = fmt.Errorf("%w: its version has no hand-over", ErrIncompatible)
		default:
			failure = fmt.Errorf("%w: it does not know the hand-over format %d", ErrIncompatible, f.moveFormat)
		}
	}
	return Successor{}, failure
}

func (f *Front) askStance(ctx context.Context, address string) (stance, error) {
	ctx, stop := context.WithTimeout(ctx, moveTimeout)
	defer stop()
	m, said, err := f.dialMove(ctx, address)
	if err == nil {
		m.Close()
	}
	return said, err
}

// HandOver moves the clients that have nothing on a server, and has the others follow when that is so. It returns the
// first failure, after which those that are left stay. From now on this process takes nobody's clients.
func (f *Front) HandOver(ctx context.Context, to Successor) error {
	f.leaving.Store(true)
	f.handOver.setAddress(to.address)
	err := f.askToMove(ctx, to.address, haltingOrStay)
	pipeline.Poll(ctx, func() bool { return f.roster.countMoving() == 0 })
	return errors.Join(err, f.handOver.recentFailure())
}

// CallOff undoes HandOver for the clients that are still here.
func (f *Front) CallOff() {
	f.handOver.setAddress("")
	f.roster.forgetRefusals()
	f.leaving.Store(false)
}

// ReclaimSockets undoes what a successor that has died did to the paths of Unix sockets.
func (f *Front) ReclaimSockets() {
	for _, l := range f.listeners {
		l.reclaim()
	}
}

// canMove is for a client in a locked roster. Go cannot export the state of TLS.
func (c *client) canMove() bool {
	_, ok := c.Handler.(pipeline.Mover)
	return ok && c.Conn.TLS() == nil && c.halting < lockedOut && !c.dismissed
}

// askToMove takes the clients who have not been asked so much yet.
func (f *Front) askToMove(ctx context.Context, address string, how halting) error {
	was := map[*client]halting{}
	clients := f.roster.pick(func(c *client) bool {
		if c.canMove() && c.halting < how {
			was[c] = c.halting
			return true
		}
		return false
	})
	refusals, err := f.rehearse(ctx, address, clients)
	for _, c := range clients {
		for wait := true; wait; wait = f.roster.countMoving() >= maxMoving {
			if !pipeline.Sleep(ctx, haltInterval) {
				return ctx.Err()
			}
		}
		if failure := f.handOver.recentFailure(); failure != nil {
			return failure
		}
		switch refusal := refusals[userInDatabase{c.User, c.Database}]; {
		case errors.Is(refusal, pipeline.ErrNotServed):
			f.roster.setHalting(c, was[c], unwelcome)
		case errors.Is(refusal, errLockedOut):
			f.roster.setHalting(c, was[c], lockedOut)
		case refusal == nil && f.roster.setHalting(c, was[c], how):
			f.halt(c, how == haltingOrEnd)
		}
	}
	return err
}

func (f *Front) halt(c *client, endIfPinned bool) {
	defer f.confine(c)
	if mover, ok := c.Handler.(pipeline.Mover); ok {
		mover.Halt(endIfPinned)
	}
}

type userInDatabase struct{ user, database string }

// rehearse has the successor log in for each user and database, so that no client stands still for that, or
// for a successor that cannot serve it. It returns the refusals, and one of them that may pass.
func (f *Front) rehearse(ctx context.Context, address string, clients []*client) (map[userInDatabase]error, error) {
	examples := map[userInDatabase]*client{}
	for _, c := range clients {
		examples[userInDatabase{c.User, c.Database}] = c
	}
	var mu sync.Mutex
	var rehearsals errgroup.Group
	rehearsals.SetLimit(maxRehearsals)
	refusals := map[userInDatabase]error{}
	for key, c := range examples {
		rehearsals.Go(func() error {
			err := c.rehearse(ctx, address)
			if err == nil {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			if refusals[key] = err; errors.Is(err, pipeline.ErrNotServed) || errors.Is(err, errLockedOut) {
				f.log.Warn("the other process does not take some clients", "user", key.user, "database", key.database, "error", err)
				return nil
			}
			return fmt.Errorf("the other process cannot serve user %q in database %q: %w", key.user, key.database, err)
		})
	}
	err := rehearsals.Wait()
	return refusals, err
}

func (c *client) rehearse(ctx context.Context, address string) error {
	offering, stop := context.WithTimeout(ctx, moveTimeout)
	defer stop()
	m, err := c.offer(offering, address, nil)
	if err == nil {
		return m.Close()
	}
	if own := c.front.adopter; own != nil && !errors.Is(err, pipeline.ErrNotServed) {
		trying, stop := context.WithTimeout(ctx, moveTimeout)
		defer stop()
		if own.Expect(trying, &c.Session) != nil && trying.Err() == nil {
			return fmt.Errorf("%w: %w", errLockedOut, err)
		}
	}
	return err
}
