package console

import (
	"context"
	"strconv"
	"strings"

	"pgtandem/pipeline/wire"
)

// A databaseAction takes "" for all databases.
type databaseAction func(r Router, ctx context.Context, database string) error

func onDatabase(act databaseAction) runner {
	return func(ctx context.Context, d *dialogue, arguments []string) ([]row, error) {
		database := strings.Join(arguments, "")
		// A database block named "*" would let both pass, to no effect.
		if database == "*" || d.console.serves(database) {
			return nil, wire.Errorf("3D000", "%q is not a database on the servers", database).WithHint("SHOW DATABASES lists them.")
		}
		return nil, act(d.console.router, ctx, database)
	}
}

func reconnect(r Router, _ context.Context, database string) error { return r.Reconnect(database) }

func kill(r Router, _ context.Context, database string) error { return r.Kill(database) }

func disable(disabled bool) databaseAction {
	return func(r Router, _ context.Context, database string) error { return r.Disable(database, disabled) }
}

func killClient(_ context.Context, d *dialogue, arguments []string) ([]row, error) {
	id, err := strconv.ParseUint(arguments[0], 10, 64)
	if err != nil {
		return nil, wire.Errorf("22023", "%.40q is not an id from SHOW CLIENTS or SHOW PINS", arguments[0])
	}
	return nil, d.console.router.KillClient(id)
}

// onNode finds the node's cluster, unless that is given.
func onNode(act func(r Router, ctx context.Context, cluster, name string) error) runner {
	return func(ctx context.Context, d *dialogue, arguments []string) ([]row, error) {
		name := arguments[len(arguments)-1]
		var clusters []string
		for _, n := range d.console.router.Nodes() {
			if n.Name == name && (len(arguments) == 1 || n.Cluster == arguments[0]) {
				clusters = append(clusters, n.Cluster)
			}
		}
		switch len(clusters) {
		case 0:
			return nil, wire.Errorf("42704", "no such node: %s", strings.Join(arguments, " ")).WithHint("SHOW NODES lists the names.")
		case 1:
			return nil, act(d.console.router, ctx, clusters[0], name)
		}
		return nil, wire.Errorf("42P09", "the clusters %s each have a node %q", strings.Join(clusters, ", "), name).
			WithHint("Put the cluster's name before the node's.")
	}
}

func attachNode(r Router, _ context.Context, cluster, name string) error {
	return r.AttachNode(cluster, name)
}

func acceptCluster(_ context.Context, d *dialogue, arguments []string) ([]row, error) {
	return nil, d.console.router.AcceptCluster(arguments[0])
}

func reload(_ context.Context, d *dialogue, _ []string) ([]row, error) {
	needRestart, err := d.console.options.Reread()
	if err != nil {
		return nil, wire.Errorf("F0000", "%s", text(err.Error())).WithHint("The running configuration stays in force.")
	}
	if len(needRestart) > 0 {
		d.notice("NOTICE", "55P02", "these keys keep their old values until a restart: "+strings.Join(needRestart, ", "))
	}
	return nil, nil
}

func shutdown(how Shutdown) runner {
	return func(_ context.Context, d *dialogue, _ []string) ([]row, error) {
		d.shutdown = how
		return nil, nil
	}
}

// passShutdown is put off until the answer is out, since stopping disconnects the client.
func (d *dialogue) passShutdown() {
	if d.shutdown != 0 {
		d.console.options.Shutdown(d.shutdown)
		d.shutdown = 0
	}
}

func refuseTakeover(context.Context, *dialogue, []string) ([]row, error) {
	return nil, wire.Errorf("0A000", "pgtandem hands its connections over by itself").
		WithHint(`Run "pgtandem upgrade", or start the new process on the same ports and then stop the old one.`)
}
