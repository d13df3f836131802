package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// parameters are a server's values of the settings that it announces.
//
// It announces only those that differ at a ReadyForQuery from what it said last. So
// when a preamble changes one and the request changes it back, it says nothing.
//
// Before PostgreSQL 14 it announces every change at once, also one that a rollback or
// the end of a function takes back. So only the value at a ReadyForQuery counts.
type parameters struct {
	pipeline.Settings
	// said are the values that it last announced, where Settings may have others.
	said pipeline.Settings
}

// expect takes the values that the server will have after a preamble.
func (p *parameters) expect(values pipeline.Settings) {
	for _, v := range values {
		if was, ok := p.Lookup(v.Name); ok && was != v.Value {
			if _, noted := p.said.Lookup(v.Name); !noted {
				p.said.Set(v.Name, was)
			}
			p.Set(v.Name, v.Value)
		}
	}
}

// announce takes a ParameterStatus message, and returns the name in it.
func (p *parameters) announce(msg []byte) (name string) {
	var m pgproto3.ParameterStatus
	if m.Decode(msg[wire.HeaderSize:]) == nil && m.Name != "in_hot_standby" {
		p.said.Set(m.Name, m.Value)
	}
	return m.Name
}

// settle is for a ReadyForQuery. It brings Settings up to date, and returns the
// parameters whose values were not as expected.
func (p *parameters) settle() (changed []string) {
	for _, v := range p.said {
		if was, ok := p.Lookup(v.Name); !ok || was != v.Value {
			p.Set(v.Name, v.Value)
			changed = append(changed, v.Name)
		}
	}
	p.said = nil
	return changed
}
