// Package conf turns HCL files into a validated, immutable Config.
package conf

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// Config is a whole configuration with every default filled in. Nothing
// changes it after Load, but for what Logins returns. A zero timeout means no limit.
type Config struct {
	Front     Front
	Router    Router
	Clusters  map[string]*Cluster
	Databases map[string]*Database
	Users     map[string]*User // from blocks and auth_file
	// Applications are in the order of the files.
	Applications []*Application
	Admin        Admin
	Log          Log

	files *loginFiles // nil without auth_file and hba_file
}

// Database returns the block that serves name, which may be "*", or nil.
func (c *Config) Database(name string) *Database {
	if db, ok := c.Databases[name]; ok {
		return db
	}
	return c.Databases["*"]
}

// ReplicationDatabase returns the block that decides a physical replication
// connection, whose database name means little, or nil if that is unclear.
func (c *Config) ReplicationDatabase(name string) *Database {
	if db := c.Database(name); db != nil {
		return db
	}
	var first *Database
	for _, name := range slices.Sorted(maps.Keys(c.Databases)) {
		if db := c.Databases[name]; first == nil {
			first = db
		} else if db.Cluster != first.Cluster {
			return nil
		}
	}
	return first
}

// OnlyCluster returns the name of the cluster if there is just one, or else "".
func (c *Config) OnlyCluster() string {
	if names := slices.Collect(maps.Keys(c.Clusters)); len(names) == 1 {
		return names[0]
	}
	return ""
}

// UsesAuthQuery reports whether some database looks users up.
func (c *Config) UsesAuthQuery() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.Databases)), func(db *Database) bool { return db.AuthUser != "" })
}

// IsConsole reports whether a database name leads to the console.
func (c *Config) IsConsole(name string) bool {
	return (name == "pgtandem" || name == "pgbouncer") && c.Databases[name] == nil
}

// Front configures listeners, login and admission.
type Front struct {
	Listen       []string // host:port, or the absolute path of a Unix socket
	Auth         Auth     // not used with an HBAFile
	AuthFile     string
	HBAFile      string
	HBA          []HBARule
	HBATrustAs   Auth // the method of the HBAFile's trust lines
	IdentFile    string
	MaxClients   int
	LoginTimeout time.Duration
	QueueTimeout time.Duration
	// StallTimeout ends a client that stops in the middle of a message, or that
	// stops reading a result while others wait for a server.
	StallTimeout time.Duration
	TLS          *ClientTLS // nil without a tls block

	LDAP        *LDAP          // nil unless Auth is AuthLDAP
	LDAPCAs     *x509.CertPool // nil means the system's
	LDAPTimeout time.Duration  // for each server

	ProxyProtocolFrom []netip.Prefix // who must send a PROXY header
	Peers             []string       // host:port of the fleet's appliances; may include this one
	PeerSecret        Secret         // without one, the peers get only cancels
	DrainLinger       time.Duration  // how long a drain goes on serving the clients that cannot move
	DrainDelay        time.Duration  // from failing readiness to closing the listeners
	DrainTimeout      time.Duration

	RefuseReplication bool
	MaxUserClients    int // of each user; 0 means no limit
	// AddClientHost appends a client's address to the application_name that it logs in with.
	AddClientHost bool
}

func (f *Front) checksCertificates() bool { return f.TLS != nil && f.TLS.Config.ClientCAs != nil }

// Auth is how clients prove who they are.
type Auth string

// The values of front.auth, and the two more that an hba_file has.
const (
	AuthSCRAM    Auth = "scram-sha-256"
	AuthMD5      Auth = "md5"
	AuthCert     Auth = "cert"
	AuthTrust    Auth = "trust"
	AuthPassword Auth = "password"
	AuthLDAP     Auth = "ldap"
	AuthPeer     Auth = "peer"
	AuthReject   Auth = "reject"
)

// ChecksPassword reports whether a client has to prove a password.
func (a Auth) ChecksPassword() bool { return a != AuthTrust && a != AuthCert && a != AuthPeer }

// ClientTLS is TLS towards clients.
type ClientTLS struct {
	Mode   SSLMode     // allow, require, verify-ca or verify-full
	Config *tls.Config // with the certificate, the client CAs and the check of crl_file
}

// SSLMode is one of libpq's sslmode values.
type SSLMode string

// The values of sslmode.
const (
	SSLDisable    SSLMode = "disable"
	SSLAllow      SSLMode = "allow"
	SSLPrefer     SSLMode = "prefer"
	SSLRequire    SSLMode = "require"
	SSLVerifyCA   SSLMode = "verify-ca"
	SSLVerifyFull SSLMode = "verify-full"
)

// Router configures the back stage.
type Router struct {
	Workers          int
	MemoryLimit      int // bytes for the whole process; 0 means what the system allows
	ShapeCacheSize   int // bytes
	MaxStatementSize int // bytes in one Query or Parse message
	// MaxClientStatements and MaxServerStatements limit the prepared
	// statements of one client, and those kept on one server connection.
	MaxClientStatements int
	MaxServerStatements int
	MaxBatch            int // reads written to a server at once; 1 turns batching off
	MaxUserConnections  int // of each user to one node; 0 means no limit
}

// Cluster is a primary and its streaming replicas.
type Cluster struct {
	Name           string
	Nodes          []*Node // in the order of the files
	Monitor        Monitor
	TLS            ServerTLS
	ConnectTimeout time.Duration
	MaxLag         time.Duration // a replica further behind serves no reads
	ReadOnly       bool          // all of its databases are read-only endpoints, so it needs no primary
	OnNodeEvent    []string      // a program and its first arguments
	// PasswordLifetime is how long the output of a password command is used.
	PasswordLifetime time.Duration
}

// Node is one PostgreSQL server.
type Node struct {
	Name           string
	Address        string // host:port, or the absolute path of a Unix socket
	Weight         int    // share of the reads while it is a replica; 0 means none
	MaxConnections int    // over all pools
}

// Monitor is the login that watches a cluster's nodes.
type Monitor struct {
	User            string
	Password        Secret
	PasswordCommand Command
	Database        string
	Interval        time.Duration
	Timeout         time.Duration // of one probe
	// PasswordFrom, unless nil, has the password among its users, because the block sets none.
	PasswordFrom *Config
}

// ServerTLS is TLS towards servers.
type ServerTLS struct {
	Mode SSLMode
	// Config holds RootCAs and Certificates as configured. It is never nil, and
	// is cloned before use.
	Config      *tls.Config
	Revocations *Revocations // nil without a crl_file
}

// Database says where and how a database is served.
type Database struct {
	Name       string // "*" matches any other name
	Cluster    string
	ServerName string // its name on the servers; empty means the name that the client gave
	PoolMode   PoolMode
	PoolSize   int // per node and user
	// MaxPinned limits the pinned clients of a pool; 0 leaves that to the node's limit.
	MaxPinned int
	// PinnedBeyondPool gives pinned clients connections in addition to PoolSize.
	PinnedBeyondPool bool
	ProcessIDs       ProcessIDs
	// KeepSequenceValues has currval and lastval follow a client to its next server.
	KeepSequenceValues bool
	Consistency        Consistency
	Route              Route
	// ReplicaNodes are the only replicas that may be used. nil means all that have a weight.
	ReplicaNodes []string
	// FallbackToPrimary lets the primary serve read-only clients while no replica can.
	FallbackToPrimary bool
	// ReplicaTransactions says which transactions may run on a replica.
	ReplicaTransactions ReplicaTransactions
	// AutoPrepare says which statements run as prepared ones, once their shape has run
	// more than AutoPrepareThreshold times in a few seconds.
	AutoPrepare          AutoPrepare
	AutoPrepareThreshold int
	// ResetBetweenClients resets a server connection for each new client, whatever the last one ran.
	ResetBetweenClients bool
	// HarmlessFunctions are functions that leave the session alone, though we cannot see that.
	HarmlessFunctions []string
	// SessionFunctions are compiled functions that change the session.
	SessionFunctions  []string
	CatalogRefresh    time.Duration
	ServerLifetime    time.Duration
	ServerIdleTimeout time.Duration

	MaxClients     int // 0 means no limit
	MaxConnections int // to one node, for all users; 0 means no limit
	MinPoolSize    int
	// A pool may have ReservePoolSize more connections once a request has waited for ReservePoolTimeout.
	ReservePoolSize    int
	ReservePoolTimeout time.Duration
	// Settings are what each session starts with, unless its client says otherwise. The names are in lower case.
	Settings map[string]string

	StatementTimeout       time.Duration
	TransactionTimeout     time.Duration
	IdleTransactionTimeout time.Duration
	ClientIdleTimeout      time.Duration

	AllowedUsers   []string // nil means all, and an empty list nobody
	AuthUser       string   // unless empty, runs AuthQuery for users who are not configured
	AuthQuery      string
	AuthDatabase   string // on the servers; empty means the client's
	ServerUser     string // unless empty, the servers' user for every client
	ServerPassword Secret // empty means that of the user of that name
	// ServerPasswordCommand takes the place of ServerPassword.
	ServerPasswordCommand Command
}

// DefaultAuthQuery qualifies every name, since a database's owner can set its search_path.
const DefaultAuthQuery = `SELECT rolname, CASE WHEN rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now() THEN NULL ELSE rolpassword END ` +
	`FROM pg_catalog.pg_authid WHERE rolname OPERATOR(pg_catalog.=) $1 AND rolcanlogin`

// PoolMode says how long a client keeps a server connection.
type PoolMode string

// The values of pool_mode.
const (
	PoolTransaction PoolMode = "transaction"
	PoolSession     PoolMode = "session"
	PoolStatement   PoolMode = "statement"
)

// Consistency says which writes a read must see.
type Consistency string

// The values of consistency.
const (
	ConsistencyAuto      Consistency = "auto"
	ConsistencyEventual  Consistency = "eventual"
	ConsistencySession   Consistency = "session"
	ConsistencyAppliance Consistency = "appliance"
	ConsistencyGlobal    Consistency = "global"
)

// Route says where reads go.
type Route string

// The values of route.
const (
	RouteAuto    Route = "auto"    // to a replica where that is safe
	RoutePrimary Route = "primary" // to the primary, always
	RouteReplica Route = "replica" // to a replica, always; the client sees a standby
)

// AutoPrepare says which statements pgtandem prepares of its own accord.
type AutoPrepare string

// The values of auto_prepare.
const (
	PrepareOff   AutoPrepare = "off"
	PrepareByKey AutoPrepare = "by_key"
	PrepareAll   AutoPrepare = "all"
)

// ReplicaTransactions says which transactions may run on a replica.
type ReplicaTransactions string

// The values of replica_transactions.
const (
	TransactionsNone       ReplicaTransactions = "none"
	TransactionsReadOnly   ReplicaTransactions = "read_only"
	TransactionsUntilWrite ReplicaTransactions = "until_write"
	TransactionsEachRead   ReplicaTransactions = "each_read"
)

// ProcessIDs says which process ids SQL sees.
type ProcessIDs string

// The values of process_ids.
const (
	ClientIDs ProcessIDs = "client"
	ServerIDs ProcessIDs = "server"
)

// Admin configures the HTTP listener and the console.
type Admin struct {
	Listen     string // empty means no HTTP listener
	Users      []string
	StatsUsers []string // may only look
	Profiling  bool
	Name       string // of this appliance, for people; empty means the host's

	AuthDatabase string // the database block that Source is taken from; may be empty
	Source       ConsoleSource

	TLS          *tls.Config // of the HTTP listener; nil means none
	HTTPUser     string      // empty means no login
	HTTPPassword Secret
}

// A ConsoleSource says where the console's users and their roles are looked up.
type ConsoleSource struct {
	Cluster             string // empty if that is unclear
	Database            string // on the servers
	AuthUser, AuthQuery string // without an AuthUser, only roles are looked up
}

// Admits reports whether a user may open the console.
func (a *Admin) Admits(user string) bool {
	return slices.Contains(a.Users, user) || slices.Contains(a.StatsUsers, user)
}

// Log configures logging.
type Log struct {
	Level slog.Level
	JSON  bool

	Connections, Disconnections bool
	SlowStatements              time.Duration // requests that run this long are logged; 0 means none
}

// A Secret is a password. It hides itself from fmt and slog; convert it to a
// string to use it.
type Secret string

// String hides the secret.
func (Secret) String() string { return "[hidden]" }

// GoString hides the secret.
func (s Secret) GoString() string { return s.String() }

// LogValue hides the secret.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }
