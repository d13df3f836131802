package relay

import (
	"slices"

	"pgtandem/pipeline"
)

// parameters are a server's values of the settings that it announces.
//
// It announces only those that differ at a ReadyForQuery from what it said last. So
// when a preamble changes one and the request changes it back, it says nothing.
type parameters struct {
	pipeline.Settings
	// said are the values that it last announced, where Settings has others in advance.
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

// announce takes a ParameterStatus, and reports whether it is news.
func (p *parameters) announce(name, value string) (news bool) {
	p.said = slices.DeleteFunc(p.said, func(s pipeline.Setting) bool { return s.Name == name })
	was, ok := p.Lookup(name)
	p.Set(name, value)
	return !ok || was != value
}

// takeUnannounced is for a ReadyForQuery. It returns what the server's silence has said.
func (p *parameters) takeUnannounced() (values pipeline.Settings) {
	values, p.said = p.said, nil
	return values
}
