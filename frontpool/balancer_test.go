package frontpool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline/wire"
)

const (
	proxyV1      = "PROXY TCP4 192.0.2.7 192.0.2.1 4321 5432\r\n"
	signatureV2  = "\r\n\r\n\x00\r\nQUIT\n"
	proxyV2      = signatureV2 + "\x21\x11\x00\x0c\xc0\x00\x02\x07\xc0\x00\x02\x01\x10\xe1\x15\x38"
	proxyV2Local = signatureV2 + "\x20\x00\x00\x00"
)

func behindBalancer(f *conf.Front) {
	f.ProxyProtocolFrom = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
}

// A headerConn sends its header in one segment with the first write.
type headerConn struct {
	net.Conn
	header string
}

func (c *headerConn) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append([]byte(c.header), p...))
	c.header = ""
	return len(p), err
}

func TestProxyHeaderNamesTheClient(t *testing.T) {
	r := start(t, conf.AuthTrust, conf.SSLAllow, behindBalancer)
	for header, want := range map[string]string{
		proxyV1: "192.0.2.7:4321", proxyV2: "192.0.2.7:4321", "PROXY TCP6 2001:db8::7 2001:db8::1 4321 5432\r\n": "[2001:db8::7]:4321",
		"PROXY UNKNOWN\r\n": "127.0.0.1:", proxyV2Local: "127.0.0.1:", strings.Replace(proxyV2, "\x21", "\x20", 1): "127.0.0.1:",
	} {
		for _, params := range []string{"", "sslmode=require", "sslmode=require sslnegotiation=direct"} {
			config, err := pgconn.ParseConfig(r.dsn(params))
			testkit.Must(t, err)
			config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return &headerConn{r.raw().Conn, header}, nil }
			conn, err := pgconn.ConnectConfig(t.Context(), config)
			testkit.Must(t, err)
			testkit.Must(t, ping(t, conn))
			if got := r.session(conn.PID()).Addr.String(); !strings.HasPrefix(got, want) {
				t.Errorf("%q, %s: the client is %s", header, params, got)
			}
		}
	}
	c := r.raw()
	for _, b := range []byte(proxyV1) {
		c.send([]byte{b})
		time.Sleep(time.Millisecond)
	}
	c.send(hello("plain", "app"))
	next[*pgproto3.ReadyForQuery](c)
	r.expect(r.local(), "")
}

func TestProxyHeaderRefusals(t *testing.T) {
	r := start(t, conf.AuthTrust, "", behindBalancer)
	elsewhere := start(t, conf.AuthTrust, "", func(f *conf.Front) { f.ProxyProtocolFrom = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")} })
	elsewhere.expect("", "")
	for _, c := range []struct {
		*rig
		header, want string
	}{
		{r, "", "header is required"}, {r, "PROXY TCP4 nonsense\r\n", "invalid PROXY"}, {r, "PROXY " + strings.Repeat("x", 200), "invalid PROXY"},
		{r, proxyV1 + proxyV1, "not allowed"}, {elsewhere, proxyV1, "not allowed"}, {elsewhere, proxyV2, "not allowed"},
	} {
		before := len(c.logged.String())
		c.raw([]byte(c.header), hello("plain", "app")).expectFatal("08P01")
		if log := c.logged.String()[before:]; !strings.Contains(log, c.want) {
			t.Errorf("%q: log: %s", c.header, log)
		}
	}
	testkit.Must(t, r.reload(func(c *conf.Config) { behindBalancer(&c.Front); c.Front.LoginTimeout = 50 * time.Millisecond }))
	// The connection is reset if the time ran out before these bytes were read.
	if _, err := io.ReadAll(r.raw([]byte(proxyV1[:20]))); !errors.Is(err, syscall.ECONNRESET) {
		testkit.Must(t, err)
	}
}

func (r *rig) expectQuiet() {
	r.t.Helper()
	r.stop()
	s := r.stats
	if failed := s.denied.Get() + s.refused.Get() + s.abandoned.Get() + s.timedOut.Get(); failed > 0 || r.logged.String() != "" {
		r.t.Errorf("%d failed logins; log: %s", failed, r.logged.String())
	}
}

func TestHealthChecksAreQuiet(t *testing.T) {
	probe := string(packet(pgproto3.ProtocolVersion30, "user\x00check\x00\x00"))
	for _, header := range []string{"", proxyV1, proxyV2Local} {
		r := start(t, conf.AuthSCRAM, conf.SSLAllow)
		if header != "" {
			testkit.Must(t, r.reload(func(c *conf.Config) { behindBalancer(&c.Front) }))
		}
		for _, sent := range []string{"", header, header + probe[:2], header + probe[:12], header + string(packet(sslCode, "")), header + probe, header + probe + "X\x00\x00\x00\x04"} {
			reset := r.raw([]byte(sent)).Conn.(*net.TCPConn)
			testkit.Must(t, reset.SetLinger(0))
			testkit.Must(t, reset.Close())
			c := r.raw([]byte(sent))
			testkit.Must(t, c.Conn.(*net.TCPConn).CloseWrite())
			c.rest()
		}
		r.expectQuiet()
	}
}

func TestClientThatLooksLikeACheckIsStillRefused(t *testing.T) {
	r := start(t, conf.AuthSCRAM, conf.SSLRequire)
	c := r.raw(packet(pgproto3.ProtocolVersion30, "user\x00plain\x00\x00"))
	c.send(wire.Append(nil, &pgproto3.SASLInitialResponse{AuthMechanism: next[*pgproto3.AuthenticationSASL](c).AuthMechanisms[0]}))
	c.expectFatal("28000")
	r.awaitMetric(`pgtandem_logins_total{result="auth_failed"} 1`)
}

func TestHAProxyChecksPassInEveryMode(t *testing.T) {
	t.Parallel()
	config := "global\n log stdout format raw daemon\n maxconn 100\ndefaults\n log global\n option log-health-checks\n" +
		" timeout connect 20s\n timeout check 20s\n timeout client 20s\n timeout server 20s\nfrontend unused\n bind " + filepath.Join(testkit.ShortDir(t), "socket") + "\n"
	var rigs []*rig
	checks := 0
	for _, auth := range []conf.Auth{conf.AuthSCRAM, conf.AuthMD5, conf.AuthTrust, conf.AuthCert} {
		for mode, header := range map[conf.SSLMode]string{conf.SSLAllow: "", conf.SSLRequire: "send-proxy", conf.SSLVerifyFull: "send-proxy-v2"} {
			r := start(t, auth, mode)
			if header != "" {
				testkit.Must(t, r.reload(func(c *conf.Config) { behindBalancer(&c.Front) }))
			}
			// Under trust this one logs in, to a database that does not exist.
			if header == "" {
				testkit.Must(t, r.reload(func(c *conf.Config) { c.Users["missing"] = &conf.User{} }))
			}
			rigs = append(rigs, r)
			for _, option := range []string{"tcp-check", "pgsql-check user plain", "pgsql-check user nobody", "pgsql-check user missing"} {
				checks++
				config += fmt.Sprintf("backend %s-%s-%d\n option %s\n server s %s check inter 2s %s\n", auth, mode, checks, option, r.Addrs()[0], header)
			}
		}
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	testkit.Must(t, os.WriteFile(file, []byte(config), 0o600))
	output := &testkit.StartHAProxy(t, file).Log
	testkit.Until(t, "every check has run", func() bool { return output.Count("Health check for") >= checks })
	if log := output.String(); strings.Contains(log, "failed") {
		t.Error(log)
	}
	for _, r := range rigs {
		r.awaitMetric("pgtandem_logins_pending 0")
		r.expectQuiet()
	}
}
