package frontpool

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

func TestSessionAndGreeting(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	conn := r.connect(`application_name=shop options='-c work_mem=8MB'`)
	s := r.session(conn.PID())
	want := []pipeline.Setting{{Name: "work_mem", Value: "8MB"}, {Name: "application_name", Value: "shop"}}
	if s.User != "plain" || s.Database != "app" || !slices.Equal(s.Settings, want) || s.Addr.String() != conn.Conn().LocalAddr().String() {
		t.Errorf("session: %+v", s)
	}
	if int32(conn.PID()) <= 0 || conn.ParameterStatus("server_version") != "15.0" {
		t.Errorf("process %d, version %q", conn.PID(), conn.ParameterStatus("server_version"))
	}
	r.awaitMetric("pgtandem_clients_connected 1")
	r.awaitMetric(`pgtandem_logins_total{result="ok"} 1`)
	testkit.Must(t, conn.Close(t.Context()))
	r.awaitMetric("pgtandem_clients_connected 0")
}

func TestGateRefusals(t *testing.T) {
	r := start(t, conf.AuthSCRAM, "")
	r.expect("dbname=missing", "3D000")
	if _, err := r.try("dbname=broken"); testkit.SQLState(err) != "08006" || strings.Contains(err.Error(), "internal detail") || !strings.Contains(r.logged.String(), "internal detail") {
		t.Errorf("client: %v, log: %s", err, r.logged.String())
	}
	r.awaitMetric("pgtandem_clients_connected 0")
}

func TestProtocolNegotiation(t *testing.T) {
	const v3 = pgproto3.ProtocolVersion30
	r := start(t, conf.AuthTrust, "")
	for _, c := range []struct {
		minor   uint32
		extra   string
		first   pgproto3.BackendMessage
		keySize int
	}{
		{0, "", &pgproto3.AuthenticationOk{}, 4},
		{2, "", &pgproto3.AuthenticationOk{}, 32},
		{1, "", &pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: v3}, 4},
		{9999, "", &pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: v3 + 2}, 32},
		{0, "_pq_.new\x00on\x00", &pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: v3, UnrecognizedOptions: []string{"_pq_.new"}}, 4},
	} {
		client := r.raw(packet(v3+c.minor, "user\x00plain\x00"+c.extra+"\x00"))
		if first := next[pgproto3.BackendMessage](client); !slices.Equal(wire.Append(nil, first), wire.Append(nil, c.first)) {
			t.Errorf("3.%d: got %+v, want %+v", c.minor, first, c.first)
		}
		if key := next[*pgproto3.BackendKeyData](client).SecretKey; len(key) != c.keySize {
			t.Errorf("3.%d: key of %d bytes", c.minor, len(key))
		}
	}
	r.raw(packet(4<<16, "\x00")).expectFatal("0A000")
	if got := r.raw(packet(2<<16, "")).rest(); !strings.HasPrefix(got, "EFATAL:  unsupported frontend protocol 2.0") {
		t.Errorf("2.0: got %q", got)
	}
}

func TestEncryptionRequestsAreDeclinedOnce(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	decline := func() *rawClient {
		c, answers := r.raw(packet(gssCode, ""), packet(sslCode, "")), make([]byte, 2)
		if _, err := io.ReadFull(c, answers); string(answers) != "NN" {
			t.Fatalf("got %q, %v", answers, err)
		}
		return c
	}
	c := decline()
	c.send(hello("plain", "app"))
	next[*pgproto3.ReadyForQuery](c)
	c = decline()
	c.send(packet(sslCode, ""))
	c.expectFatal("0A000")
}

func TestPlaintextDoesNotCrossIntoTLS(t *testing.T) {
	start(t, conf.AuthTrust, conf.SSLRequire).raw(packet(sslCode, ""), hello("plain", "app")).expectFatal("08P01")
}

func TestStartupLimits(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	for _, header := range []string{"\x00\x00\x00\x00", "\x00\x00\x27\x15", "\xff\xff\xff\xff", "GET "} {
		r.raw([]byte(header)).expectFatal("08P01")
	}
	longest := packet(pgproto3.ProtocolVersion30, "user\x00plain\x00a\x00"+strings.Repeat("x", maxStartupSize-19)+"\x00\x00")
	next[*pgproto3.ReadyForQuery](r.raw(longest))
}

func TestQueryBehindTheLoginIsKept(t *testing.T) {
	r := start(t, conf.AuthMD5, "")
	for _, text := range []string{"short", strings.Repeat("long", 5000)} {
		c := r.raw(hello("plain", "app"))
		answer := secret.MD5Response("plain", password, next[*pgproto3.AuthenticationMD5Password](c).Salt)
		c.send(wire.Append(nil, &pgproto3.PasswordMessage{Password: answer}), wire.Append(nil, &pgproto3.Query{String: text}))
		if got := next[*pgproto3.CommandComplete](c).CommandTag; string(got) != text {
			t.Errorf("%d of %d bytes came back", len(got), len(text))
		}
	}
}

func TestMaxClients(t *testing.T) {
	r := start(t, conf.AuthSCRAM, "", func(f *conf.Front) { f.MaxClients = 1 })
	first := r.connect("")
	testkit.Must(t, ping(t, first)) // there is nothing to cancel before a client is served
	r.expect("", "53300")
	r.awaitMetric(`pgtandem_logins_total{result="too_many_clients"} 1`)
	r.raw(wire.Append(nil, &pgproto3.CancelRequest{ProcessID: first.PID(), SecretKey: first.SecretKey()}))
	close(testkit.Await(t, r.cancels))
	testkit.Must(t, first.Close(t.Context()))
	r.awaitMetric("pgtandem_clients_connected 0")
	r.expect("", "")
}

func TestLastPlaceGoesToOneOfTwoLogins(t *testing.T) {
	r := start(t, conf.AuthMD5, "", func(f *conf.Front) { f.MaxClients = 1 })
	slow := r.raw(hello("plain", "app"))
	salt := next[*pgproto3.AuthenticationMD5Password](slow).Salt
	r.expect("", "")
	slow.send(wire.Append(nil, &pgproto3.PasswordMessage{Password: secret.MD5Response("plain", password, salt)}))
	slow.expectFatal("53300")
}

func TestSilentConnectionsGiveWay(t *testing.T) {
	r := start(t, conf.AuthTrust, "", func(f *conf.Front) { f.MaxClients = 1 })
	oldest := r.raw()
	r.awaitMetric("pgtandem_logins_pending 1")
	for range spareLogins {
		r.raw()
	}
	r.awaitMetric(fmt.Sprint("pgtandem_logins_pending ", spareLogins+1))
	r.expect("", "")
	oldest.expectFatal("53300")
}

func TestLoginTimeout(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthMD5, "", func(f *conf.Front) { f.LoginTimeout = 500 * time.Millisecond })

	// On a busy machine a login may run out of time before it gets to the point, so each is repeated.
	var idle *pgconn.PgConn
	testkit.Eventually(t, func() (err error) {
		idle, err = r.try("")
		return err
	})
	silent := r.raw()
	testkit.Eventually(t, func() error {
		_, err := r.try("dbname=slow")
		return testkit.Equal("a login that the gate holds up", testkit.SQLState(err), "57014")
	})
	testkit.Until(t, "a client that gives no password is told of the timeout", func() bool {
		told, _ := io.ReadAll(r.raw(hello("plain", "app"))) // reset if the hello was never read
		return bytes.HasSuffix(told, errTimeout.AppendFatal(nil))
	})
	if got := silent.rest(); got != "" {
		t.Errorf("a silent connection was sent %q", got)
	}
	testkit.Must(t, ping(t, idle))
}

func TestCancel(t *testing.T) {
	r := start(t, conf.AuthTrust, conf.SSLAllow)
	for _, params := range []string{"", "sslmode=require", "max_protocol_version=3.2"} {
		conn := r.connect(params)
		testkit.Must(t, ping(t, conn)) // there is nothing to cancel before a client is served
		done := make(chan error, 1)
		go func() { done <- conn.CancelRequest(t.Context()) }()
		close(testkit.Await(t, r.cancels))
		testkit.Must(t, testkit.Await(t, done))
	}

	conn := r.connect("sslmode=require max_protocol_version=3.2")
	testkit.Must(t, ping(t, conn))
	request := func(pid uint32, key []byte) *rawClient {
		return r.raw(wire.Append(nil, &pgproto3.CancelRequest{ProcessID: pid, SecretKey: key}))
	}
	c := request(conn.PID(), conn.SecretKey())
	landed := testkit.Await(t, r.cancels)
	testkit.Must(t, c.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("before the cancel had landed: %v", err)
	}
	close(landed)

	for _, c := range []*rawClient{
		request(conn.PID()+1, conn.SecretKey()), request(conn.PID(), conn.SecretKey()[:4]),
		request(conn.PID(), make([]byte, longKeySize)), request(conn.PID(), nil), r.raw(packet(cancelCode, "")),
	} {
		if got := c.rest(); got != "" {
			t.Errorf("a wrong key was answered with %q", got)
		}
	}
	r.awaitMetric(`pgtandem_cancel_requests_total{result="delivered"} 4`)
	r.awaitMetric(`pgtandem_cancel_requests_total{result="unknown_key"} 5`)
}

func TestPanicCostsOneClient(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	bystander := r.connect("")
	if _, err := r.try("dbname=panic"); err == nil {
		t.Error("logged in")
	}
	if _, err := r.connect("").Exec(t.Context(), "panic").ReadAll(); err == nil {
		t.Error("the query succeeded")
	}
	testkit.Must(t, ping(t, bystander))
	r.awaitMetric("pgtandem_client_panics_total 2")
	r.awaitMetric("pgtandem_clients_connected 1")
}

func TestShutdown(t *testing.T) {
	t.Parallel()
	r := start(t, conf.AuthTrust, "")
	idle, stubborn, silent := r.raw(hello("plain", "app")), r.raw(hello("plain", "stubborn")), r.raw()
	slow, late := r.raw(hello("plain", "slow")), r.raw(hello("plain", "late"))
	r.awaitMetric("pgtandem_clients_connected 4")
	r.awaitMetric("pgtandem_logins_pending 1")
	r.stop()
	idle.expectFatal("57P01")
	next[*pgproto3.ReadyForQuery](late)
	late.expectFatal("57P01")
	slow.expectFatal("57P03")
	silent.expectFatal("57P03")
	stubborn.rest()
	if _, err := os.Stat(r.Addrs()[1].String()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("socket file: %v", err)
	}
}

// BenchmarkLogin includes the cost of a minimal client.
func BenchmarkLogin(b *testing.B) {
	r := start(b, conf.AuthTrust, "")
	request, reply := hello("plain", "app"), make([]byte, 1024)
	b.ReportAllocs()
	for b.Loop() {
		conn, err := net.Dial("unix", r.Addrs()[1].String())
		testkit.Must(b, err)
		_, err = conn.Write(request)
		testkit.Must(b, err)
		_, err = conn.Read(reply)
		testkit.Must(b, err)
		conn.Close()
	}
}

// BenchmarkIdleClient reports the heap and stack of a client that has run a
// query, including the client's own socket.
func BenchmarkIdleClient(b *testing.B) {
	const clients = 2000
	inUse := func() float64 {
		for range 3 { // stacks shrink by halves, and pools empty in two steps
			runtime.GC()
		}
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc + m.StackInuse)
	}
	for b.Loop() {
		r := start(b, conf.AuthSCRAM, "")
		before := inUse()
		conns := make([]net.Conn, clients)
		for i := range conns {
			conns[i] = r.bare()
		}
		b.ReportMetric((inUse()-before)/clients, "B/client")
		r.stop()
		for _, c := range conns {
			c.Close()
		}
	}
}
