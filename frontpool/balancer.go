package frontpool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/pires/go-proxyproto"

	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

const (
	maxProxyLine = 107 // of version 1
	// checkTime is how long a health check may take to hang up on our answer.
	checkTime = time.Second
)

var (
	errProxyMissing   = wire.Errorf("08P01", "a PROXY header is required from this address").WithHint("It is in pgtandem's front.proxy_protocol_from.")
	errProxyForbidden = wire.Errorf("08P01", "a PROXY header is not allowed here").WithHint("pgtandem takes one, and only from the addresses in front.proxy_protocol_from.")
	errProxyInvalid   = wire.Errorf("08P01", "invalid PROXY header")
)

func (p *policy) isBalancer(addr net.Addr) bool {
	tcp, ok := addr.(*net.TCPAddr)
	return ok && slices.ContainsFunc(p.ProxyProtocolFrom, func(prefix netip.Prefix) bool {
		return prefix.Contains(tcp.AddrPort().Addr().Unmap().WithZone(""))
	})
}

// isProxyHeader goes by the first four bytes, which no packet has as its length.
func isProxyHeader(start []byte) bool {
	return bytes.HasPrefix(proxyproto.SIGV1, start[:4]) || bytes.HasPrefix(proxyproto.SIGV2, start[:4])
}

// isPeerPacket reports whether the first eight bytes are those of a packet from another pgtandem.
func isPeerPacket(start []byte) bool {
	code := binary.BigEndian.Uint32(start[4:])
	return start[0] == 0 && (code == forwardedCode || code == fleet.Code)
}

// readProxyHeader replaces a load balancer's address with its client's.
func (l *login) readProxyHeader() error {
	start, err := l.in.Peek(8) // no header or packet is shorter
	switch {
	case err != nil:
		return err
	case isPeerPacket(start):
		return nil // a peer cannot know that it shares a balancer's address
	case !isProxyHeader(start):
		return fmt.Errorf("%w: it is in front.proxy_protocol_from", errProxyMissing)
	}
	// The library wants a line of version 1 to have arrived whole.
	for start[0] == 'P' && start[len(start)-1] != '\n' && len(start) < maxProxyLine {
		if start, err = l.in.Peek(len(start) + 1); err != nil {
			return err
		}
	}
	header, err := proxyproto.Read(l.in)
	if err != nil {
		if hasLeft(err) || errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		return fmt.Errorf("%w: %w", errProxyInvalid, err)
	}
	l.proxied = true
	if source, ok := header.SourceAddr.(*net.TCPAddr); ok && header.Command.IsProxy() {
		l.Addr = source
	}
	return nil
}

// looksLikeCheck reports whether a StartupMessage names a user and nothing else,
// as that of HAProxy's pgsql-check does. The check passes on any authentication
// request, and then hangs up.
func looksLikeCheck(params []byte) bool {
	return bytes.HasPrefix(params, []byte("user\x00")) && bytes.Count(params, []byte{0}) == 3
}

// passCheck puts off the refusal of what may be a health check, and reports
// whether it was one. A real client stays, and has given away no secret: SCRAM's
// first message has none.
func (l *login) passCheck() bool {
	if len(l.out) == 0 { // or else AuthenticationOk is waiting there
		l.out = wire.Append(l.out, &pgproto3.AuthenticationSASL{AuthMechanisms: []string{secret.SCRAM}})
	}
	err := errors.Join(l.flush(), l.Conn.SetReadDeadline(time.Now().Add(checkTime)))
	if err == nil {
		_, err = l.in.Peek(1)
	}
	return hasLeft(err)
}
