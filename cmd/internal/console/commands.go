package console

import (
	"context"
	"slices"
	"strings"

	"pgtandem/pipeline/wire"
)

// A command is one that the console understands.
type command struct {
	name  string // its keywords
	takes string // its arguments, in brackets if optional; or anything
	help  string // empty for what only drivers send, and what is refused
	acts  bool   // it changes the appliance, so it is for admins and is logged
	// shared means that it concerns all the processes that serve this port.
	shared bool
	// single means that it makes no sense for the whole fleet.
	single  bool
	columns []column
	run     runner
}

// A runner may wait, until ctx ends. A *wire.Error is meant for the client.
type runner func(ctx context.Context, d *dialogue, arguments []string) ([]row, error)

// anything lets any words follow a command's keywords.
const anything = "..."

// commands returns the table. The first whose keywords match is taken.
func commands() []*command {
	share := func(name, takes string, run runner, help string) *command {
		return &command{name: name, takes: takes, help: help, acts: true, shared: true, run: run}
	}
	stop := func(name string, how Shutdown, help string) *command {
		return &command{name: name, help: help, acts: true, single: true, run: shutdown(how)}
	}
	show := func(name string, list func(*Console) []row, help string, columns ...[]column) *command {
		run := func(_ context.Context, d *dialogue, _ []string) ([]row, error) { return list(d.console), nil }
		return &command{name: "SHOW " + name, help: help, columns: slices.Concat(columns...), run: run}
	}
	none := func(*Console) []row { return nil }
	return []*command{
		share("PAUSE", "[database]", onDatabase(Router.Pause), "Hold new transactions, wait for the running ones, and close the server connections."),
		share("RESUME", "[database]", onDatabase(Router.Resume), "Look at the nodes afresh, and let held transactions go on."),
		{name: "RELOAD", acts: true, run: reload, help: "Read the configuration again."},
		share("RECONNECT", "[database]", onDatabase(reconnect), "Close each server connection when it is next free."),
		share("WAIT_CLOSE", "[database]", onDatabase(Router.WaitClose), "Wait until the connections marked close_needed are gone."),
		share("KILL", "database", onDatabase(kill), "Disconnect the database's clients and servers, and pause it."),
		share("KILL_CLIENT", "id", killClient, "Disconnect one client."),
		share("DISABLE", "database", onDatabase(disable(true)), "Refuse new clients."),
		share("ENABLE", "database", onDatabase(disable(false)), "Admit new clients again."),
		share("DRAIN NODE", "[cluster] node", onNode(Router.DrainNode), "Take a replica out of use, and wait for its connections to close."),
		share("ATTACH NODE", "[cluster] node", onNode(attachNode), "Use a drained node again."),
		share("ACCEPT CLUSTER", "cluster", acceptCluster, "Use the one node that answers as a primary, though its system identifier or timeline is refused."),
		stop("SHUTDOWN WAIT_FOR_CLIENTS", DrainLater, "Stop as on SIGTERM: after front.drain_delay, when transactions have finished."),
		stop("SHUTDOWN WAIT_FOR_SERVERS", DrainNow, "Stop as on SIGINT: when transactions have finished."),
		stop("SHUTDOWN", AtOnce, "Stop at once."),

		show("STATS", showStats, "Totals and averages of each database.", statsColumns),
		show("STATS_TOTALS", showStatsTotals, "The totals alone.", statsTotalsColumns),
		show("STATS_AVERAGES", showStatsAverages, "The averages alone.", statsAveragesColumns),
		show("TOTALS", showTotals, "Totals and averages of all databases together.", texts("name"), numerics("value")),
		show("POOLS", showPools, "Clients and servers of each database and user, summed over the nodes.", poolColumns),
		show("DATABASES", showDatabases, "The databases.", databaseColumns),
		show("USERS", showUsers, "The users.", userColumns),
		show("CLIENTS", clientRows, "The client connections.", socketColumns),
		show("SERVERS", serverRows, "The pooled server connections.", socketColumns),
		show("SOCKETS", showSockets(false), "Clients and servers together.", socketColumns, bufferColumns),
		show("ACTIVE_SOCKETS", showSockets(true), "The clients and servers that are linked.", socketColumns, bufferColumns),
		show("LISTS", showLists, "How many there are of each thing.", texts("list"), ints("items")),
		show("CONFIG", showConfig, "The settings in force.", texts("key value default changeable")),
		show("STATE", showState, "Whether all is paused.", texts("key value")),
		show("VERSION", showVersion, "The PgBouncer whose console this follows, and pgtandem's version.", texts("version")),
		show("PEERS", showPeers, "The appliances in front.peers.", ints("peer_id"), texts("host"), ints("port pool_size")),
		show("PEER_POOLS", none, "Empty: connections to peers are not pooled.", ints("peer_id cl_active_cancel_req cl_waiting_cancel_req sv_active_cancel sv_login")),
		show("MEM", none, "Empty: there are no slab caches.", texts("name"), ints("size used free memtotal")),
		show("DNS_HOSTS", none, "Empty: there is no DNS cache.", texts("hostname"), bigints("ttl"), texts("addrs")),
		show("DNS_ZONES", none, "Empty: there is no DNS cache.", texts("zonename"), bigints("serial"), ints("count")),
		show("POOL_NODES", showPoolNodes, "The nodes, in Pgpool-II's columns.", poolNodeColumns),
		show("NODES", showNodes, "The nodes, with their connections and problems.", nodeColumns),
		{name: "SHOW ACTIVITY", takes: anything, run: showActivity, columns: activityColumns, help: "What each client is doing, and who blocks it. Conditions such as state!=idle or user=app may follow."},
		show("PINS", showPins, "The clients that keep a server connection, and why.", pinColumns),
		{name: "SHOW SHAPES", takes: "[count]", run: showShapes, columns: shapeColumns, help: "The statement shapes that took the most time, and their routes."},
		show("HELP", showHelp, "List the commands.", texts("command description")),

		{name: "SHOW FDS", run: refuseTakeover},
		{name: "SUSPEND", run: refuseTakeover},

		// Drivers send these unasked. Settings have no effect, and a transaction
		// neither delays nor undoes a command.
		{name: "SET SESSION", takes: anything, run: set},
		{name: "SET LOCAL", takes: anything, run: set},
		{name: "SET", takes: anything, run: set},
		{name: "BEGIN", takes: anything, run: setStatus(wire.InTransaction)},
		{name: "COMMIT", run: setStatus(wire.Idle)},
		{name: "ROLLBACK", run: setStatus(wire.Idle)},
		{name: "DEALLOCATE", takes: "name", run: deallocate},
	}
}

func (c *command) usage() string { return strings.TrimSpace(c.name + " " + c.takes) }

func (c *command) accepts(arguments []string) bool {
	most := len(strings.Fields(c.takes))
	least := most - strings.Count(c.takes, "[")
	return c.takes == anything || least <= len(arguments) && len(arguments) <= most && !slices.Contains(arguments, "")
}

// tag returns what CommandComplete says.
func (c *command) tag() string {
	first, _, _ := strings.Cut(strings.TrimPrefix(c.name, fleetWord+" "), " ")
	return first
}

func showHelp(*Console) (rows []row) {
	for _, c := range commands() {
		if c.help != "" {
			rows = append(rows, row{text(c.usage()), text(c.help)})
		}
	}
	return append(rows, row{text(fleetWord + " command"), text("Give a command to every appliance in front.peers, and name those that do not answer.")})
}

// driverSettings are the words after SET that drivers and frameworks send on
// connecting. Any other is taken for an operator's attempt to configure.
var driverSettings = strings.Fields(`application_name bytea_output characteristics client_encoding client_min_messages datestyle
	default_transaction_isolation default_transaction_read_only extra_float_digits idle_in_transaction_session_timeout intervalstyle
	jit lock_timeout names search_path standard_conforming_strings statement_timeout time timezone transaction`)

func set(_ context.Context, _ *dialogue, words []string) ([]row, error) {
	if len(words) == 0 {
		return nil, wire.Errorf("42601", "SET needs a name and a value")
	}
	key, _, _ := strings.Cut(strings.ToLower(words[0]), "=")
	if slices.Contains(driverSettings, key) {
		return nil, nil
	}
	return nil, wire.Errorf("55P02", "%.64q cannot be set in the console", key).WithHint("Edit the configuration file, and run RELOAD.")
}

func setStatus(status byte) runner {
	return func(_ context.Context, d *dialogue, _ []string) ([]row, error) {
		d.status = status
		return nil, nil
	}
}

func deallocate(_ context.Context, d *dialogue, name []string) ([]row, error) {
	if strings.EqualFold(name[0], "all") {
		clear(d.statements)
	}
	delete(d.statements, name[0])
	return nil, nil
}
