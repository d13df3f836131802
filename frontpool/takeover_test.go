package frontpool

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

func (r *rig) successor() *rig {
	return start(r.t, r.config.Front.Auth, "", func(f *conf.Front) { f.Listen = []string{r.Addrs()[0].String(), r.Addrs()[1].String()} })
}

func (r *rig) drain(ctx context.Context) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.BeginDrain(nil).Finish(ctx)
	}()
	return done
}

func TestDrain(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthMD5, "")
	idle, silent, late := r.bare(), r.raw(), r.raw(hello("plain", "app"))
	defer idle.Close()
	salt := next[*pgproto3.AuthenticationMD5Password](late).Salt
	done := r.drain(t.Context())
	(&rawClient{idle, t, pgproto3.NewFrontend(idle, idle)}).expectFatal("57P01")
	if _, err := r.try(""); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a new connection: %v", err)
	}
	silent.expectFatal("57P03")
	select {
	case <-done:
		t.Fatal("the drain left a login behind")
	default:
	}
	begun := time.Now()
	late.send(wire.Append(nil, &pgproto3.PasswordMessage{Password: secret.MD5Response("plain", password, salt)}))
	next[*pgproto3.ReadyForQuery](late)
	late.send(wire.Append(nil, &pgproto3.Query{String: "first"}))
	switch m := next[pgproto3.BackendMessage](late).(type) {
	case *pgproto3.CommandComplete:
		late.expectFatal("57P01")
	case *pgproto3.ErrorResponse: // which is right only if the machine made the query late
		if waited := time.Since(begun); m.Code != "57P01" || waited < newcomerGrace {
			t.Errorf("a newcomer got %s after %v", m.Code, waited)
		}
	default:
		t.Errorf("a newcomer got %T", m)
	}
	testkit.Await(t, done)
}

func TestDrainingClientCanBeCancelledThroughTheSuccessor(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthTrust, "")
	busy := r.connect("dbname=stubborn")
	testkit.Must(t, ping(t, busy))
	successor := r.successor()
	ctx, giveUp := context.WithCancel(t.Context())
	done := r.drain(ctx)
	testkit.Await(t, r.accepted)
	peer := start(t, conf.AuthTrust, "", func(f *conf.Front) { f.Peers = []string{r.Addrs()[0].String()} })
	successor.expectCancel(r, busy)
	peer.expectCancel(r, busy)

	giveUp()
	testkit.Await(t, done)
	testkit.Must(t, ping(t, busy))
	r.stop()
	if ping(t, busy) == nil {
		t.Error("the client outlived Serve")
	}
}

func TestTakeoverLosesNoConnection(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthTrust, "")
	var served atomic.Int64
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for _, dsn := range []string{r.dsn(""), r.dsn(""), r.dsn(""), r.dsn(r.local())} {
		load.Go(func() {
			for ctx.Err() == nil {
				begun := time.Now()
				conn, err := pgconn.Connect(t.Context(), dsn)
				if err == nil {
					err = errors.Join(ping(t, conn), conn.Close(t.Context()))
				}
				if code := testkit.SQLState(err); (code == "57P01" || code == "57P03") && time.Since(begun) >= newcomerGrace {
					continue // a drain may send away a client that the machine made so slow
				}
				if err != nil {
					t.Error(err)
					return
				}
				served.Add(1)
			}
		})
	}
	for range 3 {
		successor := r.successor()
		if got := successor.logged.Count("another process serves"); got != 2 {
			t.Errorf("log: %s", successor.logged.String())
		}
		testkit.Await(t, r.drain(t.Context()))
		r.stop()
		r = successor
		goal := served.Load() + 50
		testkit.Until(t, "the successor serves", func() bool { return served.Load() > goal })
	}
	t.Log(served.Load(), "connections")
}

func TestCloseWaitsForTheQueue(t *testing.T) {
	t.Parallel()
	testkit.Eventually(t, func() error { return acceptWhileClosing(t) })
}

// acceptWhileClosing returns an error if the machine was so slow that Close was right to give up.
func acceptWhileClosing(t *testing.T) error {
	old, err := ListenShared(t.Context(), "127.0.0.1:0")
	testkit.Must(t, err)
	address := old.Addr().String()
	queued := dial(t, address)
	successor, err := ListenShared(t.Context(), address)
	testkit.Must(t, err)
	defer successor.Close()
	for range 10 {
		dial(t, address)
		conn, err := successor.Accept()
		testkit.Must(t, err)
		conn.Close()
	}
	begun, closed := time.Now(), make(chan error, 1)
	go func() { closed <- old.Close() }()
	time.Sleep(2 * handshakeTime) // a Close that ignores the queue would be over
	conn, err := old.Accept()
	testkit.Must(t, testkit.Await(t, closed))
	if err != nil && time.Since(begun) >= queueTime {
		return err
	}
	testkit.Must(t, err)
	conn.Close()
	queued.rest()
	return nil
}

func TestSuccessorCanStepBack(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthTrust, "")
	successor := r.successor()
	done := successor.drain(t.Context())
	for served := false; !served; {
		conn := r.connect("")
		served = r.session(conn.PID()) != nil
		testkit.Must(t, conn.Close(t.Context()))
	}
	testkit.Await(t, done)
	testkit.Must(t, ping(t, r.connect(r.local())))
}

func TestFailedStartLeavesTheSocketToItsOwner(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthTrust, "")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer taken.Close()
	config := *r.config
	config.Front.Listen = []string{r.Addrs()[1].String(), taken.Addr().String()}
	if _, err := Listen(Options{Config: &config}); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatal(err)
	}
	testkit.Must(t, ping(t, r.connect(r.local())))
}

func TestTakeoverLeavesNoLink(t *testing.T) {
	t.Parallel()
	dir := testkit.ShortDir(t)
	var listeners []net.Listener
	for range 3 {
		l, err := ListenShared(t.Context(), filepath.Join(dir, "socket"))
		testkit.Must(t, err)
		listeners = append(listeners, l)
	}
	for _, l := range listeners {
		var accepting sync.WaitGroup
		accepting.Go(func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				conn.Close()
			}
		})
		testkit.Must(t, l.Close())
		accepting.Wait()
	}
	if left, err := filepath.Glob(filepath.Join(dir, socketPrefix+"*")); err != nil || len(left) > 0 {
		t.Errorf("left %v, error %v", left, err)
	}
}

func TestAnotherProgramKeepsItsAddress(t *testing.T) {
	dir := testkit.ShortDir(t)
	file, socket := filepath.Join(dir, "file"), filepath.Join(dir, "socket")
	testkit.Must(t, os.WriteFile(file, nil, 0o600))
	local, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	testkit.Must(t, err)
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer tcp.Close()
	for _, address := range []string{file, socket, tcp.Addr().String()} {
		if _, err := ListenShared(t.Context(), address); !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("%s: %v", address, err)
		}
	}

	local.SetUnlinkOnClose(false)
	testkit.Must(t, local.Close())
	var successor net.Listener
	testkit.Until(t, "the stale file is replaced", func() bool { // a forking test may hold the socket for a moment
		successor, err = ListenShared(t.Context(), socket)
		return err == nil
	})
	defer successor.Close()
	info, err := os.Stat(socket)
	testkit.Must(t, err)
	if info.Mode().Perm() != 0o777 {
		t.Errorf("mode %v", info.Mode())
	}
}
