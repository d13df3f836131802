package frontpool

import (
	"cmp"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// The codes that stand in a startup packet in place of a protocol version.
const (
	cancelCode = 1234<<16 | 5678
	sslCode    = 1234<<16 | 5679
	gssCode    = 1234<<16 | 5680
)

// maxStartupSize is PostgreSQL's limit on what follows a startup packet's length.
const maxStartupSize = 10000

// A startup is what a StartupMessage asks for.
type startup struct {
	version        uint32   // that we will speak
	unknownOptions []string // protocol extensions
	user, database string
	replication    pipeline.Replication
	settings       []pipeline.Setting
}

// parseStartup reads the parameters of a StartupMessage of major version 3.
// pgproto3 would lose their order, and refuse minor versions that it does not know.
func parseStartup(version uint32, params string) (startup, error) {
	s := startup{version: pgproto3.ProtocolVersion30}
	if version >= pgproto3.ProtocolVersion32 {
		s.version = pgproto3.ProtocolVersion32
	}
	var options string
	for params != "\x00" {
		name, rest, _ := strings.Cut(params, "\x00")
		value, rest, ok := strings.Cut(rest, "\x00")
		if !ok || name == "" {
			return startup{}, wire.Errorf("08P01", "invalid startup packet layout: expected terminator as last byte")
		}
		params = rest
		switch {
		case name == "user":
			s.user = wire.ClipName(value)
		case name == "database":
			s.database = wire.ClipName(value)
		case name == "options":
			options = value
		case name == "replication":
			var err error
			if s.replication, err = parseReplication(value); err != nil {
				return startup{}, err
			}
		case strings.HasPrefix(name, "_pq_."):
			s.unknownOptions = append(s.unknownOptions, name)
		default:
			if err := checkSettingName(name); err != nil {
				return startup{}, err
			}
			s.settings = append(s.settings, pipeline.Setting{Name: name, Value: value})
		}
	}
	if s.user == "" {
		return startup{}, wire.Errorf("28000", "no PostgreSQL user name specified in startup packet")
	}
	s.database = cmp.Or(s.database, s.user)
	switches, err := parseOptions(options)
	if len(switches) > 0 {
		s.settings = append(switches, s.settings...)
	}
	return s, err
}

func parseReplication(value string) (pipeline.Replication, error) {
	v := strings.ToLower(value)
	abbreviates := func(word string) bool { return v != "" && strings.HasPrefix(word, v) }
	switch {
	case abbreviates("false") || abbreviates("no") || v == "of" || v == "off" || v == "0":
		return "", nil
	case abbreviates("true") || abbreviates("yes") || v == "on" || v == "1":
		return pipeline.Physical, nil
	case value == "database":
		return pipeline.Logical, nil
	}
	return "", wire.Errorf("22023", `invalid value for parameter "replication": "%s"`, value)
}
