package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

// ErrCredential is wrapped by a Dial error when the credential cannot answer
// what the server asks. Trying again with the same one does not help.
var ErrCredential = errors.New("no usable credential")

func credentialError(reason string) error { return fmt.Errorf("%w: %s", ErrCredential, reason) }

func (l *Link) login(t *Target) error {
	packet, err := startupPacket(t)
	if err != nil {
		return err
	}
	if _, err := l.Conn.Write(packet); err != nil {
		return err
	}
	for {
		method, body, err := l.receiveAuth()
		if err != nil {
			return err
		}
		if method == pgproto3.AuthTypeOk {
			_, err := l.awaitReady()
			return err
		}
		if err := l.answer(t, method, body); err != nil {
			return err
		}
	}
}

// startupPacket keeps the order of the settings, which pgproto3's map would lose.
func startupPacket(t *Target) ([]byte, error) {
	packet := binary.BigEndian.AppendUint32(make([]byte, 4, 128), pgproto3.ProtocolVersion30)
	for _, s := range append([]pipeline.Setting{{Name: "user", Value: t.User}, {Name: "database", Value: t.Database}}, t.Settings...) {
		if s.Name == "" || strings.ContainsRune(s.Name+s.Value, 0) {
			return nil, fmt.Errorf("startup parameter %q is nameless or holds a zero byte", s.Name)
		}
		packet = append(append(packet, s.Name...), 0)
		packet = append(append(packet, s.Value...), 0)
	}
	packet = append(packet, 0)
	binary.BigEndian.PutUint32(packet, uint32(len(packet)))
	return packet, nil
}

// receiveAuth returns the next Authentication message's code, and what follows it.
func (l *Link) receiveAuth() (method uint32, data []byte, err error) {
	for {
		kind, body, err := receive(l.Conn)
		switch {
		case err != nil:
			return 0, nil, err
		case kind == 'R' && len(body) >= 4:
			return binary.BigEndian.Uint32(body), body[4:], nil
		case kind == 'E':
			refusal, _ := wire.ParseError(body)
			return 0, nil, refusal
		case kind != 'N' && kind != 'v':
			return 0, nil, fmt.Errorf("unexpected message %q during authentication", kind)
		}
	}
}

func (l *Link) answer(t *Target, method uint32, data []byte) error {
	credential := t.Credential
	if t.askPassword != nil {
		printed, err := t.askPassword()
		if err != nil {
			return err
		}
		credential = pipeline.Credential{Password: printed}
	}
	password := credential.Password
	_, isVerifier := secret.ParseVerifier(password)
	switch {
	case method != pgproto3.AuthTypeSASL && method != pgproto3.AuthTypeMD5Password && method != pgproto3.AuthTypeCleartextPassword:
		return credentialError(fmt.Sprintf("the server asks for authentication method %d; trust, cert, password, md5 and scram-sha-256 are supported", method))
	case password == "":
		return credentialError("the server asks for a password, and none is configured")
	case method == pgproto3.AuthTypeSASL:
		return l.proveSCRAM(credential, strings.Split(string(data), "\x00"))
	case method == pgproto3.AuthTypeCleartextPassword:
		if isVerifier || secret.IsMD5(password) {
			return credentialError("the server asks for the plain password, and only a verifier is configured")
		}
		return send(l.Conn, &pgproto3.PasswordMessage{Password: string(password)})
	case isVerifier:
		return credentialError("the server asks for md5, and only a SCRAM verifier is configured")
	case len(data) != 4:
		return errors.New("malformed md5 challenge")
	}
	return send(l.Conn, &pgproto3.PasswordMessage{Password: secret.MD5Response(t.User, password, [4]byte(data))})
}
