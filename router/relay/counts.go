package relay

import (
	"sync"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// ClientCounts are the clients of each database and of each user, by the names that the clients give.
// The zero value is ready, and safe for concurrent use.
type ClientCounts struct {
	mu               sync.Mutex
	databases, users map[string]int
}

// Admit counts a client that is logging in, unless config has no room for it. A group that takes the
// client removes it when it leaves. If none does, the caller must.
func (cc *ClientCounts) Admit(s *pipeline.Session, config *conf.Config) *wire.Error {
	perUser, _ := config.UserLimits(s.User)
	cc.mu.Lock()
	defer cc.mu.Unlock()
	if db := config.Database(s.Database); db != nil && db.MaxClients > 0 && cc.databases[s.Database] >= db.MaxClients {
		return wire.Errorf(wire.TooManyConnections, "too many connections for database %q", s.Database).
			WithHint("The limit is the database's max_clients in pgtandem's configuration.")
	}
	if perUser > 0 && cc.users[s.User] >= perUser {
		return wire.Errorf(wire.TooManyConnections, "too many connections for role %q", s.User).
			WithHint("The limit is the user's max_clients, or front.max_user_clients, in pgtandem's configuration.")
	}
	cc.changeLocked(s, 1)
	return nil
}

// add counts a client that has been admitted by another process.
func (cc *ClientCounts) add(s *pipeline.Session) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	cc.changeLocked(s, 1)
}

// Remove undoes Admit.
func (cc *ClientCounts) Remove(s *pipeline.Session) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	cc.changeLocked(s, -1)
}

func (cc *ClientCounts) changeLocked(s *pipeline.Session, by int) {
	if cc.databases == nil {
		cc.databases, cc.users = map[string]int{}, map[string]int{}
	}
	if cc.databases[s.Database] += by; cc.databases[s.Database] <= 0 {
		delete(cc.databases, s.Database)
	}
	if cc.users[s.User] += by; cc.users[s.User] <= 0 {
		delete(cc.users, s.User)
	}
}
