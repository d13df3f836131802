// Package secret reads PostgreSQL's stored password forms, and does the
// arithmetic that both ends of a login share.
package secret

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"pgtandem/conf"
)

// The SASL mechanisms.
const (
	SCRAM     = "SCRAM-SHA-256"
	SCRAMPlus = "SCRAM-SHA-256-PLUS"
)

// maxIterations keeps a derivation, which nothing can interrupt, to seconds. Any
// role can store a verifier with a count of its own choosing.
const maxIterations = 10_000_000

// A Verifier is what a server keeps to check SCRAM logins.
type Verifier struct {
	Iterations           int
	Salt                 string // raw bytes
	StoredKey, ServerKey []byte
}

// ParseVerifier reads the form that pg_authid holds. As in PostgreSQL, a
// password that does not parse is not a verifier.
func ParseVerifier(password conf.Secret) (Verifier, bool) {
	rest, ok := strings.CutPrefix(string(password), SCRAM+"$")
	if !ok {
		return Verifier{}, false
	}
	factors, keys, _ := strings.Cut(rest, "$")
	count, salt, _ := strings.Cut(factors, ":")
	stored, server, _ := strings.Cut(keys, ":")
	iterations, err := strconv.Atoi(count)
	v := Verifier{iterations, string(decode(salt)), decode(stored), decode(server)}
	if err != nil || iterations < 1 || v.Salt == "" || len(v.StoredKey) != sha256.Size || len(v.ServerKey) != sha256.Size {
		return Verifier{}, false
	}
	return v, true
}

func decode(s string) []byte {
	b, err := base64.StdEncoding.DecodeString(s)
	if err != nil {
		return nil
	}
	return b
}

// Derive computes the verifier and the ClientKey of a plain password. It is
// slow by design, so callers keep the result.
func Derive(password conf.Secret, salt string, iterations int) (v Verifier, clientKey []byte, err error) {
	if iterations > maxIterations {
		return Verifier{}, nil, fmt.Errorf("the password takes %d SCRAM iterations, where the limit is %d", iterations, maxIterations)
	}
	salted, err := pbkdf2.Key(sha256.New, saslPrep(string(password)), []byte(salt), iterations, sha256.Size)
	if err != nil {
		return Verifier{}, nil, fmt.Errorf("derive SCRAM keys: %w", err)
	}
	clientKey = Sign(salted, "Client Key")
	stored := sha256.Sum256(clientKey)
	return Verifier{iterations, salt, stored[:], Sign(salted, "Server Key")}, clientKey, nil
}

// Matches reports whether clientKey belongs to v.
func (v Verifier) Matches(clientKey []byte) bool {
	stored := sha256.Sum256(clientKey)
	return hmac.Equal(stored[:], v.StoredKey)
}

// Mask turns a ClientKey into the proof for one exchange, and that proof back
// into the ClientKey.
func (v Verifier) Mask(keyOrProof []byte, authMessage string) []byte {
	masked := Sign(v.StoredKey, authMessage)
	subtle.XORBytes(masked, masked, keyOrProof)
	return masked
}

// Sign returns the HMAC-SHA-256 of message.
func Sign(key []byte, message string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}

// IsMD5 reports whether password is an md5 verifier.
func IsMD5(password conf.Secret) bool {
	digest, ok := strings.CutPrefix(string(password), "md5")
	return ok && len(digest) == 2*md5.Size && strings.Trim(digest, "0123456789abcdef") == ""
}

// MD5Response answers an md5 challenge from plain text or an md5 verifier.
func MD5Response(user string, password conf.Secret, salt [4]byte) string {
	verifier := string(password)
	if !IsMD5(password) {
		verifier = MD5Verifier(user, password)
	}
	return md5Text(verifier[len("md5"):] + string(salt[:]))
}

// MD5Verifier returns the stored form of a plain password.
func MD5Verifier(user string, password conf.Secret) string { return md5Text(string(password) + user) }

func md5Text(s string) string {
	sum := md5.Sum([]byte(s))
	return "md5" + hex.EncodeToString(sum[:])
}
