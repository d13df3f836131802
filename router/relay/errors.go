package relay

import (
	"fmt"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/cluster"
	"pgtandem/router/session"
)

// The errors that clients get from us rather than from a server.
var (
	errCancelled      = wire.Errorf("57014", "canceling statement due to user request")
	errTerminated     = wire.Errorf("57P01", "terminating connection due to administrator command")
	errInternal       = wire.Errorf("XX000", "internal error in pgtandem").WithHint("Its log has the details.")
	errMalformed      = wire.Errorf("08P01", "invalid message format")
	errStalled        = wire.Errorf("08P01", "terminating connection because a message was left unfinished").WithHint("The limit is front.stall_timeout.")
	errReservedName   = wire.Errorf("42939", "prepared statement names that begin with %q are reserved", ownPrefix)
	errTooManyPortals = wire.Errorf("54000", "at most %d portals of commands can be bound and not executed in one transaction", maxPortals)
	errListenerBehind = wire.Errorf("54000", "terminating connection because it is more than %d MB of notifications behind", maxNotificationBacklog>>20)

	errStatementTimeout   = wire.Errorf("57014", "canceling statement due to statement timeout").WithHint("The limit is pgtandem's statement_timeout.")
	errTransactionTimeout = wire.Errorf("25P04", "terminating connection due to transaction timeout").WithHint("The limit is pgtandem's transaction_timeout.")
	errIdleTransaction    = wire.Errorf("25P03", "terminating connection due to idle-in-transaction timeout").WithHint("The limit is pgtandem's idle_transaction_timeout.")
	errIdleSession        = wire.Errorf("25P03", "terminating connection due to idle-in-transaction timeout")
	errIdleClient         = wire.Errorf("57P05", "terminating connection due to idle-session timeout").WithHint("The limit is pgtandem's client_idle_timeout.")

	errMemoryTimeout   = errOutOfMemory("timed out waiting for memory for a large statement")
	errStatementMemory = errOutOfMemory("out of memory for prepared statements")
	errStateMemory     = errOutOfMemory("out of memory for settings and channels")
	errListenerMemory  = errOutOfMemory("terminating connection because there is no memory for the notifications that it has yet to get")

	errListenerEncoding = wire.Errorf("0A000", "client_encoding cannot be changed while listening").WithHint("Set it in an earlier request than LISTEN.")
	errStatementPooling = wire.Errorf("0A000", "transaction blocks are not allowed with statement pooling")

	errListenOnStandby    = wire.Errorf("25006", "cannot execute LISTEN during recovery")
	errReadWriteOnStandby = wire.Errorf("0A000", "cannot set transaction read-write mode during recovery")
	errWriteOnStandby     = wire.Errorf("25006", "cannot execute this statement in a read-only transaction").WithHint("This is a read-only endpoint of pgtandem.")

	// Drivers look at the routine before they prepare the statement again.
	errResultType = &wire.Error{Code: "0A000", Message: "cached plan must not change result type", Routine: "RevalidateCachedQuery"}

	errReplicaBehind = wire.Errorf("40001", "the replica that runs this transaction has not caught up with recent writes").
				WithHint("Run the transaction again.")
	errRolledBack = wire.Errorf("40001", "the connection to the server was lost, and the transaction was rolled back").
			WithHint("Run the transaction again.")
	errOutcomeUnknown = wire.Errorf("08007", "the connection to the server was lost, and the transaction may or may not have been committed")
)

func errStateLost(outcome *wire.Error) *wire.Error {
	e := wire.Errorf("08006", "terminating connection because its session state was lost with a server connection")
	if outcome == errOutcomeUnknown {
		e.Code, e.Detail = outcome.Code, "The transaction may or may not have been committed."
	}
	return e
}

var errMayNotTerminate = wire.Errorf("42501", "permission denied to terminate process")

func errDatabaseInUse(st *classify.Statement, others int) *wire.Error {
	e := wire.Errorf("55006", `database "%s" is being accessed by other users`, st.Name)
	if st.Kind == classify.CopyDatabase {
		e.Message = "source " + e.Message
	}
	if e.Detail = "There is 1 other session using the database."; others > 1 {
		e.Detail = fmt.Sprintf("There are %d other sessions using the database.", others)
	}
	return e
}

// errConflict stands for the FATAL with which a replica has ended a transaction that held up its replay.
func errConflict(cause *wire.Error) *wire.Error {
	e := wire.Errorf("40001", "the transaction was rolled back due to a conflict with recovery on its replica")
	e.Detail = cause.Detail
	return e.WithHint("Run the transaction again, or run it on the primary.")
}

func errNotRestored(cause *wire.Error) *wire.Error {
	return wire.Errorf(cause.Code, "the session cannot be restored on a server connection: %s", cause.Message)
}

func errCannotMove(reason classify.Reason) *wire.Error {
	e := wire.Errorf("0A000", "this statement needs the primary (%s), but its transaction cannot leave a replica", reason)
	e.Detail = "A transaction stays where it is once it has a snapshot or a cursor, and while it has failed."
	return e.WithHint("Begin it with /* pgtandem: primary */ BEGIN, or SET " + session.RouteSetting + " = 'primary' before.")
}

func errTooLarge(size int, limits *conf.Router) *wire.Error {
	return wire.Errorf("54000", "statement of %d bytes is larger than the limit of %d", size, limits.MaxStatementSize).
		WithHint("The limit is router.max_statement_size. Bind parameters and COPY data do not count.")
}

func errOutOfMemory(message string) *wire.Error {
	return wire.Errorf("53200", "%s", message).WithHint("The limit is pgtandem's router.memory_limit.")
}

func errNeverFits(size int) *wire.Error {
	return errOutOfMemory(fmt.Sprintf("out of memory for a statement of %d bytes", size))
}

func errNotReading(why string) *wire.Error {
	return wire.Errorf("08006", "terminating connection because it does not read its result, and %s", why)
}

func errTooManyStatements(limits *conf.Router) *wire.Error {
	return wire.Errorf("54000", "a connection can have at most %d prepared statements", limits.MaxClientStatements).
		WithHint("The limit is router.max_client_statements.")
}

func (c *Client) errPinLimit() *wire.Error {
	c.env.Stats.pinsRefused.Inc()
	e := wire.Errorf(wire.TooManyConnections, "too many clients keep a server connection to themselves: the limit is %d", c.group.pinned.Load())
	c.warn(e)
	e.Detail = "Temporary objects, held cursors and session advisory locks each keep one."
	return e.WithHint("The limit is the database's max_pinned, or else nine tenths of the max_connections of the node, the database or the user.")
}

// errQueueTimeout says what the request was waiting for.
func (c *Client) errQueueTimeout() *wire.Error {
	waited := fmt.Sprintf("timed out after %v waiting for a server connection", c.env.Config().Front.QueueTimeout)
	if c.server != nil {
		return errReplicaBehind
	}
	if c.wait == forWorker {
		return wire.Errorf(wire.TooManyConnections, "%s: all workers are busy", waited).WithHint("The limit is router.workers.")
	}
	if c.wait == forPrimary && c.group.Cluster.Full() {
		return cluster.ErrServerFull
	}
	if c.wait == forPrimary && c.group.readOnly() {
		return wire.Errorf("57P03", "%s: no replica of this read-only endpoint is up", waited).WithHint(cluster.SeeLog)
	}
	if c.wait == forPrimary {
		return wire.Errorf("57P03", "%s: the primary is down", waited).WithHint(cluster.SeeLog)
	}
	if p := c.req.pool; c.wait == forPool {
		if full := p.full.Load(); full != nil && p.failedAt.Load() != 0 {
			return wire.Errorf(full.Code, "%s: server %q says: %s", waited, p.node.Config().Name, full.Message)
		}
		if stats := p.Stats(); p.failedAt.Load() != 0 && stats.Open == stats.Opening {
			return wire.Errorf("57P03", "%s: server %q is down or takes no connections", waited, p.node.Config().Name).WithHint(cluster.SeeLog)
		}
	}
	return wire.Errorf(wire.TooManyConnections, "%s: the pool is busy", waited).WithHint("The limits are pool_size, and max_connections of the node, the database and the user.")
}

// warn logs an error that we give a client, at most once in some seconds for
// each group, since such errors come in crowds.
func (c *Client) warn(e *wire.Error) {
	const gap = 5 * time.Second
	g, now := c.group, pipeline.Now()
	if next := g.nextWarning.Load(); int64(now) >= next && g.nextWarning.CompareAndSwap(next, int64(now+gap)) {
		c.env.Log.Warn("refused a request", "database", g.Database, "user", g.Account.User, "client", c.front.Addr.String(), "error", e.Message)
	}
}

// ErrReconfigured ends a client whose database or user a reload has taken away.
var ErrReconfigured = wire.Errorf("57P01", "terminating connection because its database or user was removed or moved in pgtandem's configuration")
