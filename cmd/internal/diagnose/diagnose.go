// Package diagnose tries the nodes and logins of a configuration, and says what
// to fix. It changes nothing on the servers, and its findings hold no secret.
package diagnose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/link"
)

const (
	// MaxLogins is how many pairs of user and database are tried in a cluster.
	MaxLogins = 200
	// timeLimit bounds a whole run.
	timeLimit = time.Minute

	connectionsPerNode = 4
)

// A Level says how much a finding matters.
type Level string

// The levels, as printed.
const (
	OK   Level = "ok"
	Note Level = "note" // could not be tried, or may be intended
	Fix  Level = "FIX"
)

// A Finding is one line of the report.
type Finding struct {
	Level   Level
	Subject string
	Text    string
}

// String keeps a server's words on one line, and harmless to a terminal.
func (f Finding) String() string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%-4s  %s: %s", f.Level, f.Subject, f.Text))
}

// Run returns the findings of every Unix socket and cluster, in a stable order.
func Run(ctx context.Context, cfg *conf.Config) []Finding {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()

	passwords := link.NewPasswords()
	defer passwords.Close()
	var surveys []*survey
	var group sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(cfg.Clusters)) {
		s := &survey{cfg: cfg, cluster: cfg.Clusters[name], passwords: passwords}
		surveys = append(surveys, s)
		group.Go(func() {
			s.probeNodes(ctx)
			s.planLogins()
			s.tryLogins(ctx)
		})
	}
	group.Wait()

	findings := judgeSockets(cfg.Front.Listen)
	placed := placedUsers(surveys)
	for _, s := range surveys {
		findings = append(findings, judgeNodes(s.cluster, s.nodes, s.poolTotal(), max(1, len(cfg.Front.Peers)))...)
		findings = append(findings, s.judgeLogins(placed)...)
	}
	return findings
}

// A survey is what has been learned about one cluster.
type survey struct {
	cfg     *conf.Config
	cluster *conf.Cluster
	nodes   []*node
	logins  []*login
	omitted int // logins beyond MaxLogins

	passwords *link.Passwords
}

// visit logs in to a node, and calls use unless that fails. Each of the two
// steps has the cluster's connect_timeout.
func (s *survey) visit(ctx context.Context, n *node, a account, use func(context.Context, *link.Link) error) error {
	dialing, cancel := context.WithTimeout(ctx, s.cluster.ConnectTimeout)
	defer cancel()
	l, err := s.passwords.Dial(dialing, link.Target{
		Address: n.Address, TLS: s.cluster.TLS, User: a.user, Database: a.database,
		Credential: a.credential,
		Settings: []pipeline.Setting{
			{Name: "application_name", Value: "pgtandem check"},
			{Name: "default_transaction_read_only", Value: "on"},
			{Name: "default_transaction_isolation", Value: "read committed"}, // a replica refuses serializable
		},
	}, s.cluster.PasswordLifetime)
	if err != nil {
		return err
	}
	defer l.Close()
	ctx, cancel = context.WithTimeout(ctx, s.cluster.ConnectTimeout)
	defer cancel()
	return use(ctx, l)
}

// An account is what a login sends.
type account struct {
	user, database string
	credential     pipeline.Credential
}
