package classify

import "slices"

// Add makes e the union of e and other. It writes to no existing slice of
// either, and keeps none of other's.
func (e *Effects) Add(other Effects) {
	e.Flags |= other.Flags
	e.Settings = union(e.Settings, other.Settings)
	e.Locals = union(e.Locals, other.Locals)
	e.Sequences = union(e.Sequences, other.Sequences)
}

func union(to, from []string) []string {
	had := len(to)
	for _, name := range from {
		if !slices.Contains(to, name) {
			if len(to) == had {
				to = slices.Clip(to)
			}
			to = append(to, name)
		}
	}
	return to
}

// ChangesSearchPath reports whether names may mean something else afterwards.
func (e *Effects) ChangesSearchPath() bool {
	return e.Flags&(SetsUnknownLocal|Opaque) != 0 || e.Changes("search_path", "role", "session_authorization")
}

// ChangesDialect reports whether SQL may be cut into other tokens afterwards.
func (e *Effects) ChangesDialect() bool {
	return e.Changes("standard_conforming_strings", "client_encoding")
}

// Changes reports whether one of the settings may be changed, if only until the transaction ends.
func (e *Effects) Changes(settings ...string) bool {
	listed := func(name string) bool { return slices.Contains(settings, name) }
	return slices.ContainsFunc(e.Settings, listed) || slices.ContainsFunc(e.Locals, listed)
}

// Effects is what a statement may do to its session.
type Effects struct {
	Flags Effect
	// Settings may be changed beyond the transaction, and Locals until it ends.
	// Names are in lower case, as current_setting takes them.
	Settings []string
	Locals   []string
	// Sequences are the OIDs of those that its tables draw from, as text. An empty one stands for any.
	Sequences []string
}

// Effect is a set of things that a statement may do.
type Effect uint32

// The effects.
const (
	CreatesTemp      Effect = 1 << iota // a temporary object that may outlive the transaction
	HoldsCursor                         // WITH HOLD
	TakesLock                           // a session-level advisory lock
	ListensInCode                       // LISTEN inside a function or DO
	Releases                            // may end one of the above: DROP, CLOSE, an unlock, DISCARD, UNLISTEN
	Opaque                              // is known to leave state that the server cannot be asked about
	AdvancesSequence                    // may set what currval and lastval return
	ReadsSequence                       // currval or lastval
	ChangesCatalog                      // DDL on anything but temporary objects
	SetsUnknownLocal                    // changes a setting that we cannot name, until the transaction ends
	OpensCursor                         // may leave a cursor open in the transaction
	Chains                              // COMMIT or ROLLBACK AND CHAIN
	Unproved                            // may run code that has not been read, and so do anything at all
	FreezesValues                       // may leave one client's values in a plan that the server keeps
	WritesUnflushed                     // may write WAL that no commit flushes
	ChangesLogins                       // changes a role or a database, or who may connect
	BindsSession                        // may fix one client's settings in what the server has compiled, which no reset undoes

	// SequenceEffects concern currval and lastval.
	SequenceEffects = AdvancesSequence | ReadsSequence
)
