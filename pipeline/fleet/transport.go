package fleet

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
)

// A connection carries one request and its replies. It begins with a startup packet that has only Code,
// which the other side answers with greeting. Between peers, the rest is inside TLS.
const (
	Code     = 1234<<16 | 0x7066
	greeting = 'F'

	greetingTimeout = 3 * time.Second // which includes TLS
)

// ErrNoSibling means that no process of our user has an address.
var ErrNoSibling = errors.New("no such process")

// ErrOldSibling means that a sibling runs a version that does not have this protocol.
var ErrOldSibling = errors.New("its version takes no such questions")

var (
	errNoGreeting  = errors.New("it has no front.peer_secret, or its version takes no such questions")
	errOtherSecret = errors.New("it has another front.peer_secret")
	errStranger    = errors.New("it is no member of the fleet")
)

// DialSibling connects to an abstract Unix socket, if a process of our user has it.
func DialSibling(ctx context.Context, address string) (*net.UnixConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrNoSibling
	} else if err != nil {
		return nil, err
	}
	if local, ok := conn.(*net.UnixConn); ok && pipeline.IsOurUser(local) {
		return local, nil
	}
	conn.Close()
	return nil, ErrNoSibling
}

func (f *Fleet) call(ctx context.Context, address string, sibling bool, r request) (replies []reply, err error) {
	var conn net.Conn
	if sibling {
		conn, err = DialSibling(ctx, address)
	} else {
		conn, err = (&net.Dialer{Timeout: greetingTimeout}).DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	trusted, err := f.greet(conn, sibling)
	if err == nil {
		err = gob.NewEncoder(trusted).Encode(r)
	}
	if err == nil {
		err = gob.NewDecoder(trusted).Decode(&replies)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("no answer came in time")
	}
	return replies, err
}

func (f *Fleet) greet(conn net.Conn, sibling bool) (net.Conn, error) {
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout)) // fails only on a closed connection
	if _, err := conn.Write(binary.BigEndian.AppendUint32([]byte{0, 0, 0, 8}, Code)); err != nil {
		return nil, err
	}
	var answer [1]byte
	if _, err := conn.Read(answer[:]); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	} else if answer[0] != greeting {
		return nil, errNoGreeting
	}
	return f.secure(conn, sibling, tls.Client)
}

// secure ends the greeting, on either side.
func (f *Fleet) secure(conn net.Conn, sibling bool, side func(net.Conn, *tls.Config) *tls.Conn) (net.Conn, error) {
	if sibling {
		return conn, conn.SetDeadline(time.Time{})
	}
	config, err := tlsOf(f.config().Front.PeerSecret)
	if err != nil {
		return nil, err
	}
	secured := side(conn, config)
	if err := secured.Handshake(); err != nil {
		return nil, err
	}
	return secured, conn.SetDeadline(time.Time{})
}

// Accept takes a connection whose startup packet had Code, and finds out whether to trust it. sibling says
// that it came to the siblings' socket. The caller must then call serve, and close the connection.
func (f *Fleet) Accept(conn net.Conn, sibling bool) (serve func(context.Context), err error) {
	if f == nil || !f.mayGreet(conn, sibling) {
		return nil, errStranger
	}
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout)) // fails only on a closed connection
	if _, err := conn.Write([]byte{greeting}); err != nil {
		return nil, err
	}
	trusted, err := f.secure(conn, sibling, tls.Server)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) { f.serve(ctx, trusted, sibling) }, nil
}

// mayGreet reports whether conn could come from a member. A peer has yet to prove that it has the secret.
func (f *Fleet) mayGreet(conn net.Conn, sibling bool) bool {
	if sibling {
		return pipeline.IsOurUser(conn)
	}
	return f.config().Front.PeerSecret != ""
}

func (f *Fleet) serve(ctx context.Context, conn net.Conn, sibling bool) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	var r request
	if gob.NewDecoder(conn).Decode(&r) != nil {
		return
	}
	watching.Go(func() {
		_, _ = conn.Read(make([]byte, 1)) // the asker sends nothing more
		stop()
	})
	_ = gob.NewEncoder(conn).Encode(f.answer(ctx, r, sibling)) // the asker reports it
}

// tlsOf derives one key from the secret, which both sides must prove that they have. So nobody
// else can read, forge or replay what they say.
func tlsOf(secret conf.Secret) (*tls.Config, error) {
	if secret == "" { // a reload has just removed it
		return nil, errStranger
	}
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "pgtandem peers", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("cannot make a certificate: %w", err)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, ClientAuth: tls.RequireAnyClientCert,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the key itself
		VerifyConnection: func(s tls.ConnectionState) error {
			if theirs, ok := s.PeerCertificates[0].PublicKey.(ed25519.PublicKey); !ok || !theirs.Equal(key.Public()) {
				return errOtherSecret
			}
			return nil
		},
	}, nil
}
