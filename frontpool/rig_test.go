package frontpool

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

const (
	password = "pencil"
	// The verifier of RFC 7677's example, whose password is also "pencil".
	scramVerifier = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU="
	md5Verifier   = "md512acbd04a4b55346555b3fa88c638e11"
)

// A rig is a running Front and a back stage that echoes each query as its
// command tag. Some database names and queries make it misbehave.
type rig struct {
	*Front
	t       testing.TB
	config  *conf.Config
	certs   sandbox.Certificates
	dir     string
	metrics *metrics.Set
	logged  testkit.Log
	cancels chan chan struct{}                      // each Cancel waits until its channel is closed
	onStep  atomic.Pointer[func(step string) error] // is told of each step of a move, and of a client's end
	stop    func()                                  // returns when Serve has

	mu       sync.Mutex
	sessions map[uint32]*pipeline.Session // opened and not gone
}

// start runs a front, with TLS unless mode is empty.
func start(t testing.TB, auth conf.Auth, mode conf.SSLMode, tweaks ...func(*conf.Front)) *rig {
	t.Helper()
	return startWith(t, func(*rig) pipeline.Adopter { return nil }, auth, mode, tweaks...)
}

func startWith(t testing.TB, adopter func(*rig) pipeline.Adopter, auth conf.Auth, mode conf.SSLMode, tweaks ...func(*conf.Front)) *rig {
	t.Helper()
	r := &rig{t: t, dir: testkit.ShortDir(t), metrics: metrics.NewSet(), cancels: make(chan chan struct{}), sessions: map[uint32]*pipeline.Session{}}
	config := &conf.Config{
		Front: conf.Front{Listen: []string{"127.0.0.1:0", filepath.Join(r.dir, ".s.PGSQL.5432")}, Auth: auth, MaxClients: 10000, LoginTimeout: time.Minute},
		Users: map[string]*conf.User{"plain": {Password: password}, "scram": {Password: scramVerifier}, "md5": {Password: md5Verifier}, "empty": {}},
	}
	if mode != "" {
		var err error
		r.certs, err = sandbox.WriteCertificates(r.dir, "plain", "stranger")
		testkit.Must(t, err)
		cert, err := tls.LoadX509KeyPair(r.certs.CertFile, r.certs.KeyFile)
		testkit.Must(t, err)
		pem, err := os.ReadFile(r.certs.CAFile)
		testkit.Must(t, err)
		config.Front.TLS = &conf.ClientTLS{Mode: mode, Config: &tls.Config{Certificates: []tls.Certificate{cert}, ClientCAs: x509.NewCertPool()}}
		config.Front.TLS.Config.ClientCAs.AppendCertsFromPEM(pem)
	}
	for _, tweak := range tweaks {
		tweak(&config.Front)
	}
	r.config = config
	intake := make(pipeline.Intake)
	var err error
	r.Front, err = Listen(Options{Config: config, Gate: r, Adopter: adopter(r), Intake: intake, Logger: slog.New(slog.NewTextHandler(&r.logged, nil)), Metrics: r.metrics})
	testkit.Must(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		r.Serve(ctx)
		close(intake)
	}()
	go func() {
		defer close(done)
		for s := range intake {
			s.Handler.Route()
		}
	}()
	r.stop = func() {
		cancel()
		testkit.Await(t, done)
	}
	t.Cleanup(func() {
		r.stop()
		if len(r.sessions) > 0 {
			t.Errorf("%d handlers never heard that their client was gone", len(r.sessions))
		}
	})
	return r
}

func (r *rig) session(pid uint32) *pipeline.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions[pid]
}

func (r *rig) awaitMetric(line string) {
	r.t.Helper()
	testkit.Until(r.t, line, func() bool {
		var text strings.Builder
		r.metrics.WritePrometheus(&text)
		return strings.Contains(text.String(), line+"\n")
	})
}

func (r *rig) Open(ctx context.Context, s *pipeline.Session) ([]pipeline.Setting, error) {
	switch s.Database {
	case "missing":
		return nil, fmt.Errorf("gate: %w", wire.Errorf("3D000", "no such database"))
	case "broken":
		return nil, errors.New("internal detail")
	case "slow":
		<-ctx.Done()
		return nil, ctx.Err()
	case "panic":
		panic("in Open")
	case "late":
		<-ctx.Done()
	}
	s.Handler = &echo{rig: r, Session: s}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessions[s.ProcessID] = s
	return []pipeline.Setting{{Name: "server_version", Value: "15.0"}, {Name: "client_encoding", Value: "UTF8"}}, nil
}

type echo struct {
	*pipeline.Session
	rig     *rig
	request []byte
	routed  chan struct{}
}

func (e *echo) Receive(p []byte) pipeline.Flow {
	if bytes.Contains(p, []byte("panic")) {
		panic("in Receive")
	}
	e.request = append(e.request, p...)
	if len(e.request) < 5 || e.request[0] != 'Q' || len(e.request) <= int(binary.BigEndian.Uint32(e.request[1:])) {
		return pipeline.Flow{}
	}
	e.routed = make(chan struct{})
	return pipeline.Flow{NeedsWorker: true, Full: true, Settled: true}
}

func (e *echo) AwaitRoom() { <-e.routed }

func (e *echo) Route() {
	reply := wire.Append(nil, &pgproto3.CommandComplete{CommandTag: e.request[5 : len(e.request)-1]})
	_, _ = e.Conn.Write(wire.Append(reply, &pgproto3.ReadyForQuery{TxStatus: 'I'}))
	e.request = nil
	close(e.routed)
}

func (e *echo) Cancel(context.Context) {
	landed := make(chan struct{})
	e.rig.cancels <- landed
	<-landed
}

func (e *echo) Dismiss(reason *wire.Error) {
	if e.Database != "stubborn" {
		_, _ = e.Conn.Write(reason.AppendFatal(nil))
		e.Conn.Hangup()
	}
}

func (r *rig) step(name string) error {
	if f := r.onStep.Load(); f != nil {
		return (*f)(name)
	}
	return nil
}

func (e *echo) Gone() {
	_ = e.rig.step("gone")
	e.rig.mu.Lock()
	defer e.rig.mu.Unlock()
	delete(e.rig.sessions, e.ProcessID)
}

func (r *rig) dsn(params string) string {
	_, port, _ := net.SplitHostPort(r.Addrs()[0].String())
	return "host=127.0.0.1 port=" + port + " user=plain password=" + password + " dbname=app sslmode=disable connect_timeout=20 " + params
}

func (r *rig) local() string { return " port=5432 host=" + r.dir }

func (r *rig) certificate(name string) string {
	return " sslmode=require sslcert=" + r.certs.Clients[name].CertFile + " sslkey=" + r.certs.Clients[name].KeyFile
}

func (r *rig) try(params string) (*pgconn.PgConn, error) {
	conn, err := pgconn.Connect(r.t.Context(), r.dsn(params))
	if err == nil {
		r.t.Cleanup(func() { conn.Close(context.Background()) })
	}
	return conn, err
}

func (r *rig) connect(params string) *pgconn.PgConn {
	r.t.Helper()
	conn, err := r.try(params)
	testkit.Must(r.t, err)
	return conn
}

// expect checks that a login ends with an SQLSTATE or, for "", gives a working connection.
func (r *rig) expect(params, want string) {
	r.t.Helper()
	conn, err := r.try(params)
	if err == nil {
		err = ping(r.t, conn)
	}
	if testkit.SQLState(err) != want {
		r.t.Errorf("%s: got %v, want %q", params, err, want)
	}
}

func ping(t testing.TB, conn *pgconn.PgConn) error {
	results, err := conn.Exec(t.Context(), "ping").ReadAll()
	if err == nil && results[0].CommandTag.String() != "ping" {
		err = fmt.Errorf("answered %q", results[0].CommandTag)
	}
	return err
}

// A rawClient sends what drivers will not.
type rawClient struct {
	net.Conn
	t  testing.TB
	in *pgproto3.Frontend
}

func (r *rig) raw(parts ...[]byte) *rawClient {
	r.t.Helper()
	return dial(r.t, r.Addrs()[0].String(), parts...)
}

func dial(t testing.TB, address string, parts ...[]byte) *rawClient {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	c := &rawClient{conn, t, pgproto3.NewFrontend(conn, conn)}
	c.send(parts...)
	return c
}

func (c *rawClient) send(parts ...[]byte) {
	c.t.Helper()
	_, err := c.Write(bytes.Join(parts, nil))
	testkit.Must(c.t, err)
}

func (c *rawClient) rest() string {
	c.t.Helper()
	rest, err := io.ReadAll(c)
	testkit.Must(c.t, err)
	return string(rest)
}

// next skips to a message of type M.
func next[M pgproto3.BackendMessage](c *rawClient) M {
	c.t.Helper()
	for {
		m, err := c.in.Receive()
		testkit.Must(c.t, err)
		if m, ok := m.(M); ok {
			return m
		}
	}
}

func (c *rawClient) expectFatal(code string) {
	c.t.Helper()
	if e := next[*pgproto3.ErrorResponse](c); e.Code != code || e.Severity != "FATAL" {
		c.t.Errorf("got %s %s %s, want %s", e.Severity, e.Code, e.Message, code)
	}
}

func packet(code uint32, body string) []byte {
	p := binary.BigEndian.AppendUint32(nil, uint32(8+len(body)))
	return append(binary.BigEndian.AppendUint32(p, code), body...)
}

func hello(user, database string) []byte {
	return packet(pgproto3.ProtocolVersion30, "user\x00"+user+"\x00database\x00"+database+"\x00\x00")
}

// bare logs in, runs a query, and keeps nothing but the socket.
func (r *rig) bare() net.Conn {
	conn, err := pgconn.Connect(r.t.Context(), r.dsn(""))
	testkit.Must(r.t, err)
	testkit.Must(r.t, ping(r.t, conn))
	hijacked, err := conn.Hijack()
	testkit.Must(r.t, err)
	return hijacked.Conn
}

// Terminate does nothing, so that the front's own hang-up is what ends a client
// that ignores Dismiss.
func (e *echo) Terminate(*wire.Error) {}
