package frontpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// filePoll is the time between looks at auth_file and hba_file.
const filePoll = 500 * time.Millisecond

// followFiles applies changes of auth_file and hba_file to new logins, until ctx ends.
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

// method returns how the client must prove who it is, once it has passed the rules.
func (l *login) method() (conf.Auth, error) {
	if l.policy.HBAFile == "" {
		return l.policy.Auth, nil
	}
	attempt := conf.Attempt{TLS: l.Conn.TLS() != nil, Database: l.Database, User: l.User, Physical: l.Replication == pipeline.Physical}
	attempt.Alias = l.policy.config.ConsoleAlias(l.Database)
	if tcp, ok := l.Addr.(*net.TCPAddr); ok {
		attempt.Addr = tcp.AddrPort().Addr().Unmap()
	}
	for i := range l.policy.HBA {
		switch rule := &l.policy.HBA[i]; {
		case !rule.Matches(attempt):
		case rule.Method == conf.AuthReject:
			return "", fmt.Errorf("%w: by %s", hbaRefusal("pgtandem's hba_file rejects the connection", attempt), rule.At)
		case rule.ClientCert != "":
			return rule.Method, l.checkCertificate(rule.ClientCert == conf.SSLVerifyFull)
		default:
			return rule.Method, nil
		}
	}
	return "", hbaRefusal("no entry in pgtandem's hba_file", attempt)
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

// checkPeer demands that the client run under a system account of its user's name.
func (l *login) checkPeer() error {
	refusal := wire.Errorf("28000", `Peer authentication failed for user "%s"`, l.User)
	socket, ok := l.socket.(*net.UnixConn)
	if !ok {
		return refusal
	}
	id, _, err := pipeline.PeerOf(socket)
	if err != nil {
		return fmt.Errorf("%w: %w", refusal, err)
	}
	owner, err := user.LookupId(strconv.FormatUint(uint64(id), 10))
	if err != nil {
		return fmt.Errorf("%w: %w", refusal, err)
	}
	if owner.Username != l.User {
		return fmt.Errorf("%w: the system account is %q", refusal, owner.Username)
	}
	return nil
}

// account finds the client's user. One that does not exist gets an account too,
// which goes through the same steps and fails at the end.
func (l *login) account(ctx context.Context) (*account, error) {
	if a := l.policy.accounts[l.User]; a != nil {
		l.Credential.ReadAt = l.policy.readAt
		return a, nil
	}
	config := l.policy.config
	db := l.Block(config)
	if db == nil || db.AuthUser == "" || config.IsConsole(l.Database) {
		return &account{missing: "the user is not in the configuration"}, nil
	}
	limited, stop := l.limit(ctx)
	defer stop()
	found, err := l.front.directory.LookUp(limited, db, l.Database, l.User)
	if errors.Is(err, pipeline.ErrNoSuchUser) {
		l.Credential.LookedUp = true
		return &account{missing: err.Error()}, nil
	} else if err != nil {
		return nil, explain(ctx, limited, err)
	}
	l.Credential = found
	return l.policy.newAccount(l.User, found.Password), nil
}
