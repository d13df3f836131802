package pipeline_test

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/pipeline"
)

// park returns a channel that is closed when conn is resumed.
func park(t *testing.T, conn *pipeline.Conn) <-chan struct{} {
	t.Helper()
	parking, err := pipeline.NewParking()
	testkit.Must(t, err)
	var running sync.WaitGroup
	running.Go(parking.Run)
	t.Cleanup(func() {
		parking.Close()
		running.Wait()
	})
	resumed := make(chan struct{})
	testkit.MustEqual(t, "parked", parking.Park(conn, func() { close(resumed) }), true)
	return resumed
}

func TestAParkedConnectionIsResumedByBytes(t *testing.T) {
	eachTransport(t, func(t *testing.T, conn *pipeline.Conn, peer net.Conn) {
		resumed := park(t, conn)
		_, err := peer.Write([]byte("hello"))
		testkit.Must(t, err)
		testkit.Await(t, resumed)
		received, _ := serve(conn, true)
		testkit.WantEqual(t, "received", string(testkit.Await(t, received)), "hello")
	})
}

func TestAParkedConnectionIsResumedByItsEnd(t *testing.T) {
	for name, c := range map[string]struct {
		before, after func(conn *pipeline.Conn, peer net.Conn)
		want          error
	}{
		"the peer closes":     {after: func(_ *pipeline.Conn, peer net.Conn) { peer.Close() }, want: io.EOF},
		"the peer has closed": {before: func(_ *pipeline.Conn, peer net.Conn) { peer.Close() }, want: io.EOF},
		"we hang up":          {after: func(conn *pipeline.Conn, _ net.Conn) { conn.Hangup() }, want: net.ErrClosed},
		"we have hung up":     {before: func(conn *pipeline.Conn, _ net.Conn) { conn.Hangup() }, want: net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			conn, peer := connect(t)
			if c.before != nil {
				c.before(conn, peer)
			}
			resumed := park(t, conn)
			if c.after != nil {
				c.after(conn, peer)
			}
			testkit.Await(t, resumed)
			_, ended := serve(conn, true)
			if err := testkit.Await(t, ended); !errors.Is(err, c.want) {
				t.Errorf("Serve returned %v", err)
			}
		})
	}
}
