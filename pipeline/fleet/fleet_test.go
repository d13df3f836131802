package fleet

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/gob"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

const secret = "sixteen characters"

var echo = Topic[string, string]("echo")

// A member is a Fleet on a port, and what it has been sent.
type member struct {
	*Fleet
	address  string
	front    conf.Front
	answered atomic.Int32
	heard    testkit.Log
	served   chan struct{} // gets a value whenever a connection ends
}

type tappedConn struct {
	net.Conn
	tap io.Writer
}

func (c tappedConn) Read(p []byte) (int, error) { return io.TeeReader(c.Conn, c.tap).Read(p) }

func listen(t *testing.T, secret conf.Secret) *member {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	m := &member{address: l.Addr().String(), front: conf.Front{PeerSecret: secret}, served: make(chan struct{}, 10)}
	m.Fleet = New(func() *conf.Config { return &conf.Config{Front: m.front} })
	echo.Handle(m.Fleet, func(ctx context.Context, text string) string {
		if m.answered.Add(1); text == "wait" {
			<-ctx.Done()
		}
		return text
	})
	m.Join(t.Context(), m.address, "", nil)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		l.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for socket, err := l.Accept(); err == nil; socket, err = l.Accept() {
			conn := tappedConn{socket, &m.heard}
			if _, err := io.ReadFull(conn, make([]byte, 8)); err == nil {
				if serve, err := m.Accept(conn, false); err == nil {
					serve(context.Background())
				}
			}
			conn.Close()
			m.served <- struct{}{}
		}
	})
	return m
}

func TestOnlyThoseWithTheSecretAreAnswered(t *testing.T) {
	for theirs, failure := range map[conf.Secret]string{"": "no front.peer_secret", "another of sixteen": "another front.peer_secret"} {
		asker, other := listen(t, secret), listen(t, theirs)
		asker.front.Peers = []string{other.address}
		answers := echo.Ask(t.Context(), asker.Fleet, Everyone, "hello")
		testkit.MustEqual(t, "answers", len(answers), 1)
		testkit.WantError(t, answers[0].Err, failure)
		testkit.WantEqual(t, "questions answered", other.answered.Load(), 0)
	}
}

func TestAnAskerMustProveTheSecretToo(t *testing.T) {
	m := listen(t, secret)
	conn, err := net.Dial("tcp", m.address)
	testkit.Must(t, err)
	defer conn.Close()
	_, err = conn.Write(make([]byte, 8))
	testkit.Must(t, err)
	_, err = conn.Read(make([]byte, 1))
	testkit.Must(t, err)
	config, err := tlsOf("another of sixteen")
	testkit.Must(t, err)
	config.VerifyConnection = nil // it believes anyone
	body, err := encode("hello")
	testkit.Must(t, err)
	_ = gob.NewEncoder(tls.Client(conn, config)).Encode(request{1, string(echo), body}) // the other side may have hung up
	testkit.Await(t, m.served)
	testkit.WantEqual(t, "questions answered", m.answered.Load(), 0)
}

func TestAQuestionCanBeNeitherReadNorReplayed(t *testing.T) {
	asker, other := listen(t, secret), listen(t, secret)
	asker.front.Peers = []string{other.address, asker.address}
	answers := echo.Ask(t.Context(), asker.Fleet, Everyone, "confidential")
	testkit.MustEqual(t, "answers, of which none is the asker's", len(answers), 1)
	testkit.WantEqual(t, "the answer", answers[0], Answer[string]{Member: other.address, Value: "confidential"})
	testkit.Await(t, other.served)
	recorded := []byte(other.heard.String())
	testkit.WantEqual(t, "it is readable", bytes.Contains(recorded, []byte("confidential")), false)

	fresh := listen(t, secret) // which cannot know that the question is an old one
	conn, err := net.Dial("tcp", fresh.address)
	testkit.Must(t, err)
	defer conn.Close()
	_, err = conn.Write(recorded)
	testkit.Must(t, err)
	testkit.Await(t, fresh.served)
	testkit.WantEqual(t, "questions answered", fresh.answered.Load(), 0)
}

func TestAnAnswerEndsWhenItsAskerLeaves(t *testing.T) {
	asker, other := listen(t, secret), listen(t, secret)
	asker.front.Peers = []string{other.address}
	ctx, stop := context.WithCancel(t.Context())
	answers := make(chan []Answer[string])
	go func() { answers <- echo.Ask(ctx, asker.Fleet, Everyone, "wait") }()
	testkit.Until(t, "it is being answered", func() bool { return other.answered.Load() == 1 })
	stop()
	testkit.WantError(t, testkit.Await(t, answers)[0].Err, "no answer")
	testkit.Await(t, other.served)
}

func TestAQuestionIsRememberedForAMinute(t *testing.T) {
	var r recent
	testkit.WantEqual(t, "at first", r.add(1, time.Second), true)
	r.add(2, 62*time.Second)
	testkit.WantEqual(t, "a minute later", r.add(1, 63*time.Second), false)
	r.add(3, 5*time.Minute)
	r.add(4, 7*time.Minute)
	testkit.WantEqual(t, "long after", r.add(1, 7*time.Minute), true)
}
