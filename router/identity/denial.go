package identity

import (
	"regexp"

	"pgtandem/pipeline/wire"
)

const deniedMark = "pgtandem denies "

// These are found in messages of any language.
var (
	number = regexp.MustCompile(`-?\d+`)
	denied = regexp.MustCompile(deniedMark + `"(pg_cancel_backend|pg_terminate_backend)" (super|member) `)
)

// Denial returns the error that e stands for if it comes from a signal that is not allowed, and otherwise nil.
// version is the server's major one.
func Denial(e *wire.Error, version int) *wire.Error {
	found := denied.FindStringSubmatch(e.Message)
	if e.Code != "22P02" || found == nil {
		return nil
	}
	verb, done, object := "cancel", "canceled", "query"
	if found[1] == "pg_terminate_backend" {
		verb, done, object = "terminate", "terminated", "process"
	}
	const code = "42501"
	switch {
	case version >= 16:
		return wire.Errorf(code, "permission denied to %s %s", verb, object)
	case found[2] == "super":
		return wire.Errorf(code, "must be a superuser to %s superuser %s", verb, object)
	}
	return wire.Errorf(code, "must be a member of the role whose %s is being %s or member of pg_signal_backend", object, done)
}
