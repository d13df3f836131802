package login

import (
	"net"
	"strings"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/session"
)

// A Startup is the settings in a client's startup packet.
type Startup struct {
	// Settings have to be put to a server, which may refuse or rewrite them.
	Settings pipeline.Settings
	// Own are those that any server takes as they are. Every client may have its
	// own application_name, which would otherwise cost a login of its own.
	Own pipeline.Settings
}

// ReadStartup sorts a client's startup settings, and checks those that are pgtandem's.
func ReadStartup(settings pipeline.Settings) (s Startup, err error) {
	for _, setting := range settings {
		setting.Name = session.FoldName(setting.Name)
		if err := session.CheckOwnSetting(setting.Name, setting.Value); err != nil {
			return s, err
		}
		switch {
		case setting.Name != "application_name":
			s.Settings = append(s.Settings, setting)
		case isPlainName(setting.Value):
			s.Own = pipeline.Settings{setting}
		default:
			s.Settings, s.Own = append(s.Settings, setting), nil
		}
	}
	return s, nil
}

// isPlainName reports whether a server takes an application_name as it is.
func isPlainName(name string) bool {
	return len(name) <= wire.MaxName && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' })
}

const hostSeparator = " - "

// AddHost appends a client's address to its application_name, which is cut short if need be.
func (s *Startup) AddHost(addr net.Addr) {
	host := "[local]"
	if tcp, ok := addr.(*net.TCPAddr); ok {
		host = tcp.String()
	}
	name, plain := s.Own.Lookup("application_name")
	if !plain {
		name, _ = s.Settings.Lookup("application_name")
		name = strings.Map(func(r rune) rune {
			if !isPlainName(string(r)) {
				return '?'
			}
			return r
		}, name)
	}
	if name != "" {
		host = name[:min(len(name), max(0, wire.MaxName-len(hostSeparator+host)))] + hostSeparator + host
	}
	s.Own = pipeline.Settings{{Name: "application_name", Value: host[:min(len(host), wire.MaxName)]}}
}

// WithoutHost undoes AddHost.
func WithoutHost(name string) string {
	if i := strings.LastIndex(name, hostSeparator); i >= 0 {
		return name[:i]
	}
	return name
}

// IsReadOnly reports whether a client belongs to a read-only endpoint. It does if its database, its user,
// its application or its startup packet says so, whatever the others say.
func IsReadOnly(s *pipeline.Session, config *conf.Config) bool {
	var route, application string
	for _, setting := range s.Settings {
		if strings.EqualFold(setting.Name, session.RouteSetting) {
			route = setting.Value
		} else if strings.EqualFold(setting.Name, "application_name") {
			application = setting.Value
		}
	}
	db, user, app := config.Database(s.Database), config.Users[s.User], config.Application(application)
	return db != nil && db.Route == conf.RouteReplica || user != nil && user.Route == conf.RouteReplica ||
		app != nil && app.Route == conf.RouteReplica || strings.EqualFold(route, string(conf.RouteReplica))
}
