package conf

import (
	"cmp"
	"regexp"
	"time"
)

// User is a login that clients may use, and that pgtandem uses on the servers. Its other
// fields override those of a Database, unless they are zero.
type User struct {
	Name     string
	Password Secret // plain text, or a SCRAM or md5 verifier; may be empty
	// PasswordCommand prints the password for the servers. Clients are never checked against it.
	PasswordCommand Command

	Route               Route
	ReplicaNodes        []string
	Consistency         Consistency
	ReplicaTransactions ReplicaTransactions

	PoolMode        PoolMode
	PoolSize        int
	ReservePoolSize int

	StatementTimeout, TransactionTimeout, IdleTransactionTimeout, ClientIdleTimeout *time.Duration

	// These count over all databases, and override Front.MaxUserClients and Router.MaxUserConnections.
	MaxClients, MaxConnections int
}

func (u *User) hasLimits() bool {
	return u.PoolMode != "" || u.Route == RouteReplica || u.ReplicaNodes != nil ||
		cmp.Or(u.PoolSize, u.ReservePoolSize, u.MaxClients, u.MaxConnections) > 0 ||
		cmp.Or(u.StatementTimeout, u.TransactionTimeout, u.IdleTransactionTimeout, u.ClientIdleTimeout) != nil
}

// An Application routes the clients that have a certain application_name.
type Application struct {
	Name         string
	Match        *regexp.Regexp // unless nil, it is used in place of Name
	Route        Route          // overrides the user's and the database's unless empty
	ReplicaNodes []string       // likewise
}

// Application returns the first block that an application_name matches, or nil.
func (c *Config) Application(name string) *Application {
	for _, a := range c.Applications {
		if a.Match == nil && a.Name == name || a.Match != nil && a.Match.MatchString(name) {
			return a
		}
	}
	return nil
}

// For returns the database's rules for the pool of u, who may be nil. If the database has a
// server_user, clients of all names share that pool, so u's routing is no part of its rules.
func (d *Database) For(u *User) *Database {
	rules := *d
	if u == nil {
		return &rules
	}
	if d.ServerUser == "" {
		if d.Route != RouteReplica {
			rules.Route = cmp.Or(u.Route, d.Route)
		}
		if u.ReplicaNodes != nil {
			rules.ReplicaNodes = u.ReplicaNodes
		}
		rules.Consistency = cmp.Or(u.Consistency, d.Consistency)
		rules.ReplicaTransactions = cmp.Or(u.ReplicaTransactions, d.ReplicaTransactions)
	}
	if u.PoolSize > 0 {
		rules.PoolSize, rules.MaxPinned, rules.PinnedBeyondPool = u.PoolSize, PinnedShare(u.PoolSize), false
	}
	rules.PoolMode = cmp.Or(u.PoolMode, d.PoolMode)
	rules.ReservePoolSize = cmp.Or(u.ReservePoolSize, d.ReservePoolSize)
	rules.StatementTimeout = *cmp.Or(u.StatementTimeout, &d.StatementTimeout)
	rules.TransactionTimeout = *cmp.Or(u.TransactionTimeout, &d.TransactionTimeout)
	rules.IdleTransactionTimeout = *cmp.Or(u.IdleTransactionTimeout, &d.IdleTransactionTimeout)
	rules.ClientIdleTimeout = *cmp.Or(u.ClientIdleTimeout, &d.ClientIdleTimeout)
	return &rules
}

// PinnedShare leaves a tenth of a pool, and at least one connection, to clients that are not pinned.
func PinnedShare(poolSize int) int { return max(1, poolSize-max(1, poolSize/10)) }

// UserLimits returns how many clients a user may have, and how many connections to one node. 0 means no limit.
func (c *Config) UserLimits(name string) (clients, connections int) {
	u := cmp.Or(c.Users[name], &User{})
	return cmp.Or(u.MaxClients, c.Front.MaxUserClients), cmp.Or(u.MaxConnections, c.Router.MaxUserConnections)
}

func (c *Config) onlyReads(cluster string) (readOnly bool) {
	for _, db := range c.Databases {
		if db.Cluster == cluster {
			if readOnly = db.Route == RouteReplica; !readOnly {
				break
			}
		}
	}
	return readOnly
}
