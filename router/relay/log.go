package relay

import (
	"context"
	"log/slog"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// This file has the optional logs that tie a statement to a client. The client is locked.

func (c *Client) log(message string, more ...slog.Attr) {
	s := c.front
	c.env.Log.LogAttrs(context.Background(), slog.LevelInfo, message, append([]slog.Attr{
		slog.String("client", s.Addr.String()), slog.Uint64("pid", uint64(s.ProcessID)), slog.String("user", s.User),
		slog.String("database", s.Database), slog.String("application", c.ex.session.Parameter("application_name")),
	}, more...)...)
}

func (c *Client) logConnection() {
	if c.env.Config().Log.Connections {
		c.log("client connected", slog.Bool("tls", c.conn.TLS() != nil), slog.Bool("read_only", c.group.readOnly()))
	}
}

// logDisconnection takes the error that ends the client, or nil.
func (c *Client) logDisconnection(e *wire.Error) {
	if !c.env.Config().Log.Disconnections {
		return
	}
	reason := "the connection was closed"
	if c.leaving == elsewhere {
		reason = "it was handed over to another process"
	} else if e != nil {
		reason = e.Message
	}
	c.log("client disconnected", slog.Duration("session_time", (pipeline.Now()-c.connected).Round(time.Millisecond)), slog.String("reason", reason))
}

// logIfSlow is for a request that has run on a server. Its time includes the wait for that.
func (c *Client) logIfSlow(now time.Duration) {
	took := now - c.req.arrived
	if limit := c.env.Config().Log.SlowStatements; limit == 0 || took < limit {
		return
	}
	more := []slog.Attr{slog.Duration("duration", took.Round(time.Microsecond)), slog.Duration("waited", (c.req.started - c.req.arrived).Round(time.Microsecond))}
	if s := c.server; s != nil {
		more = append(more, slog.String("node", s.pool.node.Config().Name), slog.Uint64("backend_pid", uint64(s.processID)))
	} else if p := c.req.pool; p != nil {
		more = append(more, slog.String("node", p.node.Config().Name))
	}
	c.log("slow statement", append(more, slog.String("statement", c.shownShape()))...)
}
