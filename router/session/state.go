package session

import (
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// State is all that a server would know about one client.
type State struct {
	Status     byte // the transaction status that the client was last told
	Settings   *Settings
	Statements Statements
	Pins       Pins
	Channels   *Channels // nil unless the client listens
	// Sequences names the client's currval and lastval, which are on the server
	// that has the same number. 0 means that it has none.
	Sequences uint64

	// These two start afresh whenever the client is idle.
	Transaction Transaction
	Turn        Turn

	Dialect  classify.Dialect // how its SQL is to be read
	Encoding string           // client_encoding

	sequences  string // its SequenceValues as key=value, the latest first
	serverUTF8 bool
	profile    *Profile
	defaults   Defaults          // of its present or last server, without its own settings
	given      *Given            // likewise
	startup    *Settings         // what RESET returns to
	told       pipeline.Settings // ParameterStatus values, where they are not the profile's
}

// New returns the state of a client that has just logged in. own are further
// startup settings, which a server takes and reports just as they are.
func New(p *Profile, own pipeline.Settings) State {
	s := State{Status: wire.Idle, profile: p, defaults: p.Defaults, given: p.Given, startup: p.Settings, told: own}
	for _, setting := range own {
		s.startup = s.startup.With(setting.Name, setting.Value)
	}
	s.Settings = s.startup
	for _, parameter := range p.Parameters {
		s.followDialect(parameter.Name, parameter.Value)
	}
	return s
}

// Defaults returns what the client's next transaction gets unless it says otherwise.
func (s *State) Defaults() Defaults { return s.defaults.With(s.Settings) }

// HasServerDefaults reports whether Defaults rests on a server that has d.
func (s *State) HasServerDefaults(d *Defaults) bool { return s.defaults == *d }

// FollowServer takes the defaults of the server that is to run the client's next
// request, and reports whether that request has to be planned again.
func (s *State) FollowServer(d *Defaults, given *Given) (replan bool) {
	if s.HasServerDefaults(d) && s.given == given {
		return false
	}
	was := s.Defaults()
	kept := s.keepGiven(given)
	s.defaults = *d
	is := s.Defaults()
	if s.Transaction.Open && (is.Isolation != was.Isolation || is.ReadOnly != was.ReadOnly) {
		// Its BEGIN is yet to run under the new defaults, and may or may not override
		// them. The strictest mode leaves it to the primary.
		s.Transaction.Isolation, s.Transaction.ReadOnly = classify.Serializable, false
	}
	was.AsyncCommit = is.AsyncCommit // no plan depends on it
	return is != was || kept
}

// MayCommitAsync reports whether a commit of this turn may not wait for the WAL to
// be flushed. A reset brings a default back before Settings shows that.
func (s *State) MayCommitAsync() bool {
	return s.Turn.AsyncCommit || s.Pins&PinOpaque != 0 ||
		s.defaults.AsyncCommit || s.Defaults().AsyncCommit || s.defaults.With(s.startup).AsyncCommit
}

// Parameters returns the ParameterStatus values as the client knows them.
func (s *State) Parameters() pipeline.Settings {
	list := slices.Clone(s.profile.Parameters)
	for i, p := range list {
		list[i].Value = s.Parameter(p.Name)
	}
	return list
}

// Parameter returns one ParameterStatus value as the client knows it.
func (s *State) Parameter(name string) string {
	value, ok := s.told.Lookup(name)
	if !ok {
		value, _ = s.profile.Parameters.Lookup(name)
	}
	return value
}

// ParametersAfter returns the parameters that replaying the client's settings changes on a
// server that has others, with the values that the client knows.
func (s *State) ParametersAfter(others *Settings) (list pipeline.Settings) {
	for _, p := range s.profile.Parameters {
		name := FoldName(p.Name)
		theirs, theyHave := others.Lookup(name)
		ours, weHave := s.Settings.Lookup(name)
		followsRole := name == "is_superuser" || name == "session_authorization"
		if theirs != ours || theyHave != weHave || followsRole && (others.hasRole || s.Settings.hasRole) {
			list = append(list, pipeline.Setting{Name: p.Name, Value: s.Parameter(p.Name)})
		}
	}
	return list
}

// AppendParameters tells the client of the parameters that the turn has changed,
// as a server does just before ReadyForQuery. A server's own ParameterStatus
// messages cannot be relayed, since they also reflect other clients' settings.
func (s *State) AppendParameters(dst []byte, onServer pipeline.Settings) []byte {
	for _, name := range s.Turn.noted().reported {
		if value, _ := onServer.Lookup(name); value != s.Parameter(name) {
			s.told.Set(name, value)
			s.followDialect(name, value)
			dst = wire.Append(dst, &pgproto3.ParameterStatus{Name: name, Value: value})
		}
	}
	return dst
}

func (s *State) followDialect(parameter, value string) {
	switch parameter {
	case "standard_conforming_strings":
		s.Dialect.BackslashEscapes = value == "off"
	case "server_encoding":
		s.serverUTF8 = value == "UTF8"
	case "client_encoding":
		s.Dialect.Encoding, s.Encoding = classify.EncodingOf(value), value
	}
}

// UTF8 reports whether both the client's and the server's encoding are UTF-8.
func (s *State) UTF8() bool { return s.Encoding == "UTF8" && s.serverUTF8 }

// ServerUTF8 reports whether the server's encoding is UTF-8.
func (s *State) ServerUTF8() bool { return s.serverUTF8 }

// EndTurn is for a client that is idle again. It appends the notifications that
// were waiting for that.
func (s *State) EndTurn(dst []byte) []byte {
	s.Turn, s.Transaction = Turn{}, Transaction{}
	return s.AppendNotifications(dst)
}

// AppendNotifications appends the notifications that the client has yet to get.
func (s *State) AppendNotifications(dst []byte) []byte {
	if s.Channels == nil {
		return dst
	}
	dst = s.Channels.appendQueued(dst)
	if s.Channels.Len() == 0 {
		s.Channels = nil
	}
	return dst
}

// Size estimates the memory of what a client can add to without end, other than its statements.
func (s *State) Size() int {
	size := s.Settings.size
	if c := s.Channels; c != nil {
		const channel, change = 400, 100 // a channel is in the feed too
		size += channel*c.Len() + change*(len(c.pending)+len(c.savepoints))
	}
	return size
}

// TurnChanged reports whether the turn has changed something that outlasts it
// if it commits, and that has yet to be read back.
func (s *State) TurnChanged() bool {
	return s.Turn.ChangedSettings() || s.Channels.OnServer() || s.Turn.Discarded
}

// OnServer reports whether the client's server may hold state that its
// Settings do not describe.
func (s *State) OnServer() bool {
	return s.Pins|PinsFor(s.Turn.Effects) != 0 || s.Turn.ChangedSettings() || s.Channels.OnServer()
}

// SearchPath returns the client's search_path and the role that "$user" stands for
// there, given the user that it has logged in as. The turn can make them unknown.
func (s *State) SearchPath(user string) (path, role string, known bool) {
	role = user
	if s.Settings.hasRole {
		if name, ok := s.Settings.Lookup("session_authorization"); ok {
			role = name
		}
		if name, ok := s.Settings.Lookup("role"); ok && name != "none" {
			role = name
		}
	}
	return s.Defaults().SearchPath, role, !s.Turn.pathChanged && s.Pins&(PinOpaque|PinSession) == 0
}
