package session

import (
	"iter"

	"pgtandem/router/classify"
)

// Pins is a set of the kinds of state that cannot be copied to another server.
// A client that has any keeps its server between turns.
type Pins uint8

// The pins.
const (
	PinTemp Pins = 1 << iota
	PinCursor
	PinLock
	PinListen
	PinOpaque    // state that the server cannot be asked about; it lasts until DISCARD ALL
	PinProcessID // it has seen its server's process id, as the database's code does
	PinSession   // pool_mode = "session"

	AllPins Pins = 1<<iota - 1
)

var pinKinds = [...]struct {
	pin    Pins
	effect classify.Effect
	label  string
	rows   string // a FROM clause that has rows while the session has the pin, under any search_path
}{
	{PinTemp, classify.CreatesTemp, "temporary_object", `pg_catalog.pg_depend WHERE ` +
		`refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema()`},
	{PinCursor, classify.HoldsCursor, "held_cursor", `pg_catalog.pg_cursor() WHERE is_holdable`},
	{PinLock, classify.TakesLock, "advisory_lock", `pg_catalog.pg_lock_status() WHERE ` +
		`locktype OPERATOR(pg_catalog.=) 'advisory' AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()`},
	{PinListen, classify.ListensInCode, "listen_in_code", `pg_catalog.pg_listening_channels()`},
	{PinOpaque, classify.Opaque, "unknown_state", ""},
	{PinProcessID, 0, "process_id", ""},
	{PinSession, 0, "session_pooling", ""},
}

// PinsFor returns the pins that effects may cause.
func PinsFor(effects classify.Effect) (p Pins) {
	for i := 0; effects != 0 && i < len(pinKinds); i++ {
		if effects&pinKinds[i].effect != 0 {
			p |= pinKinds[i].pin
		}
	}
	return p
}

// Limited reports whether a client with these pins counts against max_pinned.
func (p Pins) Limited() bool { return p != 0 && p&PinSession == 0 }

// Labels yields the name that operators see for each of the pins.
func (p Pins) Labels() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, kind := range pinKinds {
			if p&kind.pin != 0 && !yield(kind.label) {
				return
			}
		}
	}
}
