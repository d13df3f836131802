package console

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/pipeline/wire"
)

// A command is one that the console understands.
type command struct {
	name    string // its keywords
	takes   string // its one argument, in brackets if optional; or anything
	help    string // empty for what only drivers send
	acts    bool   // it changes the appliance, and is logged
	columns []column
	// run may wait, until ctx ends. A *wire.Error is meant for the client.
	run func(ctx context.Context, d *dialogue, argument string) ([]row, error)
}

// anything makes a command ignore what follows its keywords.
const anything = "..."

// commands returns the table. The first whose keywords match is taken.
func commands() []*command {
	return []*command{
		{
			name: "PAUSE", takes: "[database]", acts: true, run: onDatabase(Router.Pause),
			help: "Hold new transactions, wait for the running ones, and close the server connections.",
		},
		{
			name: "RESUME", takes: "[database]", acts: true, run: onDatabase(Router.Resume),
			help: "Look at the nodes afresh, and let held transactions go on.",
		},
		{
			name: "SHOW HELP", run: showHelp,
			help:    "List the commands.",
			columns: []column{{"command", pgtype.TextOID}, {"description", pgtype.TextOID}},
		},

		// Drivers send these unasked. Settings have no effect, and a transaction
		// neither delays nor undoes a command.
		{name: "SET", takes: anything, run: func(context.Context, *dialogue, string) ([]row, error) { return nil, nil }},
		{name: "BEGIN", takes: anything, run: setStatus(wire.InTransaction)},
		{name: "COMMIT", run: setStatus(wire.Idle)},
		{name: "ROLLBACK", run: setStatus(wire.Idle)},
		{name: "DEALLOCATE", takes: "name", run: deallocate},
	}
}

func (c *command) usage() string { return strings.TrimSpace(c.name + " " + c.takes) }

// tag returns what CommandComplete says.
func (c *command) tag() string {
	first, _, _ := strings.Cut(c.name, " ")
	return first
}

func onDatabase(act func(Router, context.Context, string) error) func(context.Context, *dialogue, string) ([]row, error) {
	return func(ctx context.Context, d *dialogue, database string) ([]row, error) {
		// A database block named "*" would let both pass, to no effect.
		if database == "*" || d.console.serves(database) {
			return nil, wire.Errorf("3D000", "%q is not a database on the servers", database).WithHint("Leave out the name to mean all.")
		}
		return nil, act(d.console.router, ctx, database)
	}
}

func showHelp(context.Context, *dialogue, string) (rows []row, _ error) {
	for _, c := range commands() {
		if c.help != "" {
			rows = append(rows, row{[]byte(c.usage()), []byte(c.help)})
		}
	}
	return rows, nil
}

func setStatus(status byte) func(context.Context, *dialogue, string) ([]row, error) {
	return func(_ context.Context, d *dialogue, _ string) ([]row, error) {
		d.status = status
		return nil, nil
	}
}

func deallocate(_ context.Context, d *dialogue, name string) ([]row, error) {
	if strings.EqualFold(name, "all") {
		clear(d.statements)
	}
	delete(d.statements, name)
	return nil, nil
}
