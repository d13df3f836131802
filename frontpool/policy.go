package frontpool

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync"
	"time"

	"github.com/xdg-go/scram"

	"pgtandem/conf"
	"pgtandem/pipeline/secret"
)

const (
	// spareLogins is how many connections beyond max_clients may be logging in.
	spareLogins = 1024

	// PostgreSQL's defaults, so that our verifiers look like stored ones.
	scramIterations = 4096
	scramSaltSize   = 16

	alpnProtocol = "postgresql"
)

// A policy is the configuration as logins need it. It never changes, and a
// login uses one from start to end.
type policy struct {
	conf.Front
	config   *conf.Config
	logins   conf.Logins
	readAt   time.Time
	accounts map[string]*account
	saltKey  []byte
	tls      *tls.Config          // nil without TLS
	binding  scram.ChannelBinding // of our certificate; empty if none is defined for it
}

// An account is what a user's proof is checked against.
type account struct {
	password conf.Secret
	missing  string // why there is no such user
	isSCRAM  bool   // the password is a stored SCRAM verifier
	// verifier is nil if the password cannot check a SCRAM proof.
	verifier func() (secret.Verifier, error)
}

// newPolicy keeps the salts of old, which may be nil, and its unchanged accounts.
func newPolicy(c *conf.Config, old *policy) (*policy, error) {
	if old == nil {
		old = &policy{saltKey: []byte(rand.Text())}
	}
	logins := c.Logins()
	p := &policy{Front: c.Front, config: c, logins: logins, readAt: time.Now(), accounts: make(map[string]*account, len(logins.Users)), saltKey: old.saltKey}
	p.HBA = logins.HBA
	for name, user := range logins.Users {
		a := old.accounts[name]
		if a == nil || a.password != user.Password {
			a = p.newAccount(name, user.Password)
		}
		p.accounts[name] = a
	}
	// If it is given no CAs, crypto/tls trusts all of the system's.
	if p.needsCertificate() && (p.TLS == nil || p.TLS.Config.ClientCAs == nil) {
		return nil, errors.New("checking client certificates needs a front tls block with a CA")
	}
	if p.TLS == nil {
		return p, nil
	}
	p.tls = p.TLS.Config.Clone()
	p.tls.NextProtos = []string{alpnProtocol}
	p.tls.SessionTicketsDisabled = true // PostgreSQL's clients do not resume
	p.tls.ClientAuth = tls.NoClientCert
	if p.tls.ClientCAs != nil {
		// A missing certificate is refused later, where the client can be told why.
		p.tls.ClientAuth = tls.VerifyClientCertIfGiven
	}
	p.binding = channelBinding(p.tls)
	return p, nil
}

func (p *policy) needsCertificate() bool {
	return p.Auth == conf.AuthCert && p.HBAFile == "" || p.TLS != nil && (p.TLS.Mode == conf.SSLVerifyCA || p.TLS.Mode == conf.SSLVerifyFull)
}

// channelBinding is empty unless every client sees the same certificate.
func channelBinding(config *tls.Config) scram.ChannelBinding {
	if len(config.Certificates) != 1 || config.GetCertificate != nil {
		return scram.ChannelBinding{}
	}
	leaf, err := x509.ParseCertificate(config.Certificates[0].Certificate[0])
	if err != nil {
		return scram.ChannelBinding{}
	}
	binding, _ := secret.ChannelBinding(leaf) // empty if there is none
	return binding
}

func (p *policy) newAccount(name string, password conf.Secret) *account {
	a := &account{password: password}
	if v, ok := secret.ParseVerifier(password); ok {
		a.isSCRAM = true
		a.verifier = func() (secret.Verifier, error) { return v, nil }
	} else if password != "" && !secret.IsMD5(password) {
		a.verifier = sync.OnceValues(func() (secret.Verifier, error) {
			v, _, err := secret.Derive(password, p.salt(name), scramIterations)
			return v, err
		})
	}
	return a
}

// deriveAll derives verifiers ahead of their first login, whose slowness would
// show that the user exists.
func (p *policy) deriveAll(ctx context.Context) {
	if usesVerifiers := p.Auth == conf.AuthSCRAM || p.Auth == conf.AuthPassword || p.HBAFile != ""; !usesVerifiers {
		return
	}
	for _, a := range p.accounts {
		if a.verifier != nil && ctx.Err() == nil {
			_, _ = a.verifier() // a login reports the error
		}
	}
}

func (p *policy) salt(user string) string {
	return string(secret.Sign(p.saltKey, user)[:scramSaltSize])
}

// decoy returns a verifier that looks like a real user's, and that no proof matches.
func (p *policy) decoy(user string) secret.Verifier {
	none := make([]byte, sha256.Size)
	return secret.Verifier{Iterations: scramIterations, Salt: p.salt(user), StoredKey: none, ServerKey: none}
}
