package main

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/bench/internal/relay"
	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

// openLink sets the ports at which a deployment reaches the nodes: their own, or
// a relay's if the workload has a delay or is counted. Replication takes no relay.
func (d *deployment) openLink(w workload) (err error) {
	var addresses []string
	for _, node := range d.cluster.Nodes {
		addresses, d.nodePorts = append(addresses, node.Address()), append(d.nodePorts, node.Port)
	}
	if w.relayed() {
		options := relay.Options{Delay: w.delay}
		if w.counted {
			options.Pooled = servesClients
		}
		if d.relay, err = relay.Start(options, addresses...); err != nil {
			return err
		}
		d.nodePorts = d.relay.Ports
	}
	d.host, d.port = "127.0.0.1", d.nodePorts[0]
	return nil
}

// servesClients is false for a proxy's monitor and for its look-ups in the
// catalog, whose work depends on the time that passes more than on the load.
func servesClients(login map[string]string) bool {
	return login["user"] == sandbox.AppUser && login["application_name"] != "pgtandem catalog"
}

// addDelays adds to a finished run the delay that its requests met, and what the
// relay adds to a round trip without load, its own sockets included.
func (d *deployment) addDelays(ctx context.Context, s sample) error {
	s[heldFor] = milliseconds(d.relay.Held())
	ctx, cancel := within(ctx, d.deadline)
	defer cancel()
	near, err := roundTrip(ctx, d.primary().Port)
	if err != nil {
		return err
	}
	far, err := roundTrip(ctx, d.nodePorts[0])
	s[addedTrip] = milliseconds(far - near)
	return err
}

// roundTrip returns the median time of an empty query.
func roundTrip(ctx context.Context, port int) (time.Duration, error) {
	conn, err := pgconn.Connect(ctx, rig.DSN(port))
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	times := make([]time.Duration, 51)
	for i := range times {
		start := time.Now()
		if err := conn.Ping(ctx); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
