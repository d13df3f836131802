package frontpool

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"

	"pgtandem/conf"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

// maxAuthSize bounds a client's answer to a challenge; real ones take 200 bytes.
const maxAuthSize = 4096

// authenticate checks that the client is l.User, and fills in its Credential.
func (l *login) authenticate(ctx context.Context) error {
	if err := l.checkTransport(); err != nil {
		return err
	}
	rule, err := l.rule(ctx)
	method := rule.Method
	// These come before a look-up, which a stranger then cannot cause.
	var opening *scramOpening
	switch {
	case err != nil:
	case method == conf.AuthLDAP: // its users need no account
		return l.authenticateLDAP(ctx, rule.LDAP)
	case method == conf.AuthCert:
		err = l.checkMappedCertificate(ctx, rule.IdentMap)
	case method == conf.AuthPeer:
		err = l.checkPeer(ctx, rule.IdentMap)
	case method == conf.AuthSCRAM: // a health check ends here, and needs no server
		opening, err = l.openSCRAM()
	}
	if err != nil {
		return err
	}
	a, err := l.account(ctx, method)
	if err != nil {
		return err
	}
	proved, err := l.challenge(method, a, opening)
	switch {
	case err != nil:
		return err
	case a.missing != "":
		return l.denial(a.missing)
	case proved:
		l.Credential.Password = a.password
		return nil
	case a.password == "":
		return l.denial("the user has no password, or an expired one")
	case method == conf.AuthSCRAM && a.verifier == nil:
		return l.denial("an md5 verifier cannot check a SCRAM login")
	}
	return l.denial("wrong password")
}

func (l *login) challenge(method conf.Auth, a *account, opening *scramOpening) (proved bool, err error) {
	switch method {
	case conf.AuthTrust, conf.AuthCert, conf.AuthPeer:
		return true, nil
	case conf.AuthPassword:
		return l.challengePlain(a)
	case conf.AuthMD5:
		// Servers store SCRAM verifiers by default, so an unknown role seems to have one.
		if !a.isSCRAM && (a.password != "" || !l.Credential.LookedUp) {
			return l.challengeMD5(a)
		}
		if opening, err = l.openSCRAM(); err != nil {
			return false, err
		}
		return l.finishSCRAM(a, opening)
	case conf.AuthSCRAM:
		return l.finishSCRAM(a, opening)
	case conf.AuthLDAP, conf.AuthReject:
	}
	return false, nil
}

// denial is the same for the client whatever the reason, which only the log gets.
func (l *login) denial(reason string) error {
	return fmt.Errorf("%w: %s", wire.Errorf("28P01", `password authentication failed for user "%s"`, l.User), reason)
}

// checkTransport applies the TLS mode.
func (l *login) checkTransport() error {
	t := l.policy.TLS
	switch {
	case t == nil || t.Mode == conf.SSLAllow || l.isLocal():
		return nil
	case l.Conn.TLS() == nil:
		return wire.Errorf("28000", "connection requires TLS").WithHint("Connect with sslmode=require or stricter.")
	case t.Mode == conf.SSLRequire:
		return nil
	}
	return l.checkCertificate(t.Mode == conf.SSLVerifyFull)
}

// checkCertificate demands a client certificate.
func (l *login) checkCertificate(mustNameUser bool) error {
	name, err := l.certifiedName()
	if err == nil && mustNameUser && name != l.User {
		return l.wrongCertificate(name)
	}
	return err
}

// certifiedName returns the common name of the client's certificate, which the handshake has verified.
func (l *login) certifiedName() (string, error) {
	if l.Conn.TLS() != nil {
		if chains := l.Conn.TLS().ConnectionState().VerifiedChains; len(chains) > 0 {
			return secret.CommonName(chains[0][0]), nil
		}
	}
	return "", wire.Errorf("28000", "connection requires a valid client certificate")
}

func (l *login) wrongCertificate(name string) error {
	return fmt.Errorf("%w: the certificate names %q", wire.Errorf("28000", `certificate authentication failed for user "%s"`, l.User), name)
}

// ask sends a challenge and returns the body of the client's answer.
func (l *login) ask(challenge pgproto3.BackendMessage) ([]byte, error) {
	l.out = wire.Append(l.out, challenge)
	if err := l.flush(); err != nil {
		return nil, err
	}
	header, err := l.in.Peek(5)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	switch {
	case header[0] == 'X':
		return nil, io.EOF
	case header[0] != 'p':
		return nil, wire.Errorf("08P01", "expected password response, got message type %d", header[0])
	case size < 4 || size > maxAuthSize:
		return nil, wire.Errorf("08P01", "invalid length of password response: %d bytes, where the limit is %d", size, maxAuthSize)
	}
	l.maybeCheck = false
	message := make([]byte, 1+size)
	_, err = io.ReadFull(l.in, message)
	return message[5:], err
}

func (l *login) challengeMD5(a *account) (proved bool, err error) {
	var challenge pgproto3.AuthenticationMD5Password
	rand.Read(challenge.Salt[:])
	answer, err := l.ask(&challenge)
	if err != nil {
		return false, err
	}
	want := secret.MD5Response(l.User, a.password, challenge.Salt) + "\x00"
	return subtle.ConstantTimeCompare(answer, []byte(want)) == 1 && a.password != "", nil
}

// verifierOf returns a decoy for an account that has none.
func (l *login) verifierOf(a *account) (secret.Verifier, error) {
	if a.verifier == nil {
		return l.policy.decoy(l.User), nil
	}
	v, err := a.verifier()
	if err != nil {
		return v, l.denial(err.Error())
	}
	return v, nil
}

// challengePlain derives keys for every user, so that each takes the same time.
// It keeps those, and not the password.
func (l *login) challengePlain(a *account) (proved bool, err error) {
	answer, err := l.ask(&pgproto3.AuthenticationCleartextPassword{})
	if err != nil {
		return false, err
	}
	given := conf.Secret(strings.TrimSuffix(string(answer), "\x00"))
	v, err := l.verifierOf(a)
	if err != nil {
		return false, err
	}
	_, key, err := secret.Derive(given, v.Salt, v.Iterations)
	switch {
	case err != nil || given == "":
		return false, err
	case secret.IsMD5(a.password):
		return subtle.ConstantTimeCompare([]byte(secret.MD5Verifier(l.User, given)), []byte(a.password)) == 1, nil
	case a.isSCRAM:
		l.Credential.ClientKey = conf.Secret(key)
	}
	return v.Matches(key), nil
}

func (l *login) finishSCRAM(a *account, opening *scramOpening) (proved bool, err error) {
	v, err := l.verifierOf(a)
	if err != nil {
		return false, err
	}
	server, err := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) {
		return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: v.Salt, Iters: v.Iterations}, StoredKey: v.StoredKey, ServerKey: v.ServerKey}, nil
	})
	if err != nil {
		return false, err
	}
	conversation, first := server.NewConversationWithChannelBinding(opening.binding), opening.first
	challenge, err := conversation.Step(first)
	if err != nil {
		return false, malformedSCRAM(challenge)
	}
	answer, err := l.ask(&pgproto3.AuthenticationSASLContinue{Data: []byte(challenge)})
	if err != nil {
		return false, err
	}
	final := string(answer)
	outcome, err := conversation.Step(final)
	switch {
	case outcome == scram.ErrInvalidProof:
		return false, nil
	case err != nil || !conversation.Valid():
		return false, malformedSCRAM(outcome)
	}
	if a.isSCRAM {
		l.Credential.ClientKey = recoverClientKey(v, first, challenge, final)
	}
	l.out = wire.Append(l.out, &pgproto3.AuthenticationSASLFinal{Data: []byte(outcome)})
	return true, nil
}

// A scramOpening is the part of an exchange that is the same for every user.
type scramOpening struct {
	first   string // the client's message
	binding scram.ChannelBinding
}

func (l *login) openSCRAM() (*scramOpening, error) {
	offer, binding := []string{secret.SCRAM}, scram.ChannelBinding{}
	if l.Conn.TLS() != nil && l.policy.binding.IsSupported() {
		offer, binding = []string{secret.SCRAMPlus, secret.SCRAM}, l.policy.binding
	}
	answer, err := l.ask(&pgproto3.AuthenticationSASL{AuthMechanisms: offer})
	if err != nil {
		return nil, err
	}
	var m pgproto3.SASLInitialResponse
	if m.Decode(answer) != nil {
		return nil, malformedSCRAM("")
	}
	if !slices.Contains(offer, m.AuthMechanism) {
		return nil, wire.Errorf("08P01", "client selected an invalid SASL authentication mechanism")
	}
	if len(m.Data) == 0 { // SASL lets a client wait to be prompted
		if m.Data, err = l.ask(&pgproto3.AuthenticationSASLContinue{}); err != nil {
			return nil, err
		}
	}
	first := string(m.Data)
	if strings.HasPrefix(first, "p=") != (m.AuthMechanism == secret.SCRAMPlus) {
		return nil, malformedSCRAM("")
	}
	return &scramOpening{first, binding}, nil
}

// malformedSCRAM goes by the library's error code: its error text can quote the proof.
func malformedSCRAM(code string) error {
	switch code {
	case scram.ErrChannelBindingsDontMatch:
		return wire.Errorf("28000", "SCRAM channel binding check failed")
	case scram.ErrServerDoesSupportChannelBinding:
		return wire.Errorf("28000", "SCRAM channel binding negotiation error")
	}
	return wire.Errorf("08P01", "malformed SCRAM message")
}

// recoverClientKey takes the messages of an exchange that has succeeded.
func recoverClientKey(v secret.Verifier, first, challenge, final string) conf.Secret {
	bare := strings.SplitN(first, ",", 3)[2]
	end := strings.LastIndex(final, ",p=")
	proof, _ := base64.StdEncoding.DecodeString(final[end+len(",p="):]) // the library has checked it
	return conf.Secret(v.Mask(proof, bare+","+challenge+","+final[:end]))
}
