package secret

import (
	"github.com/xdg-go/stringprep"
	"golang.org/x/text/unicode/norm"
)

// mapAndCheck is SASLprep without its normalization, mapping as PostgreSQL does.
var mapAndCheck = stringprep.Profile{
	Mappings: append([]stringprep.Mapping{{
		0x200B: {' '}, // RFC 3454 lists it both as a space and as mapped to nothing
		0x1806: {},    // in its table B.1, but not in the library's
	}}, stringprep.SASLprep.Mappings...),
	Prohibits: stringprep.SASLprep.Prohibits,
	CheckBiDi: true,
}

// saslPrep prepares a password as PostgreSQL does. Unlike the RFC, that looks for
// prohibited characters before it normalizes, and takes a password that has one
// byte for byte.
func saslPrep(password string) string {
	mapped, err := mapAndCheck.Prepare(password)
	if err != nil || mapped == "" {
		return password
	}
	return norm.NFKC.String(mapped)
}
