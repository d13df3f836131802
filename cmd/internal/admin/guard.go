package admin

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net"
	"net/http"

	"pgtandem/conf"
)

// guard demands TLS and the login, where they are configured, for all but the health checks.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		admin := &s.o.Config().Admin
		conn, _ := r.Context().Value(connKey{}).(*optionalTLSConn)
		switch {
		case r.URL.Path == "/healthz" || r.URL.Path == "/readyz":
			next.ServeHTTP(w, r)
		case admin.TLS != nil && (conn == nil || conn.secure == nil):
			http.Error(w, "use https; only /healthz and /readyz are served without TLS", http.StatusForbidden)
		case admin.HTTPUser != "" && !hasLogin(r, admin):
			w.Header().Set("WWW-Authenticate", `Basic realm="pgtandem", charset="UTF-8"`)
			http.Error(w, "log in with admin.http_user and admin.http_password", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// hasLogin compares hashes, so that its time does not depend on the password's length.
func hasLogin(r *http.Request, admin *conf.Admin) bool {
	user, password, _ := r.BasicAuth()
	got, want := sha256.Sum256([]byte(user+":"+password)), sha256.Sum256([]byte(admin.HTTPUser+":"+string(admin.HTTPPassword)))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// An optionalTLSListener takes HTTPS and plain HTTP on one port. So turning TLS on
// needs no restart, and breaks no load balancer's health check.
type optionalTLSListener struct {
	net.Listener
	config func() *conf.Config
}

func (l optionalTLSListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if config := l.config().Admin.TLS; err == nil && config != nil {
		return &optionalTLSConn{peekedConn: peekedConn{conn, bufio.NewReader(conn)}, config: config}, nil
	}
	return conn, err
}

type peekedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// An optionalTLSConn decides in its first Read, which net/http finishes before it does anything else with it.
type optionalTLSConn struct {
	peekedConn
	config  *tls.Config
	decided bool
	secure  *tls.Conn // nil for plain HTTP
}

func (c *optionalTLSConn) Read(p []byte) (int, error) {
	const handshakeRecord = 0x16
	if !c.decided {
		first, err := c.in.Peek(1)
		if err != nil {
			return 0, err
		}
		c.decided = true
		if first[0] == handshakeRecord {
			c.secure = tls.Server(c.peekedConn, c.config)
		}
	}
	if c.secure != nil {
		return c.secure.Read(p)
	}
	return c.peekedConn.Read(p)
}

func (c *optionalTLSConn) Write(p []byte) (int, error) {
	if c.secure != nil {
		return c.secure.Write(p)
	}
	return c.peekedConn.Write(p)
}
