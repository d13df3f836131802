package login

import (
	"strings"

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
