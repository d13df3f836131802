package frontpool

import (
	"context"
	"fmt"
	"net"
	"os/user"
	"strconv"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// This file has the methods that compare a name from outside with the client's user: peer and cert.

// checkPeer demands that the client's system account may log in as its user.
func (l *login) checkPeer(ctx context.Context, identMap string) error {
	refusal := wire.Errorf("28000", `Peer authentication failed for user "%s"`, l.User)
	socket, ok := l.socket.(*net.UnixConn)
	if !ok {
		return refusal
	}
	id, _, err := pipeline.PeerOf(socket)
	if err != nil {
		return fmt.Errorf("%w: %w", refusal, err)
	}
	owner, err := user.LookupId(strconv.FormatUint(uint64(id), 10))
	if err != nil {
		return fmt.Errorf("%w: %w", refusal, err)
	}
	if permitted, err := l.mayLogIn(ctx, identMap, owner.Username); permitted || err != nil {
		return err
	}
	return fmt.Errorf("%w: the system account is %q", refusal, owner.Username)
}

// checkMappedCertificate demands a certificate whose common name may log in as the client's user.
func (l *login) checkMappedCertificate(ctx context.Context, identMap string) error {
	name, err := l.certifiedName()
	if err != nil {
		return err
	}
	if permitted, err := l.mayLogIn(ctx, identMap, name); permitted || err != nil {
		return err
	}
	return l.wrongCertificate(name)
}

// mayLogIn reports whether an ident map lets name log in as the client's user. Without a map, the two must be the same.
func (l *login) mayLogIn(ctx context.Context, identMap, name string) (bool, error) {
	if identMap == "" || name == "" {
		return name == l.User, nil
	}
	for _, rule := range l.policy.logins.IdentMaps[identMap] {
		var roles []string
		if rule.NeedsRoles(name) {
			var err error
			if roles, err = l.roles(ctx); err != nil {
				return false, err
			}
		}
		if rule.Permits(name, l.User, roles...) {
			return true, nil
		}
	}
	return false, nil
}
