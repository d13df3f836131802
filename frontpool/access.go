package frontpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// filePoll is the time between looks at auth_file, hba_file and ident_file.
const filePoll = 500 * time.Millisecond

// followFiles applies changes of those files to new logins, until ctx ends.
func (f *Front) followFiles(ctx context.Context) {
	tick := time.NewTicker(filePoll)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if err := f.refresh(ctx); err != nil {
			for mistake := range strings.Lines(err.Error()) {
				f.log.Error("a login file has a mistake; the users and rules stay as they were", "error", strings.TrimSpace(mistake))
			}
		}
	}
}

func (f *Front) refresh(ctx context.Context) error {
	f.reloading.Lock()
	defer f.reloading.Unlock()
	config := f.policy.Load().config
	changed, err := config.RefreshLogins()
	if changed {
		if err = f.applyLocked(ctx, config); err == nil {
			f.log.Info("read the changed login files")
		}
	}
	return err
}

// rule returns the rule that says how the client must prove who it is.
func (l *login) rule(ctx context.Context) (conf.HBARule, error) {
	if l.policy.HBAFile == "" {
		return conf.HBARule{Method: l.policy.Auth, LDAP: l.policy.LDAP}, nil
	}
	attempt := conf.Attempt{TLS: l.Conn.TLS() != nil, Database: l.Database, User: l.User, Physical: l.Replication == pipeline.Physical}
	attempt.Alias = l.policy.config.ConsoleAlias(l.Database)
	if tcp, ok := l.Addr.(*net.TCPAddr); ok {
		attempt.Addr = tcp.AddrPort().Addr().Unmap()
	}
	var roles []string
	rolesKnown := false
	for _, rule := range l.policy.HBA {
		if !rolesKnown && rule.NeedsRoles(attempt) {
			var err error
			if roles, err = l.roles(ctx); err != nil { // skipping the rule could skip a reject
				return rule, err
			}
			rolesKnown = true
		}
		switch {
		case !rule.Matches(attempt, roles...):
		case rule.Method == conf.AuthReject:
			return rule, fmt.Errorf("%w: by %s", hbaRefusal("pgtandem's hba_file rejects the connection", attempt), rule.At)
		case rule.ClientCert != "" && rule.Method != conf.AuthCert:
			return rule, l.checkCertificate(rule.ClientCert == conf.SSLVerifyFull)
		default:
			return rule, nil
		}
	}
	return conf.HBARule{}, hbaRefusal("no entry in pgtandem's hba_file", attempt)
}

// roles returns those that the client's user is a member of, in the cluster that it asks for.
func (l *login) roles(ctx context.Context) ([]string, error) {
	config := l.policy.config
	cluster := config.OnlyCluster()
	if config.IsConsole(l.Database) {
		cluster = config.Admin.Source.Cluster
	} else if db := l.Block(config); db != nil {
		cluster = db.Cluster
	}
	if cluster == "" {
		return nil, wire.Errorf("28000", `pgtandem cannot tell which cluster has the roles for database "%s"`, l.Database).
			WithHint("A +group needs a database block, or admin.auth_database for the console.")
	}
	limited, stop := l.limit(ctx)
	defer stop()
	return l.front.directory.Roles(limited, cluster, l.User)
}

func hbaRefusal(what string, a conf.Attempt) *wire.Error {
	host, target, encryption := "[local]", `database "`+a.Database+`"`, "no encryption"
	if a.Addr.IsValid() {
		host = a.Addr.String()
	}
	if a.Physical {
		target = "replication"
	}
	if a.TLS {
		encryption = "SSL encryption"
	}
	return wire.Errorf("28000", `%s for host "%s", user "%s", %s, %s`, what, host, a.User, target, encryption)
}

// checkAllowed applies what keeps out a client who has proved who it is.
func (l *login) checkAllowed() error {
	if l.Replication != "" && l.policy.RefuseReplication {
		return wire.Errorf("28000", "replication connections are not allowed").WithHint("See pgtandem's front.refuse_replication.")
	}
	config := l.policy.config
	if db := l.Block(config); db != nil && db.AllowedUsers != nil && !config.IsConsole(l.Database) && !slices.Contains(db.AllowedUsers, l.User) {
		return wire.Errorf("42501", `permission denied for database "%s"`, l.Database).WithHint("The user is not in pgtandem's allowed_users for it.")
	}
	return nil
}

// account finds the client's user. One that does not exist gets an account too,
// which goes through the same steps and fails at the end.
func (l *login) account(ctx context.Context, method conf.Auth) (*account, error) {
	config, logins := l.policy.config, l.policy.logins
	db, console := l.Block(config), config.IsConsole(l.Database)
	canLookUp := db != nil && db.AuthUser != ""
	if console {
		canLookUp = config.Admin.Source.AuthUser != "" && config.Admin.Admits(l.User)
	}
	if a := l.policy.accounts[l.User]; a != nil && (!canLookUp || !logins.MayLookUp(l.User, method)) {
		l.Credential.ReadAt = l.policy.readAt
		return a, nil
	} else if !canLookUp {
		return &account{missing: "the user is not in the configuration"}, nil
	}
	limited, stop := l.limit(ctx)
	defer stop()
	var found pipeline.Credential
	var err error
	if console {
		found, err = l.front.directory.LookUpForConsole(limited, config.Admin.Source, l.User)
	} else {
		found, err = l.front.directory.LookUp(limited, db, l.Database, l.User)
	}
	if errors.Is(err, pipeline.ErrNoSuchUser) {
		l.Credential.LookedUp = true
		return &account{missing: err.Error()}, nil
	} else if err != nil {
		return nil, explain(ctx, limited, err)
	}
	l.Credential = found
	return l.policy.newAccount(l.User, found.Password), nil
}
