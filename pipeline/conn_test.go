package pipeline_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
)

func connect(t *testing.T) (*pipeline.Conn, net.Conn) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer l.Close()
	peer, err := net.Dial("tcp", l.Addr().String())
	testkit.Must(t, err)
	testkit.Must(t, peer.SetDeadline(time.Now().Add(testkit.Patience)))
	socket, err := l.Accept()
	testkit.Must(t, err)
	conn, err := pipeline.NewConn(socket)
	testkit.Must(t, err)
	t.Cleanup(func() {
		peer.Close()
		conn.Close()
	})
	return conn, peer
}

// eachTransport runs test on a plain connection and on one under TLS.
func eachTransport(t *testing.T, test func(t *testing.T, conn *pipeline.Conn, peer net.Conn)) {
	t.Run("plain", func(t *testing.T) {
		conn, peer := connect(t)
		test(t, conn, peer)
	})
	t.Run("tls", func(t *testing.T) {
		files, err := sandbox.WriteCertificates(t.TempDir())
		testkit.Must(t, err)
		cert, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		testkit.Must(t, err)
		conn, socket := connect(t)
		peer := tls.Client(socket, &tls.Config{InsecureSkipVerify: true, DynamicRecordSizingDisabled: true})
		done := make(chan error, 1)
		go func() { done <- peer.Handshake() }()
		testkit.Must(t, conn.StartTLS(func(c net.Conn) *tls.Conn {
			return tls.Server(c, &tls.Config{Certificates: []tls.Certificate{cert}})
		}).Handshake())
		testkit.Must(t, testkit.Await(t, done))
		test(t, conn, peer)
	})
}

// clog writes until megabytes wait in the backlog, and returns what it wrote.
func clog(t *testing.T, conn *pipeline.Conn) (written []byte) {
	t.Helper()
	chunk := make([]byte, 1<<20)
	for conn.Backlog() < 8<<20 {
		rand.Read(chunk)
		_, err := conn.Write(chunk)
		testkit.Must(t, err)
		written = append(written, chunk...)
	}
	return written
}

func serve(conn *pipeline.Conn, settled bool) (<-chan []byte, <-chan error) {
	received, ended := make(chan []byte, 4096), make(chan error, 1)
	go func() {
		ended <- conn.Serve(func(p []byte) bool {
			received <- bytes.Clone(p)
			return settled
		})
	}()
	return received, ended
}

func TestBacklogIsSentInOrder(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		want := clog(t, conn)
		drained := make(chan struct{})
		conn.OnDrain(sync.OnceFunc(func() { close(drained) }))
		got, read := make([]byte, len(want)), make(chan error, 1)
		go func() {
			_, err := io.ReadFull(peer, got)
			read <- err
		}()
		conn.Drain()
		if n := conn.Backlog(); n != 0 {
			t.Errorf("backlog of %d bytes after Drain", n)
		}
		testkit.Await(t, drained)
		testkit.Must(t, testkit.Await(t, read))
		if !bytes.Equal(got, want) {
			t.Error("the peer read other bytes than were written")
		}
	})
}

func TestCloseSendsTheBacklogFirst(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		want := clog(t, conn)
		closed := make(chan error, 1)
		go func() { closed <- conn.Close() }()
		got, err := io.ReadAll(peer)
		if !bytes.Equal(got, want) {
			t.Errorf("the peer read %d of %d bytes: %v", len(got), len(want), err)
		}
		testkit.Must(t, testkit.Await(t, closed))
	})
}

func TestCloseGivesUpOnAPeerThatDoesNotRead(t *testing.T) {
	t.Parallel()
	conn, _ := connect(t)
	clog(t, conn)
	closed := make(chan error, 1)
	go func() { closed <- conn.Close() }()
	testkit.Must(t, testkit.Await(t, closed))
	if _, err := conn.Write([]byte("x")); !errors.Is(err, net.ErrClosed) {
		t.Errorf("write after the backlog was dropped: %v", err)
	}
}

func TestBacklogFailsWhenThePeerLeaves(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		clog(t, conn)
		peer.Close()
		conn.Drain()
		if _, err := conn.Write([]byte("x")); err == nil || conn.Backlog() != 0 {
			t.Errorf("write: %v, backlog: %d", err, conn.Backlog())
		}
	})
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	const writers, rounds, size = 4, 40, 50_000
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		var group sync.WaitGroup
		defer group.Wait()
		for w := range byte(writers) {
			group.Go(func() {
				for range rounds {
					if _, err := conn.Write(bytes.Repeat([]byte{w}, size)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		got := make([]byte, size)
		for range writers * rounds {
			_, err := io.ReadFull(peer, got)
			testkit.Must(t, err)
			if bytes.Count(got, got[:1]) != size {
				t.Fatal("two writes were mixed")
			}
		}
	})
}

func TestServePassesOnEverythingUntilTheEnd(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		received, ended := serve(conn, false)
		want := make([]byte, 1<<20)
		rand.Read(want)
		_, err := peer.Write(want)
		testkit.Must(t, err)
		peer.Close()
		if err := testkit.Await(t, ended); !errors.Is(err, io.EOF) {
			t.Errorf("Serve returned %v", err)
		}
		var got []byte
		for len(received) > 0 {
			got = append(got, <-received...)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("received %d bytes that differ from the %d sent", len(got), len(want))
		}
	})
}

// A request that arrives in pieces cannot be routed at once, and a settled
// reader must still wake for the next one.
func TestServeDeliversEachRequestWhole(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		received, _ := serve(conn, true)
		for size := 1; size < 1200; size++ {
			_, err := peer.Write(make([]byte, size))
			testkit.Must(t, err)
			if got := testkit.Await(t, received); len(got) != size {
				t.Fatalf("received %d bytes of a request of %d", len(got), size)
			}
		}
	})
}

func TestHangupStopsTheReaderAndKeepsTheLastWords(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		received, ended := serve(conn, false)
		_, err := peer.Write([]byte("hello"))
		testkit.Must(t, err)
		testkit.Await(t, received)
		_, err = conn.Write([]byte("goodbye"))
		testkit.Must(t, err)
		conn.Hangup()
		if err := testkit.Await(t, ended); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Serve returned %v", err)
		}
		testkit.Must(t, conn.Close())
		if got, err := io.ReadAll(peer); string(got) != "goodbye" || err != nil {
			t.Errorf("the peer read %q, %v", got, err)
		}
	})
}

func TestHangupOutlastsAClearedDeadline(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, _ net.Conn) {
		conn.Hangup()
		testkit.Must(t, conn.SetReadDeadline(time.Time{}))
		_, ended := serve(conn, false)
		if err := testkit.Await(t, ended); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Serve returned %v", err)
		}
	})
}

func TestServeStartsWhereReadStopped(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		_, err := peer.Write([]byte("loginquery"))
		testkit.Must(t, err)
		_, err = io.ReadFull(conn, make([]byte, len("login")))
		testkit.Must(t, err)
		received, _ := serve(conn, true)
		if got := testkit.Await(t, received); string(got) != "query" {
			t.Errorf("received %q", got)
		}
	})
}

func TestPeerClosed(t *testing.T) {
	conn, peer := connect(t)
	if conn.PeerClosed() {
		t.Fatal("an open peer counts as closed")
	}
	peer.Close()
	testkit.Until(t, "the close is noticed", conn.PeerClosed)
}
