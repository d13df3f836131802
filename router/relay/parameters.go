package relay

import (
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A server's ParameterStatus messages are never relayed, since they also reflect
// replays and other clients. We keep both sides' values, and tell the client of
// differences just before ReadyForQuery, as a server does.

// reportedSettings can be set, and the server announces their changes.
var reportedSettings = []string{
	"application_name", "client_encoding", "datestyle", "default_transaction_read_only", "intervalstyle",
	"search_path", "standard_conforming_strings", "timezone",
}

func (c *Client) parameterStatus(msg []byte) {
	var p pgproto3.ParameterStatus
	if p.Decode(msg[wire.HeaderSize:]) != nil || p.Name == "in_hot_standby" {
		return
	}
	c.server.params = withSetting(c.server.params, p.Name, p.Value, true)
	if c.stage != forwarding && c.stage != finishing || c.req.refused {
		return
	}
	if !slices.Contains(c.turn.reported, p.Name) {
		c.turn.reported = append(c.turn.reported, p.Name)
	}
	// Code that we could not see into may have changed it.
	if name := session.FoldName(p.Name); c.stage == forwarding && slices.Contains(reportedSettings, name) && !c.turn.knows(name) {
		c.turn.touch(name, byCode)
	}
}

// reportParameters tells the client of the values that differ from its own.
func (c *Client) reportParameters() {
	if c.server == nil {
		return
	}
	for _, name := range c.turn.reported {
		value, _ := pipeline.Settings(c.server.params).Lookup(name)
		told, ok := pipeline.Settings(c.told).Lookup(name)
		if !ok {
			told, _ = pipeline.Settings(c.profile.Parameters).Lookup(name)
		}
		if value != told {
			c.told = withSetting(c.told, name, value, true)
			c.noteParameter(name, value)
			c.out.grab()
			c.out.b = wire.Append(c.out.b, &pgproto3.ParameterStatus{Name: name, Value: value})
		}
	}
}

// serverEncoding returns the client_encoding that the client's server has.
func (c *Client) serverEncoding() string {
	value, _ := pipeline.Settings(c.server.params).Lookup("client_encoding")
	return value
}

// greeting returns the values that a new client is told.
func (c *Client) greeting() []pipeline.Setting {
	params := slices.Clone(c.profile.Parameters)
	for i, p := range params {
		if value, ok := pipeline.Settings(c.told).Lookup(p.Name); ok {
			params[i].Value = value
		}
		c.noteParameter(p.Name, p.Value)
	}
	return params
}

// noteParameter keeps track of how the client's SQL is to be read.
func (c *Client) noteParameter(name, value string) {
	switch name {
	case "standard_conforming_strings":
		c.dialect.BackslashEscapes = value == "off"
	case "client_encoding":
		c.dialect.Encoding, c.encoding = classify.EncodingOf(value), value
	}
}
