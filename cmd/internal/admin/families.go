package admin

// prefix begins the name of every metric.
const prefix = "pgtandem_"

type kind string

const (
	counter   kind = "counter"
	gauge     kind = "gauge"
	histogram kind = "histogram"
)

// A family describes the series of one name, which is given without the prefix.
type family struct {
	name   string
	kind   kind
	labels string // separated by spaces
	help   string
}

// families describes all that /metrics exports, in the order of docs/monitoring.md.
// A label's values are a fixed list or names from the configuration, never a client's text.
var families = []family{
	{"build_info", gauge, "version goversion", "Always 1; the labels name the build."},
	{"ready", gauge, "", "1 while /readyz answers 200."},
	{"reloads_total", counter, "result", "Reloads of the configuration: ok or failed."},

	{"clients_connected", gauge, "", "Clients that are logged in."},
	{"clients_limit", gauge, "", "The setting max_clients."},
	{"logins_pending", gauge, "", "Connections that have yet to finish their login."},
	{"logins_total", counter, "result", "Logins: ok, auth_failed, too_many_clients, timeout, refused or abandoned."},
	{"accept_errors_total", counter, "", "Failures to accept a connection, as for lack of descriptors."},
	{"cancel_requests_total", counter, "result", "Cancel requests: delivered, forwarded to peers, or unknown_key."},
	{"cancel_forward_errors_total", counter, "", "Failures to pass a cancel request to a peer."},
	{"client_moves_total", counter, "result", "Clients that moved between processes in an upgrade: handed_over, taken_over, or failed to move."},
	{"client_panics_total", counter, "", "Clients that were disconnected by a bug in pgtandem."},

	{"intake_turns", gauge, "", "Requests that wait for a worker."},
	{"queue_wait_seconds", histogram, "", "Time from a request's arrival until it has a server connection."},
	{"queue_timeouts_total", counter, "cause", "Requests that failed at queue_timeout: pool_busy or server_down."},
	{"turn_seconds", histogram, "", "Time of a transaction or autocommit request, from reaching a server to its end."},
	{"table_reads_total", counter, "target", "Statements that only read and name a table, by where they ran. Pings such as SELECT 1 do not count."},
	{"routes_total", counter, "target reason", "Routing decisions, to the primary or a replica, and why."},
	{"read_retries_total", counter, "", "Reads that ran again because their server refused them or was lost."},
	{"transaction_moves_total", counter, "", "Transactions that moved from a replica to the primary."},
	{"setting_replays_total", counter, "", "Times that a server connection had to be reset or given a client's settings."},
	{"unproved_turns_total", counter, "", "Turns that ran code which pgtandem cannot read, so that their server was asked what they left."},
	{"auto_prepare_total", counter, "outcome", "Runs of frequent shapes: prepared automatically, or why not."},
	{"batch_size", histogram, "", "Reads in a batch, which are written to a server connection at once."},
	{"batch_stalls_total", counter, "", "Batches that were held up by a slow read."},
	{"pinned_clients", gauge, "reason", "Clients that are pinned to a server connection; one may have several reasons."},
	{"pins_total", counter, "reason", "Pins that began."},
	{"pins_refused_total", counter, "", "Statements that failed because too many clients were pinned."},
	{"memory_limit_bytes", gauge, "", "Memory that the process may use."},
	{"memory_used_bytes", gauge, "use", "Memory counted against that limit: messages, parsing, statements or notifications."},
	{"memory_waiting_requests", gauge, "", "Requests that wait for memory."},
	{"memory_refusals_total", counter, "", "Requests and listeners that got 53200 for lack of memory."},
	{"shape_cache_bytes", gauge, "", "Size of the cache of statement shapes."},
	{"shape_cache_shapes", gauge, "", "Shapes in that cache."},

	{"database_clients", gauge, "database", "Clients of a database block."},
	{"database_waiting_clients", gauge, "database", "Clients that wait for a server connection, a node or RESUME."},
	{"database_longest_wait_seconds", gauge, "database", "How long the first of the waiting clients has waited."},
	{"database_pool_saturation_ratio", gauge, "database", "Share of pool_size in use in the block's fullest pool, over users and nodes."},
	{"database_paused", gauge, "database", "1 while a database of the block is paused."},
	{"database_disabled", gauge, "database", "1 while a database of the block refuses new clients."},

	{"cluster_primary_present", gauge, "cluster", "1 while the cluster has a usable primary."},
	{"node_up", gauge, "cluster node", "1 while the node answers the monitor."},
	{"node_role", gauge, "cluster node role", "1 for the node's role: primary, replica, down or refused."},
	{"node_readable", gauge, "cluster node", "1 for a replica whose identity and lag let it serve reads."},
	{"node_monitor_refused", gauge, "cluster node", "1 for a node that refuses the monitor's login or queries."},
	{"node_drained", gauge, "cluster node", "1 while the node is drained from the console."},
	{"node_lag_seconds", gauge, "cluster node", "How far the node is behind the primary; NaN when unknown."},
	{"node_turns_total", counter, "cluster node", "Turns that were given to the node."},
	{"node_event_failures_total", counter, "", "Runs of on_node_event that failed or were dropped."},
	{"queued_requests", gauge, "cluster node", "Requests that wait for a connection to the node."},
	{"server_connections", gauge, "cluster node state", "Pooled connections: active or idle."},
	{"server_connections_limit", gauge, "cluster node", "The node's setting max_connections."},
	{"server_connections_lost_total", counter, "", "Server connections that broke under a client."},
	{"server_connect_failures_total", counter, "", "Failures to open a server connection."},

	// The library's figures, of which only Linux has those of the process.
	{"process_cpu_seconds_total", counter, "", "Processor time, user and system."},
	{"process_resident_memory_bytes", gauge, "", "Resident memory."},
	{"process_start_time_seconds", gauge, "", "When the process began, in Unix time."},
	{"process_open_fds", gauge, "", "Open file descriptors."},
	{"process_max_fds", gauge, "", "The limit on open file descriptors."},
	{"go_goroutines", gauge, "", "Goroutines."},
	{"go_threads", gauge, "", "Threads."},
	{"go_gomaxprocs", gauge, "", "Threads that may run Go code at once."},
	{"go_gc_cpu_seconds_total", counter, "", "Processor time of the garbage collector."},
	{"go_memstats_heap_inuse_bytes", gauge, "", "Heap in use."},
	{"go_memstats_stack_inuse_bytes", gauge, "", "Stacks in use."},
	{"go_memstats_alloc_bytes_total", counter, "", "Bytes allocated on the heap."},
	{"go_memstats_mallocs_total", counter, "", "Objects allocated on the heap."},
}

// familyOf maps the full name of a series, without labels, to its family.
var familyOf = func() map[string]family {
	byName := map[string]family{}
	for _, f := range families {
		suffixes := []string{""}
		if f.kind == histogram {
			suffixes = []string{"_bucket", "_sum", "_count"}
		}
		for _, suffix := range suffixes {
			byName[prefix+f.name+suffix] = f
		}
	}
	return byName
}()
