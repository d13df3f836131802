package relay

import (
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// withSetConfigs adds the effects of the calls of set_config that depend on
// values, which is a Bind message from its parameter formats on.
func withSetConfigs(known classify.Effects, st *classify.Statement, values []byte) classify.Effects {
	if len(st.SetConfigs) == 0 {
		return known
	}
	var effects classify.Effects
	effects.Add(known)
	for _, call := range st.SetConfigs {
		name, local, named := call.Name, call.Local, true
		if call.LocalParam != 0 {
			value, _ := parameter(values, call.LocalParam)
			local = slices.Contains([]string{"\x01", "t", "true", "TRUE", "on", "1"}, string(value))
		}
		if call.NameParam != 0 {
			var value []byte
			value, named = parameter(values, call.NameParam)
			name = session.FoldName(string(value))
		}
		switch {
		case !named && local:
			effects.Flags |= classify.SetsUnknownLocal
		case !named || name == "seed":
			effects.Flags |= classify.Opaque
		case local:
			effects.Locals = append(effects.Locals, name)
		default:
			effects.Settings = append(effects.Settings, name)
		}
	}
	return effects
}

// parameter returns the value of $n. It reads only what it needs, since a long
// Bind is not there in whole.
func parameter(p []byte, n int) (value []byte, ok bool) {
	if len(p) < 2 {
		return nil, false
	}
	formats := 2 + 2*int(binary.BigEndian.Uint16(p))
	if len(p) < formats+2 || int(binary.BigEndian.Uint16(p[formats:])) < n {
		return nil, false
	}
	for p = p[formats+2:]; n > 0; n-- {
		if len(p) < 4 {
			return nil, false
		}
		size := max(0, int(int32(binary.BigEndian.Uint32(p))))
		if len(p) < 4+size {
			return nil, false
		}
		value, p = p[4:4+size], p[4+size:]
	}
	return value, true
}

// appendBind appends a Bind whose tail has so many bytes, and begins with values.
func appendBind(dst []byte, tail int, portal []byte, statement string, values []byte) []byte {
	dst = wire.AppendHeader(dst, wire.Bind, wire.HeaderSize+len(portal)+1+len(statement)+1+tail)
	dst = append(append(dst, portal...), 0)
	return append(append(append(dst, statement...), 0), values...)
}

// isEmptyBind reports whether the tail of a Bind has no parameters, and at most
// one format for them and for results.
func isEmptyBind(values []byte) bool {
	var b pgproto3.Bind
	return b.Decode(append([]byte{0, 0}, values...)) == nil && len(b.Parameters) == 0 && len(b.ParameterFormatCodes) <= 1 && len(b.ResultFormatCodes) <= 1
}
