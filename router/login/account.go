// Package login logs users in to the servers. It keeps their credentials, finds
// out what a server says to a new session, and runs auth_query.
package login

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/secret"
	"pgtandem/router/cluster"
	"pgtandem/router/session"
)

// An Account is one user's access to one database on the servers. It is safe for
// concurrent use.
type Account struct {
	Database *cluster.Database
	User     string
	// ReadOnly means that it serves a read-only endpoint. All its logins are read-only by default.
	ReadOnly bool

	config    func() *conf.Config
	rules     atomic.Pointer[conf.Database]
	pools     Pools
	profiles  profiles
	history   history
	lockedOut atomic.Bool
	probes    chan struct{} // a semaphore
	room      room

	mu     sync.Mutex
	proven pipeline.Credential // the best that a client has brought
}

// NewAccount returns an account that reads the configuration in force through
// config. SetRules and SetPools must follow.
func NewAccount(db *cluster.Database, user string, readOnly bool, config func() *conf.Config) *Account {
	return &Account{Database: db, User: user, ReadOnly: readOnly, config: config, probes: make(chan struct{}, maxProbes)}
}

// SetPools tells the account of its pools, before the first login.
func (a *Account) SetPools(pools Pools) { a.pools = pools }

// SetRules takes the database's block, and the overrides of user unless that is nil.
func (a *Account) SetRules(db *conf.Database, user *conf.User) {
	rules := db.For(user)
	if a.ReadOnly {
		rules.Route = conf.RouteReplica
	} else if rules.Route == conf.RouteReplica {
		rules.Route = conf.RouteAuto // its clients are about to be dismissed
	}
	a.rules.Store(rules)
}

// Rules returns the database's block as it applies to this account.
func (a *Account) Rules() *conf.Database { return a.rules.Load() }

// configuredSettings returns the database's settings for a client of that name. They include the user's
// own rules if several users share the account, which therefore cannot hold them.
func (a *Account) configuredSettings(name string) (list pipeline.Settings) {
	if settings := a.Rules().Settings; settings != nil {
		for _, name := range slices.Sorted(maps.Keys(settings)) {
			list.Set(name, settings[name])
		}
	}
	user := a.config().Users[name]
	if user == nil || a.Rules().ServerUser == "" {
		return list
	}
	if user.Route != "" {
		list.Set(session.RouteSetting, string(user.Route))
	}
	if user.Consistency != "" {
		list.Set(session.ConsistencySetting, string(user.Consistency))
	}
	if user.ReplicaTransactions != "" {
		list.Set(session.TransactionsSetting, string(user.ReplicaTransactions))
	}
	return list
}

// Offer keeps a client's credential, unless the account has a later one or this
// one lacks its key. A verifier and its key are only ever replaced together.
func (a *Account) Offer(c pipeline.Credential) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !isComplete(a.proven) || isComplete(c) && !c.ReadAt.Before(a.proven.ReadAt) {
		if c.Password != a.proven.Password && a.Rules().ServerUser == "" {
			a.ExpireProfiles() // it may be another role's
		}
		a.proven = c
	}
}

// isComplete reports whether c can answer a server that asks for a password.
func isComplete(c pipeline.Credential) bool {
	if c.ClientKey != "" || c.Command != "" {
		return true
	}
	_, isVerifier := secret.ParseVerifier(c.Password)
	return c.Password != "" && !isVerifier
}

// identity returns whom new connections log in as.
func (a *Account) identity() cluster.Identity {
	if rules := a.Rules(); rules.ServerUser != "" { // a fixed user owes nothing to its clients
		return cluster.Identity{User: a.User, Credential: pipeline.ServerUserCredential(a.config(), rules)}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return cluster.Identity{User: a.User, Credential: ChooseCredential(a.config(), a.User, a.proven)}
}

// ChooseCredential decides between what is configured for a user and what a client has brought.
// As in PgBouncer, a password that LDAP has accepted takes the place of the one in auth_file.
func ChooseCredential(config *conf.Config, user string, brought pipeline.Credential) pipeline.Credential {
	configured := pipeline.UserCredential(config, user)
	if !isComplete(configured) || brought.ByLDAP && configured.Command == "" && !config.HasPasswordInBlock(user) {
		return brought
	}
	return configured
}

// MayStay reports whether config still knows a client's user.
func MayStay(s *pipeline.Session, config *conf.Config) bool {
	db, logins := s.Block(config), config.Logins()
	switch {
	case s.Credential.ByLDAP:
		return config.UsesLDAP() || logins.Defines(s.User)
	case s.Credential.LookedUp:
		return db != nil && db.AuthUser != "" || logins.Defines(s.User)
	}
	return logins.Users[s.User] != nil
}
