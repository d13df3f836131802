package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"pgtandem/bench/checked"
	"pgtandem/deploy/sandbox"
)

// An injection does its damage and repairs it. Unless it sets the result's
// tolerance, clients must notice nothing.
type injection func(context.Context, *soak, *result) error

type fault struct {
	name   string
	inject injection
}

var faults = []fault{
	{"replica killed", onReplica(kill, start)},
	{"replica stopped", onReplica(stop, start)},
	{"replica frozen", onReplica(freeze, start)},
	{"replica cut off", onReplica(cut, heal)},
	{"replay paused", onReplica(pauseReplay, resumeReplay)},
	{"primary killed", onPrimary(kill, start)},
	{"primary frozen", onPrimary(freeze, start)},
	{"primary cut off", onPrimary(cut, heal)},
	{"switchover", switchover},
	{"reload", reload},
	{upgradeName, upgrade},
	{"backends terminated", terminate},
	{"clients vanished", vanish},
	{"commit default", changeCommitDefault},
	{"isolation default", changeIsolationDefault},
	{"migration", migrate},
	{"role revoked", revoke},
	{"readers stalled", stall},
}

// An action is done to one node.
type action func(context.Context, *soak, *sandbox.Node) error

func kill(_ context.Context, _ *soak, n *sandbox.Node) error           { return n.Kill() }
func stop(ctx context.Context, _ *soak, n *sandbox.Node) error         { return n.Stop(ctx) }
func freeze(_ context.Context, _ *soak, n *sandbox.Node) error         { return n.Freeze() }
func start(ctx context.Context, _ *soak, n *sandbox.Node) error        { return n.Start(ctx) }
func cut(_ context.Context, s *soak, n *sandbox.Node) error            { s.relays[n].Cut(); return nil }
func heal(_ context.Context, s *soak, n *sandbox.Node) error           { s.relays[n].Heal(); return nil }
func pauseReplay(ctx context.Context, _ *soak, n *sandbox.Node) error  { return n.PauseReplay(ctx) }
func resumeReplay(ctx context.Context, _ *soak, n *sandbox.Node) error { return n.ResumeReplay(ctx) }

// linger sleeps for a random time, from 300 ms up to most.
func (s *soak) linger(ctx context.Context, most time.Duration) error {
	const least = 300 * time.Millisecond
	return sleep(ctx, least+time.Duration(s.random.Int64N(int64(most-least))))
}

// onReplica damages a replica for a random time, which may be shorter or longer than the monitor's timeout and max_lag.
func onReplica(damage, repair action) injection {
	return func(ctx context.Context, s *soak, _ *result) error {
		n := s.replicas()[s.random.IntN(2)]
		if err := damage(ctx, s, n); err != nil {
			return err
		}
		return errors.Join(s.linger(ctx, 7*time.Second), repair(ctx, s, n))
	}
}

// onPrimary promotes a replica. The old primary then comes back unfenced for a
// while before it rejoins.
func onPrimary(damage, repair action) injection {
	return func(ctx context.Context, s *soak, r *result) error {
		// A turn in flight has one of the pool's connections.
		r.allowed = tolerance{codes: []string{"40001", "08007"}, errors: poolSize}
		old := s.primary
		if err := damage(ctx, s, old); err != nil {
			return err
		}
		if err := s.linger(ctx, 3*time.Second); err != nil {
			return err
		}
		if err := s.promote(ctx, r, func() error { return nil }); err != nil {
			return err
		}
		if err := s.load.Settle(ctx); err != nil {
			return err
		}
		before, err := s.scrape(ctx)
		if err := errors.Join(err, repair(ctx, s, old), s.linger(ctx, 4*time.Second)); err != nil {
			return err
		}
		after, err := s.scrape(ctx)
		if err != nil {
			return err
		}
		if turns := after.turns(old) - before.turns(old); turns != 0 {
			return fmt.Errorf("the old primary %s got %v requests", old.Name, turns)
		}
		return old.Follow(ctx, s.primary)
	}
}

// promote replaces a primary that acknowledges nothing any more, calls then, and
// times the first write.
func (s *soak) promote(ctx context.Context, r *result, then func() error) error {
	var written time.Time
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		err := s.load.Await(ctx, 0, 1)
		written = time.Now()
		return err
	})
	group.Go(func() error {
		promoted, err := s.cluster.Failover(ctx, s.primary)
		if err != nil {
			return err
		}
		s.primary = promoted
		return then()
	})
	if err := group.Wait(); err != nil {
		return err
	}
	r.promoted, r.firstWrite = true, max(0, written.Sub(s.primary.Promoted()))
	return nil
}

func switchover(ctx context.Context, s *soak, r *result) error {
	console, err := pgconn.Connect(ctx, s.consoleDSN())
	if err != nil {
		return err
	}
	defer console.Close(ctx)
	if err := console.Exec(ctx, "PAUSE").Close(); err != nil {
		return err
	}
	old := s.primary
	if err := old.Stop(ctx); err != nil {
		return err
	}
	if err := s.promote(ctx, r, func() error { return console.Exec(ctx, "RESUME").Close() }); err != nil {
		return err
	}
	return old.Follow(ctx, s.primary)
}

// reload shrinks the pools and adds a user, and then undoes both. That user's
// login shows when a reload has happened.
func reload(ctx context.Context, s *soak, _ *result) error {
	for _, pool := range []int{5 + s.random.IntN(poolSize-5), poolSize} {
		admitted := pool != poolSize
		if err := errors.Join(s.configure(pool, admitted), s.proxy.Process.Signal(syscall.SIGHUP)); err != nil {
			return err
		}
		err := until(ctx, "the reload", func(ctx context.Context) (bool, error) {
			conn, err := pgconn.Connect(ctx, s.dsn(sandbox.OtherUser, sandbox.OtherPassword, sandbox.Database))
			if err != nil {
				return !admitted, nil
			}
			return admitted, conn.Close(ctx)
		})
		if err := errors.Join(err, s.linger(ctx, 2*time.Second)); err != nil {
			return err
		}
	}
	return nil
}

const upgradeName = "upgrade"

// upgrade replaces the process three times, with listeners among its clients. The second time is during a PAUSE.
func upgrade(ctx context.Context, s *soak, _ *result) error {
	const listeners = 20
	listening, err := checked.Start(ctx, checked.Options{DSNs: []string{s.appDSN()}, Clients: listeners, Listeners: listeners, Think: 100 * time.Millisecond})
	if err != nil {
		return err
	}
	defer listening.Stop()
	onConsole := func(command string) error {
		console, err := pgconn.Connect(ctx, s.consoleDSN())
		if err != nil {
			return err
		}
		return errors.Join(console.Exec(ctx, command).Close(), console.Close(ctx))
	}
	// A listener's transaction does not move, so the old process may not end before the pause does.
	replace := func(meanwhile func() error) error {
		old := s.proxy
		err := s.launch(ctx)
		if s.proxy == old {
			return err
		}
		ended := make(chan error)
		go func() { ended <- end(old) }()
		return errors.Join(err, meanwhile(), <-ended)
	}
	nothing := func() error { return nil }
	resume := func() error { return errors.Join(s.linger(ctx, 4*time.Second), onConsole("RESUME")) }
	if err := errors.Join(replace(nothing), onConsole("PAUSE"), replace(resume), replace(nothing)); err != nil {
		return err
	}
	_, err = listening.AwaitNotifications(ctx)
	return errors.Join(err, tolerance{}.check(listening.Stop()), listening.Verify(ctx, s.primaryDSN()))
}

// terminate ends a node's pooled connections, several times over. As on a direct
// connection, a client that was using one is told so and disconnected. A backend
// that waits for its standby ends without saying why, which fails the turn instead.
func terminate(ctx context.Context, s *soak, r *result) error {
	r.allowed.codes = []string{"57P01", "08007", "40001"}
	for range 5 {
		rows, err := s.cluster.Nodes[s.random.IntN(3)].Query(ctx, "postgres",
			"select pg_terminate_backend(pid) from pg_stat_activity where usename = '"+sandbox.AppUser+"'")
		r.allowed.errors += len(rows)
		r.allowed.disconnects += len(rows)
		if err := errors.Join(err, s.linger(ctx, time.Second)); err != nil {
			return err
		}
	}
	return nil
}

// vanish drops clients without a goodbye. Their reads must be cancelled and
// their transactions rolled back.
func vanish(ctx context.Context, s *soak, _ *result) error {
	const (
		read  = "select pg_sleep(600) as vanishing"
		write = "begin; insert into checked_writes as vanishing values (0, 0, 0)"
	)
	busy := func(what string, want int) error {
		return until(ctx, what, func(ctx context.Context) (bool, error) {
			n, err := s.sessions(ctx, "state <> 'idle' and query like '%as vanishing%'")
			return n == want, err
		})
	}
	var sockets []net.Conn
	for _, sql := range []string{read, read, write, write} {
		conn, err := pgconn.Connect(ctx, s.appDSN())
		if err != nil {
			return err
		}
		defer conn.Conn().Close()
		sockets = append(sockets, conn.Conn())
		conn.Exec(context.WithoutCancel(ctx), sql) // sends it, and the answer is never read
		// One at a time, or the reads might share a server connection.
		if err := busy("a vanishing client's request to start", len(sockets)); err != nil {
			return err
		}
	}
	for i, socket := range sockets {
		// Half of them end with a reset.
		if err := errors.Join(socket.(*net.TCPConn).SetLinger(i%2-1), socket.Close()); err != nil {
			return err
		}
	}
	if err := busy("the work of vanished clients to end", 0); err != nil {
		return err
	}
	rows, err := s.primary.Query(ctx, sandbox.Database, "select from checked_writes where run = 0")
	if len(rows) > 0 {
		return errors.New("the transaction of a vanished client was committed")
	}
	return err
}
