package classify

// A Reason says why a request runs where it does. Its String labels metrics.
type Reason uint8

// The reasons. Every one but Read means the primary.
const (
	Read Reason = iota

	// Found in the statement or the catalog.
	Write            // what a read-only transaction refuses with 25006: DML, DDL, row locks, nextval
	Utility          // any other command that only the primary should run: DO, CALL, LOCK, NOTIFY, VACUUM
	VolatileFunction // one that is not known to be harmless
	PrimaryRelation  // an unlogged, temporary or foreign table, or a sequence
	NodeLocal        // the answer depends on the node: statistics, locks, pg_is_in_recovery
	SessionState     // changes or reads state that is kept on the primary
	UnknownName      // not in the catalog
	Unparsed

	// Found by the router.
	Transaction // one that may write, or is serializable
	Incomplete  // the request was not whole when it had to be routed
	Pinned
	Hinted
	Configured // route = "primary", or session pooling
	NoReplica
	Stale // no replica had replayed what the read must see
	Retried

	// Reasons is how many there are.
	Reasons
)

var reasonNames = [Reasons]string{
	"read", "write", "utility", "volatile_function", "primary_relation", "node_local", "session_state",
	"unknown_name", "unparsed", "transaction", "incomplete_request", "pinned", "hint", "configured",
	"no_replica", "stale_replicas", "retry",
}

func (r Reason) String() string { return reasonNames[r] }

var reasonTexts = [Reasons]string{
	Read:             "it only reads",
	Write:            "it writes, or locks rows",
	Utility:          "it is a command that only the primary should run",
	VolatileFunction: "it calls a volatile function, directly or through a view",
	PrimaryRelation:  "it uses an unlogged, temporary or foreign table, or a sequence",
	NodeLocal:        "its answer depends on the node",
	SessionState:     "it changes or reads session state that is kept on the primary",
	UnknownName:      "it uses a name that is not in the catalog",
	Unparsed:         "it could not be parsed",
	Transaction:      "its transaction may write, or is serializable",
	Incomplete:       "the request was not whole when it had to be routed",
	Pinned:           "the client is pinned to its server",
	Hinted:           "a comment asks for the primary",
	Configured:       "the configuration or a setting sends everything to the primary",
	NoReplica:        "no replica can take reads",
	Stale:            "no replica has replayed what it must see",
	Retried:          "a replica refused it",
}

// Text explains the reason to people.
func (r Reason) Text() string { return reasonTexts[r] }

// Join returns the reason to give when both apply: not Read, and else the
// one declared first.
func (r Reason) Join(other Reason) Reason {
	if r == Read || other != Read && other < r {
		return other
	}
	return r
}
