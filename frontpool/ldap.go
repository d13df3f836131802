package frontpool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-ldap/ldap/v3"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

var errLDAP = wire.Errorf("08004", "pgtandem could not check the password with an LDAP server").WithHint("Its log has the cause.")

// An ldapDenial is an LDAP server's verdict against a client. No other server is asked after it.
type ldapDenial struct{ error }

// authenticateLDAP has the first server that works check the client's password, which then becomes its Credential.
func (l *login) authenticateLDAP(ctx context.Context, options *conf.LDAP) error {
	answer, err := l.ask(&pgproto3.AuthenticationCleartextPassword{})
	if err != nil {
		return err
	}
	password := strings.TrimSuffix(string(answer), "\x00")
	switch {
	case password == "" || strings.ContainsRune(password, 0): // LDAP takes a bind without a password as anonymous, and lets it succeed
		return l.denial("the password is empty or holds a zero byte")
	case !utf8.ValidString(l.User):
		return l.denial("LDAP needs a name in UTF-8")
	}
	limited, stop := l.limit(ctx)
	defer stop()
	var failures []string
	for _, address := range options.Servers {
		asked := time.Now()
		err := l.askLDAP(limited, options, address, conf.Secret(password))
		switch {
		case err == nil:
			l.Credential = pipeline.Credential{Password: conf.Secret(password), ReadAt: asked, ByLDAP: true}
			return nil
		case errors.As(err, new(ldapDenial)):
			return l.denial(fmt.Sprintf("LDAP server %s: %v", address, err))
		case limited.Err() != nil:
			return explain(ctx, limited, err)
		}
		failures = append(failures, fmt.Sprintf("%s: %v", address, err))
	}
	return fmt.Errorf("%w: %s", errLDAP, strings.Join(failures, "; "))
}

// askLDAP gives one server ldap_timeout for everything.
func (l *login) askLDAP(ctx context.Context, options *conf.LDAP, address string, password conf.Secret) (err error) {
	ctx, cancel := context.WithTimeout(ctx, l.policy.LDAPTimeout)
	defer cancel()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errors.New("no answer within ldap_timeout")
		}
	}()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	host, _, _ := net.SplitHostPort(address) // the dial has checked it
	verified := &tls.Config{ServerName: host, RootCAs: l.policy.LDAPCAs, MinVersion: tls.VersionTLS12}
	transport := socket
	if options.LDAPS {
		secure := tls.Client(socket, verified)
		if err := secure.Handshake(); err != nil {
			socket.Close()
			return err
		}
		transport = secure
	}
	conn := ldap.NewConn(transport, options.LDAPS)
	conn.Start()
	defer conn.Close()
	if options.StartTLS {
		if err := conn.StartTLS(verified); err != nil {
			return err
		}
	}
	entry := options.Prefix + ldap.EscapeDN(l.User) + options.Suffix
	if options.Search != nil {
		if entry, err = findEntry(conn, options.Search, l.User); err != nil {
			return err
		}
	}
	// Any result but these counts against the client, so that one wrong password is not tried on every server.
	err = conn.Bind(entry, string(password))
	if e, ok := errors.AsType[*ldap.Error](err); ok && e.ResultCode < ldap.ErrorNetwork && !ldap.IsErrorAnyOf(err, ldap.LDAPResultBusy, ldap.LDAPResultUnavailable) {
		return ldapDenial{err}
	}
	return err
}

// findEntry returns the DN of the one entry that the search finds for user.
func findEntry(conn *ldap.Conn, s *conf.LDAPSearch, user string) (string, error) {
	if s.BindDN != "" {
		bind := &ldap.SimpleBindRequest{Username: s.BindDN, Password: string(s.BindPassword), AllowEmptyPassword: true}
		if _, err := conn.SimpleBind(bind); err != nil {
			return "", fmt.Errorf("bind as ldapbinddn: %w", err)
		}
	}
	const noAttributes = "1.1"
	found, err := conn.Search(&ldap.SearchRequest{BaseDN: s.BaseDN, Scope: s.Scope, Filter: s.Filter(user), Attributes: []string{noAttributes}, SizeLimit: 2})
	switch {
	case ldap.IsErrorWithCode(err, ldap.LDAPResultSizeLimitExceeded), err == nil && len(found.Entries) > 1:
		return "", ldapDenial{errors.New("the search found several entries")}
	case err != nil:
		return "", fmt.Errorf("search: %w", err)
	case len(found.Entries) == 0 || found.Entries[0].DN == "":
		return "", ldapDenial{errors.New("the search found no entry")}
	}
	return found.Entries[0].DN, nil
}
