package relay

import "pgtandem/pipeline/wire"

// maxHeldBack is how much of an answer is held back for the sake of a retry.
const maxHeldBack = 32 << 10

// A retry says in which cases a request would be run again. Only a read or a
// BEGIN gets any. For as long as there is such a case, the request stays in the inbox and
// its answer is held back, so that the client never learns of the first attempt.
type retry uint8

const (
	retryNever     retry = iota
	retryIfLost          // on the primary: if the connection is lost
	retryIfRefused       // on a replica: also after an error that the primary might not raise
	retryIfFailed        // in a batch: after any error at all
	retryDue             // such an error has come, and the rest of the answer is being dropped
)

// possible reports whether the request can still be taken back.
func (r retry) possible() bool { return r != retryNever }

// giveUp rules out a retry for the rest of the request, so that its answer can go to the client.
func (r *retry) giveUp() { *r = retryNever }

// takeError reports whether e is to be hidden from the client, which makes the retry due.
func (r *retry) takeError(e *wire.Error) bool {
	if *r == retryIfFailed || *r == retryIfRefused && refusedByReplica(e) {
		*r = retryDue
	}
	return *r == retryDue
}

// refusedByReplica reports whether the primary might not raise e.
func refusedByReplica(e *wire.Error) bool {
	switch e.Code {
	case readOnlyTransaction, "0A000", "55000": // not during recovery
		return true
	case "40001", "40P01": // a conflict with recovery
		return true
	}
	return false
}

const readOnlyTransaction = "25006"
