package frontpool

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"pgtandem/pipeline/wire"
)

const tlsHandshakeRecord = 0x16

var errHandshake = errors.New("TLS handshake")

// negotiate settles encryption, and returns the packet that follows: a
// StartupMessage or a CancelRequest.
func (l *login) negotiate() (code uint32, body []byte, err error) {
	if l.policy.isBalancer(l.Addr) {
		if err := l.readProxyHeader(); err != nil {
			return 0, nil, err
		}
	}
	first, err := l.in.Peek(1)
	if err != nil {
		return 0, nil, err
	}
	l.spoke.Store(true)
	direct := first[0] == tlsHandshakeRecord
	if direct {
		if err := l.startDirectTLS(); err != nil {
			return 0, nil, err
		}
	}
	askedSSL, askedGSS := direct, direct
	for {
		if code, body, err = l.readPacket(); err != nil {
			return 0, nil, err
		}
		switch {
		case code == sslCode && !askedSSL:
			askedSSL = true
		case code == gssCode && !askedGSS:
			askedGSS = true
		default:
			return code, body, nil
		}
		if code == gssCode || !l.offersTLS() {
			_, err = l.Conn.Write([]byte{'N'})
		} else {
			askedGSS = true
			err = l.upgrade()
		}
		if err != nil {
			return 0, nil, err
		}
	}
}

func (l *login) readPacket() (code uint32, body []byte, err error) {
	header, err := l.in.Peek(4)
	if err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header)
	if size < 8 || size > 4+maxStartupSize {
		if string(header) == "X\x00\x00\x00" { // a Terminate, from a client that has changed its mind
			return 0, nil, io.EOF
		}
		if isProxyHeader(header) {
			return 0, nil, fmt.Errorf("%w: it is the second, or its sender is not in front.proxy_protocol_from", errProxyForbidden)
		}
		return 0, nil, wire.Errorf("08P01", "invalid length of startup packet: %d bytes, where the limit is %d", size, maxStartupSize)
	}
	packet := make([]byte, size)
	if _, err := io.ReadFull(l.in, packet); err != nil {
		return 0, nil, err
	}
	return binary.BigEndian.Uint32(packet[4:]), packet[8:], nil
}

func (l *login) isLocal() bool { return l.Conn.LocalAddr().Network() == "unix" }

func (l *login) offersTLS() bool { return l.policy.tls != nil && !l.isLocal() }

// upgrade agrees to an SSLRequest.
func (l *login) upgrade() error {
	// Anyone on the path could have added these bytes, and they would pass as encrypted.
	if l.in.Buffered() > 0 {
		return wire.Errorf("08P01", "received unencrypted data after SSL request")
	}
	if _, err := l.Conn.Write([]byte{'S'}); err != nil {
		return err
	}
	return l.handshake(func(c net.Conn) *tls.Conn { return tls.Server(c, l.policy.tls) })
}

// startDirectTLS serves a client that starts TLS without asking.
func (l *login) startDirectTLS() error {
	if !l.offersTLS() {
		return fmt.Errorf("%w: this listener has no TLS", errHandshake)
	}
	hello := l.takeBuffered()
	err := l.handshake(func(c net.Conn) *tls.Conn { return tls.Server(&replayConn{c, hello}, l.policy.tls) })
	if err == nil && l.Conn.TLS().ConnectionState().NegotiatedProtocol != alpnProtocol {
		return wire.Errorf("08P01", "received direct SSL connection request without ALPN protocol negotiation extension")
	}
	return err
}

func (l *login) handshake(wrap func(net.Conn) *tls.Conn) error {
	err := l.Conn.StartTLS(wrap).Handshake() // the login's deadline is on the socket
	if err != nil {
		return fmt.Errorf("%w: %w", errHandshake, err)
	}
	return nil
}

// A replayConn gives back bytes that were read too early.
type replayConn struct {
	net.Conn
	unread []byte
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		c.unread = nil // frees the array
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}
