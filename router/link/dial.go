package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

var dialer = net.Dialer{KeepAliveConfig: keepAlive}

var (
	errNoTLS     = errors.New("the server does not offer TLS")
	errHandshake = errors.New("TLS handshake")
)

// An endpoint is one way to reach a server.
type endpoint struct {
	network, address string
	tls              *tls.Config // nil for plain text
	tlsOptional      bool        // go on in plain text if the server offers no TLS
}

// Dial connects and logs in. ctx bounds all of that, and has no effect on the
// link afterwards. A refusal by the server wraps a *wire.Error.
func Dial(ctx context.Context, t Target) (*Link, error) {
	l, err := dial(ctx, &t)
	if err != nil {
		return nil, fmt.Errorf("connect to %s as %q: %w", t.Address, t.User, err)
	}
	return l, nil
}

func dial(ctx context.Context, t *Target) (*Link, error) {
	if strings.HasPrefix(t.Address, "/") { // libpq ignores sslmode here too
		l, _, err := attempt(ctx, t, endpoint{network: "unix", address: t.Address})
		return l, err
	}
	first := endpoint{network: "tcp", address: t.Address}
	second := first
	switch t.TLS.Mode {
	case conf.SSLDisable, "":
	case conf.SSLAllow:
		second.tls = tlsConfig(t)
	case conf.SSLPrefer:
		first.tls, first.tlsOptional = tlsConfig(t), true
	case conf.SSLRequire, conf.SSLVerifyCA, conf.SSLVerifyFull:
		first.tls = tlsConfig(t)
	default:
		return nil, fmt.Errorf("unknown sslmode %q", t.TLS.Mode)
	}

	l, encrypted, err := attempt(ctx, t, first)
	hasSecond := t.TLS.Mode == conf.SSLAllow || t.TLS.Mode == conf.SSLPrefer && encrypted
	if !hasSecond || !blamesTransport(err) {
		return l, err
	}
	l, _, again := attempt(ctx, t, second)
	if again != nil {
		return nil, fmt.Errorf("%w (before that: %w)", again, err)
	}
	return l, nil
}

// blamesTransport reports whether a login might succeed with TLS switched.
func blamesTransport(err error) bool {
	var refusal *wire.Error
	return errors.Is(err, errHandshake) || errors.As(err, &refusal) && refusal.Code == "28000"
}

// attempt logs in through e, and reports whether the server agreed to TLS.
func attempt(ctx context.Context, t *Target, e endpoint) (l *Link, encrypted bool, err error) {
	conn, err := e.open(ctx)
	if err != nil {
		return nil, errors.Is(err, errHandshake), err
	}
	l = &Link{Conn: conn, peer: endpoint{network: e.network, address: e.address}}
	if e.network == "tcp" {
		l.peer.address = conn.RemoteAddr().String()
	}
	if encrypted = conn.TLS() != nil; encrypted {
		l.peer.tls = e.tls
	}
	if err := during(ctx, conn, func() error { return l.login(t) }); err != nil {
		discard(conn)
		return nil, encrypted, err
	}
	if e.network == "tcp" {
		watchSilence(conn, silenceLimit)
	}
	return l, encrypted, nil
}

// open returns a connection that is ready for a startup packet.
func (e endpoint) open(ctx context.Context) (*pipeline.Conn, error) {
	socket, err := dialer.DialContext(ctx, e.network, e.address)
	if err != nil {
		return nil, err
	}
	conn, err := pipeline.NewConn(socket)
	if err == nil && e.tls != nil {
		err = during(ctx, conn, func() error { return e.startTLS(conn) })
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return conn, nil
}

func (e endpoint) startTLS(conn *pipeline.Conn) error {
	if err := send(conn, &pgproto3.SSLRequest{}); err != nil {
		return err
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return fmt.Errorf("ask for TLS: %w", err)
	}
	switch {
	case answer[0] == 'N' && e.tlsOptional:
		return nil
	case answer[0] == 'N':
		return errNoTLS
	case answer[0] != 'S':
		return fmt.Errorf("the server answered %q when asked for TLS", answer[0])
	}
	secure := conn.StartTLS(func(c net.Conn) *tls.Conn { return tls.Client(c, e.tls) })
	if err := secure.Handshake(); err != nil { // the caller hangs up when its context ends
		return fmt.Errorf("%w: %w", errHandshake, err)
	}
	return nil
}
