package link

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/secret"
)

const maxDerivations = 4096

// proveSCRAM is written out because no library logs in from a ClientKey.
func (l *Link) proveSCRAM(c pipeline.Credential, offered []string) error {
	if secret.IsMD5(c.Password) {
		return credentialError("the server asks for SCRAM, and only an md5 verifier is configured")
	}
	mechanism, header, binding := l.chooseMechanism(offered)
	if !slices.Contains(offered, mechanism) {
		return credentialError(fmt.Sprintf("the server offers only the SASL mechanisms %q", strings.TrimSpace(strings.Join(offered, " "))))
	}
	nonce := rand.Text()
	first := "n=,r=" + nonce
	challenge, err := l.exchange(&pgproto3.SASLInitialResponse{AuthMechanism: mechanism, Data: []byte(header + first)}, pgproto3.AuthTypeSASLContinue)
	if err != nil {
		return err
	}
	fullNonce, salt, iterations, ok := parseChallenge(challenge)
	if !ok || !strings.HasPrefix(fullNonce, nonce) {
		return errors.New("malformed SCRAM challenge")
	}
	k, err := keysFor(c, salt, iterations)
	if err != nil {
		return err
	}

	encode := base64.StdEncoding.EncodeToString
	final := "c=" + encode(append([]byte(header), binding...)) + ",r=" + fullNonce
	authMessage := first + "," + challenge + "," + final
	final += ",p=" + encode(k.verifier.Mask(k.client, authMessage))
	outcome, err := l.exchange(&pgproto3.SASLResponse{Data: []byte(final)}, pgproto3.AuthTypeSASLFinal)
	if err != nil {
		return err
	}
	signature, _, _ := strings.Cut(outcome, ",")
	if !hmac.Equal([]byte(signature), []byte("v="+encode(secret.Sign(k.verifier.ServerKey, authMessage)))) {
		return errors.New("the server's SCRAM signature is wrong: it does not know the password")
	}
	return nil
}

// chooseMechanism binds the exchange to the TLS channel where it can.
func (l *Link) chooseMechanism(offered []string) (mechanism, header string, binding []byte) {
	if l.Conn.TLS() == nil {
		return secret.SCRAM, "n,,", nil
	}
	if !slices.Contains(offered, secret.SCRAMPlus) {
		return secret.SCRAM, "y,,", nil // lets the server notice that its offer was removed
	}
	b, ok := secret.ChannelBinding(l.Conn.TLS().ConnectionState().PeerCertificates[0])
	if !ok {
		return secret.SCRAM, "n,,", nil
	}
	return secret.SCRAMPlus, "p=" + string(b.Type) + ",,", b.Data
}

func (l *Link) exchange(m pgproto3.FrontendMessage, want uint32) (string, error) {
	if err := send(l.Conn, m); err != nil {
		return "", err
	}
	method, data, err := l.receiveAuth()
	if err == nil && method != want {
		err = errors.New("the server broke off the SCRAM exchange")
	}
	return string(data), err
}

func parseChallenge(challenge string) (nonce, salt string, iterations int, ok bool) {
	fields := strings.Split(challenge, ",")
	if len(fields) < 3 {
		return "", "", 0, false
	}
	nonce, hasNonce := strings.CutPrefix(fields[0], "r=")
	encoded, hasSalt := strings.CutPrefix(fields[1], "s=")
	count, hasCount := strings.CutPrefix(fields[2], "i=")
	raw, saltErr := base64.StdEncoding.DecodeString(encoded)
	iterations, countErr := strconv.Atoi(count)
	return nonce, string(raw), iterations, hasNonce && hasSalt && hasCount && saltErr == nil && countErr == nil && iterations > 0
}

type keys struct {
	verifier secret.Verifier
	client   []byte
}

func keysFor(c pipeline.Credential, salt string, iterations int) (keys, error) {
	v, isVerifier := secret.ParseVerifier(c.Password)
	switch {
	case !isVerifier:
		return derived.get(derivation{c.Password, salt, iterations})
	case v.Salt != salt || v.Iterations != iterations:
		return keys{}, credentialError("the SCRAM verifier has another salt or iteration count than the server's: the password has changed or expired, or it was not copied from pg_authid.rolpassword")
	case !v.Matches([]byte(c.ClientKey)):
		return keys{}, credentialError("a SCRAM verifier logs in to a server only for a client that used SCRAM; configure the plain password instead")
	}
	return keys{v, []byte(c.ClientKey)}, nil
}

type derivation struct {
	password   conf.Secret
	salt       string
	iterations int
}

// A keyCache makes each derivation once, even for logins that run together.
type keyCache struct {
	mu      sync.Mutex
	entries map[derivation]func() (keys, error)
}

var derived keyCache

func (c *keyCache) get(d derivation) (keys, error) {
	c.mu.Lock()
	entry, ok := c.entries[d]
	if !ok {
		if c.entries == nil || len(c.entries) >= maxDerivations {
			c.entries = map[derivation]func() (keys, error){}
		}
		entry = sync.OnceValues(func() (keys, error) {
			v, client, err := secret.Derive(d.password, d.salt, d.iterations)
			return keys{v, client}, err
		})
		c.entries[d] = entry
	}
	c.mu.Unlock()
	return entry()
}
