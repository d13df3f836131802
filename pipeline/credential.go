package pipeline

import (
	"time"

	"pgtandem/conf"
)

// A Credential is what logs a user in to a server.
type Credential struct {
	Password conf.Secret // plain text, or a SCRAM or md5 verifier
	// ClientKey is recovered from a client's SCRAM proof. With a SCRAM verifier
	// as Password, it stands in for the plain text.
	ClientKey conf.Secret
	// Command, unless empty, prints the password. It comes only from the configuration, never with a client.
	Command    conf.Command
	ReadAt     time.Time // when Password was known to be current
	LookedUp   bool      // Password is from a Directory
	ForConsole bool      // that look-up was the console's, and opens no database
	ByLDAP     bool      // Password is the client's own, and an LDAP server has accepted it
}

// UserCredential returns what a user's block and auth_file hold for it.
func UserCredential(config *conf.Config, user string) Credential {
	if u := config.Logins().Users[user]; u != nil {
		return Credential{Password: u.Password, Command: u.PasswordCommand}
	}
	return Credential{}
}

// ServerUserCredential returns the credential of a database's server_user.
func ServerUserCredential(config *conf.Config, db *conf.Database) Credential {
	if db.ServerPassword == "" && db.ServerPasswordCommand == "" {
		return UserCredential(config, db.ServerUser)
	}
	return Credential{Password: db.ServerPassword, Command: db.ServerPasswordCommand}
}

// MonitorCredential returns the credential of a cluster's monitor.
func MonitorCredential(m conf.Monitor) Credential {
	if m.PasswordFrom != nil {
		return UserCredential(m.PasswordFrom, m.User)
	}
	return Credential{Password: m.Password, Command: m.PasswordCommand}
}
