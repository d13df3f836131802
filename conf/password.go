package conf

import (
	"regexp"
	"strings"
)

var (
	md5Verifier = regexp.MustCompile(`^md5[0-9a-f]{32}$`)
	// Iterations, salt, and two keys of 32 bytes; all but the first in base64.
	scramVerifier = regexp.MustCompile(`^SCRAM-SHA-256\$[1-9]\d{0,8}:` +
		`([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}([A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)` +
		`\$[A-Za-z0-9+/]{43}=:[A-Za-z0-9+/]{43}=$`)
)

func isMD5Verifier(s Secret) bool   { return md5Verifier.MatchString(string(s)) }
func isSCRAMVerifier(s Secret) bool { return scramVerifier.MatchString(string(s)) }

// password reads plain text or a verifier. A damaged verifier is refused: taken
// as plain text, it would lock the user out and admit whoever saw the hash.
func (b *block) password(key string) Secret {
	s := Secret(b.text(key, ""))
	if isDamagedVerifier(s) {
		b.fail(key, damagedVerifier)
	}
	return s
}

// serverPassword reads a password that must work without a client's help.
func (b *block) serverPassword(key string) Secret {
	s := b.password(key)
	if isSCRAMVerifier(s) {
		b.fail(key, "is a SCRAM verifier, which cannot log in to a server by itself; give the plain password")
	}
	return s
}

const damagedVerifier = "is not a whole SCRAM verifier (SCRAM-SHA-256$iterations:salt$storedkey:serverkey); " +
	"copy rolpassword from pg_authid, and keep a shell from expanding its dollar signs"

func isDamagedVerifier(s Secret) bool {
	return strings.HasPrefix(strings.TrimSpace(string(s)), "SCRAM-SHA-256") && !isSCRAMVerifier(s)
}
