package frontpool

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline"
)

// The rig's back stage can move too.

func (e *echo) Halt(bool)                  { e.Conn.Interrupt() }
func (e *echo) Depart() pipeline.Departure { return e }
func (e *echo) State() ([]byte, error)     { return []byte("state"), e.rig.step("state") }
func (e *echo) Stay()                      { _ = e.rig.step("stay") }
func (e *echo) Moved() bool                { return e.rig.step("moved") != nil }
func (e *echo) Start(pipeline.Remainder)   { _ = e.rig.step("start") }

func (e *echo) CancelHere(ctx context.Context) bool {
	e.Cancel(ctx)
	return true
}

func (e *echo) Await(context.Context) error { return e.rig.step("await") }

func (e *echo) Cut(context.Context) (pipeline.Remainder, error) {
	return pipeline.Remainder{Unread: e.request}, e.rig.step("cut")
}

func (r *rig) Expect(context.Context, *pipeline.Session) error { return nil }

func (r *rig) Adopt(ctx context.Context, s *pipeline.Session, _ []byte) (pipeline.Arrival, error) {
	if err := r.step("adopt"); err != nil {
		return nil, err
	}
	_, err := r.Open(ctx, s)
	arrival, _ := s.Handler.(*echo)
	return arrival, err
}

func startMoving(t *testing.T, tweaks ...func(*conf.Front)) *rig {
	t.Helper()
	return startWith(t, func(r *rig) pipeline.Adopter { return r }, conf.AuthTrust, "", tweaks...)
}

// connectMovable waits until the client is being read. It is greeted a moment before that, and not asked to move meanwhile.
func (r *rig) connectMovable() *pgconn.PgConn {
	r.t.Helper()
	c := r.connect("")
	testkit.Must(r.t, ping(r.t, c))
	return c
}

// takeover starts a front, and another on its port.
func takeover(t *testing.T) (old, next *rig, c *pgconn.PgConn) {
	t.Helper()
	old = startMoving(t)
	c = old.connectMovable()
	next = startMoving(t, func(f *conf.Front) { f.Listen = []string{old.Addrs()[0].String()} })
	return old, next, c
}

func (r *rig) handOverAll() error {
	to, err := r.FindSuccessor(r.t.Context())
	if err != nil {
		return err
	}
	return r.HandOver(r.t.Context(), to)
}

func TestExactlyOneProcessServesAClient(t *testing.T) {
	for _, c := range []struct {
		step  string
		hangs bool // until the old process has given up
	}{{"none", false}, {"state", false}, {"adopt", false}, {"cut", false}, {"await", false}, {"adopt", true}, {"await", true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			old, next, conn := takeover(t)
			var starts atomic.Int32
			settled := make(chan struct{})
			onStep := func(step string) error {
				switch {
				case step == "start":
					starts.Add(1)
				case step == "stay", step == "moved":
					close(settled)
				case step == c.step && c.hangs:
					<-settled
				case step == c.step:
					return errors.New("it fails here")
				}
				return nil
			}
			old.onStep.Store(&onStep)
			next.onStep.Store(&onStep)
			_ = old.handOverAll() // it may return before the move has begun
			testkit.Await(t, settled)

			owner, other, started := old, next, 0
			if c.step == "none" {
				owner, other, started = next, old, 1
			}
			testkit.Until(t, "the other process has let go", func() bool {
				clients, logins := other.roster.count()
				return clients+logins == 0
			})
			testkit.Must(t, conn.Exec(t.Context(), "SELECT").Close())
			testkit.WantEqual(t, "its owner has it", owner.session(conn.PID()) != nil, true)
			testkit.WantEqual(t, "starts", int(starts.Load()), started)
		})
	}
}

func TestAClientThatIsEndedOnItsWayIsEndedForGood(t *testing.T) {
	old, _, conn := takeover(t)
	old.onStep.Store(new(func(step string) error { return map[string]error{"moved": io.EOF}[step] }))
	testkit.Must(t, old.handOverAll())
	_, err := conn.ReceiveMessage(t.Context())
	testkit.WantError(t, err, "EOF")
}

func TestAnUnknownFormatFallsBackToADrain(t *testing.T) {
	old, _, conn := takeover(t)
	old.moveFormat++
	err := old.handOverAll()
	testkit.WantEqual(t, "incompatible", errors.Is(err, ErrIncompatible), true)
	testkit.WantError(t, err, "hand-over format")
	old.BeginDrain(nil).Finish(t.Context())
	_, err = conn.ReceiveMessage(t.Context())
	testkit.WantEqual(t, "the client's end", testkit.SQLState(err), "57P01")
}

func TestSiblingsKnowOfAProcessUntilItsLastClientHasGone(t *testing.T) {
	r := startMoving(t)
	r.connect("")
	found := errors.New("no client has gone")
	r.onStep.Store(new(func(string) error {
		var conn net.Conn
		if conn, found = net.Dial("unix", r.fromSiblings.Addr().String()); found == nil {
			conn.Close()
		}
		return nil
	}))
	r.stop()
	testkit.Must(t, found)
}

// asStranger runs f on a thread of another user, which ends with it.
func asStranger[T any](t *testing.T, f func() (T, error)) T {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	var made T
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		const unchanged, nobody = ^uintptr(0), 65534
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged); errno != 0 {
			done <- errno
			return
		}
		var err error
		made, err = f()
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged) // this may be the main thread, which never ends
		done <- err
	}()
	testkit.Must(t, <-done)
	return made
}

func TestAnotherUserGetsNoClients(t *testing.T) {
	r := startMoving(t)
	conn := r.connectMovable()
	impostor := asStranger(t, func() (net.Listener, error) { return net.Listen("unix", r.siblings[len(r.siblings)-1]) })
	defer impostor.Close()
	hearsNothing := func(c net.Conn) {
		t.Helper()
		defer c.Close()
		heard, _ := io.ReadAll(c) // a reset is as good as a close
		testkit.WantEqual(t, "what the stranger is told", string(heard), "")
	}

	testkit.WantEqual(t, "it is no successor", errors.Is(r.handOverAll(), ErrAlone), true)
	_ = r.HandOver(t.Context(), Successor{address: impostor.Addr().String()}) // as if it had taken a successor's place
	for range 2 {
		c, err := impostor.Accept()
		testkit.Must(t, err)
		hearsNothing(c)
	}
	r.CallOff()
	testkit.Must(t, conn.Exec(t.Context(), "SELECT").Close())

	// Nor can it bring a client that has never logged in.
	c := asStranger(t, func() (net.Conn, error) { return net.Dial("unix", r.fromSiblings.Addr().String()) })
	_, err := c.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{0, 0, 0, 12}, moveCode), pipeline.MoveFormat))
	testkit.Must(t, err)
	hearsNothing(c)
}
