package topology

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
)

// standInLife is how often the monitor's own login is tried again.
const standInLife = 30 * time.Second

const problemStandIn = "refuses the monitor's login, and is watched under a client's"

// A standIn describes a connection that was opened under a client's login, because
// the node turned the monitor away. The zero value describes the monitor's own.
type standIn struct {
	config *conf.Cluster // whose monitor was turned away
	until  time.Time
}

func (s standIn) inUse() bool { return s.config != nil }

// expired reports whether the monitor's own login deserves another attempt.
func (s standIn) expired(config *conf.Cluster, now time.Time) bool {
	return s.inUse() && (config != s.config || now.After(s.until))
}

// logIn opens a connection as the monitor, or else as a stand-in. Its error is
// always that of the monitor's own login.
func (w *watcher) logIn(ctx context.Context) (*pgconn.PgConn, error) {
	c := w.cluster
	config := c.config.Load()
	w.standIn = standIn{}
	conn, refusal := c.opts.Connect(ctx, w.node, c.applicationName)
	if refusal == nil || faultOf(refusal) != faultRejected || c.opts.ConnectAsClient == nil {
		return conn, refusal
	}
	conn, err := c.opts.ConnectAsClient(ctx, w.node, c.applicationName)
	if err != nil {
		return nil, refusal
	}
	w.standIn = standIn{config, time.Now().Add(standInLife)}
	c.log.Error("node "+problemStandIn+"; correct the monitor block and reload", "node", w.node.Name, "error", refusal)
	return conn, nil
}
