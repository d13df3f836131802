// Package migrate turns the files of PgBouncer and Pgpool-II into HCL.
//
// Every setting ends up named in the output, beside the key that it became or
// in a list of those that became none. Where a restriction on access cannot be
// carried over, the access is left out with it.
package migrate

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"pgtandem/conf"
)

// Sources are what to import. At least one of the first two is needed.
type Sources struct {
	PgBouncer string // pgbouncer.ini
	Pgpool    string // pgpool.conf
	HBA       string // replaces the hba file that clients are checked against
	// Replicas are the servers in PgBouncer's [databases] that are standbys, each as HOST or HOST:PORT.
	Replicas []string
}

// Result is a finished import. Only its HCL can hold a secret.
type Result struct {
	HCL []byte
	// Warnings are what the operator must look at before switching.
	Warnings []string

	Translated, NotNeeded int
	Unsupported, Unknown  []string // the settings' names
}

// An importer holds one import.
type importer struct {
	sources  Sources
	bouncer  bouncerFile
	pgpool   pgpoolFile
	settings []*setting // in the order of the files
	mistakes []error
	warnings []string
	locks    []string // why nobody may log in

	front, router, admin, log *block
	clusters                  []*cluster
	databases                 []*database
	users                     map[string]*block
	applications              []*block
	userlist, poolPasswd      passwordFile
	access                    access
}

// Import reads the files and returns HCL that conf accepts. It connects to
// nothing. No error holds a secret.
func Import(sources Sources) (*Result, error) {
	if sources.PgBouncer == "" && sources.Pgpool == "" {
		return nil, errors.New("no file to import")
	}
	for _, path := range []*string{&sources.PgBouncer, &sources.Pgpool, &sources.HBA} {
		if *path != "" {
			abs, err := filepath.Abs(*path)
			if err != nil {
				return nil, err
			}
			*path = abs
		}
	}
	im := &importer{
		sources: sources, users: map[string]*block{},
		front: newBlock("front"), router: newBlock("router"), admin: newBlock("admin"), log: newBlock("log"),
	}
	if sources.PgBouncer != "" {
		if err := im.readBouncer(sources.PgBouncer); err != nil {
			return nil, err
		}
	}
	if sources.Pgpool != "" {
		if err := im.readPgpool(sources.Pgpool); err != nil {
			return nil, err
		}
	}
	im.translate()
	if len(im.mistakes) > 0 {
		return nil, errors.Join(im.mistakes...)
	}
	cfg, err := conf.Parse("output", im.render().HCL)
	if err != nil {
		return nil, fmt.Errorf("the files translate to a configuration that is not valid:\n%w", err)
	}
	for _, warning := range cfg.Warnings() {
		im.warn("%s.", warning)
	}
	return im.render(), nil
}

func (im *importer) translate() {
	im.readPasswords()
	var pool *cluster
	if im.pgpool.main != nil {
		pool = im.pgpoolCluster()
	}
	if im.bouncer.main != nil {
		im.bouncerFront()
		im.bouncerDatabases(pool)
	} else {
		im.pgpoolFront()
		im.pgpoolDatabases(pool)
	}
	im.placeholders()
	im.checkReplicas()
	im.logins()
	im.userLimits()
	im.redirectUsers(pool)
	im.redirectApplications(pool)
	for _, c := range im.clusters {
		im.finishCluster(c)
	}
}

// user returns the one block of a user. It is left out of the output while it is empty.
func (im *importer) user(name string) *block {
	if im.users[name] == nil {
		im.users[name] = newBlock("user", name)
	}
	return im.users[name]
}

func (im *importer) warn(format string, args ...any) {
	if text := printable(fmt.Sprintf(format, args...)); !slices.Contains(im.warnings, text) {
		im.warnings = append(im.warnings, text)
	}
}

// lock leaves every login out of the output, because admitting anyone might
// admit too many. The reason says what to fix.
func (im *importer) lock(format string, args ...any) {
	im.locks = append(im.locks, printable("NOBODY CAN LOG IN: "+fmt.Sprintf(format, args...)+" Then import again."))
}

// probe asks conf whether it takes a piece of output, and so the files that
// the piece names.
func probe(front, serverTLS *block) (*conf.Config, error) {
	cluster := newBlock("cluster", "probe")
	cluster.child("node", "a").set("address", str("/probe"))
	cluster.child("monitor").set("user", str("probe"))
	cluster.children = append(cluster.children, serverTLS)
	var w strings.Builder
	for _, b := range []*block{front, cluster} {
		b.text(&w, func([]*setting) string { return "" })
	}
	w.WriteString(`database "*" { cluster = "probe" }`)
	cfg, err := conf.Parse("probe", []byte(w.String()))
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		if strings.HasPrefix(first, "probe:") {
			_, first, _ = strings.Cut(first, ": ")
		}
		return nil, errors.New(first)
	}
	return cfg, nil
}

func (im *importer) render() *Result {
	blocks := []*block{im.front, im.router}
	for _, c := range im.clusters {
		blocks = append(blocks, c.block)
	}
	for _, d := range im.databases {
		blocks = append(blocks, d.block)
	}
	for _, name := range slices.Sorted(maps.Keys(im.users)) {
		blocks = append(blocks, im.users[name])
	}
	r := &Result{Warnings: slices.Concat(im.locks, im.warnings)}
	var w strings.Builder
	comment(&w, "", "Imported from "+strings.Join(slices.DeleteFunc([]string{im.sources.PgBouncer, im.sources.Pgpool},
		func(path string) bool { return path == "" }), " and ")+". Settings that became no key are listed at the end.")
	if len(r.Warnings) > 0 {
		w.WriteString("#\n# BEFORE YOU SWITCH\n")
	}
	for _, warning := range r.Warnings {
		comment(&w, " -", warning)
	}
	for _, b := range slices.Concat(blocks, im.applications, []*block{im.admin, im.log}) {
		if !b.empty() {
			w.WriteByte('\n')
			b.text(&w, credit)
		}
	}

	byFate := map[fate][]*setting{}
	for _, s := range im.settings {
		s.settle()
		byFate[s.fate] = append(byFate[s.fate], s)
	}
	list := func(f fate, title string) (labels []string) {
		for i, s := range byFate[f] {
			if i == 0 {
				w.WriteString("\n# " + title + "\n")
			}
			w.WriteString("#   " + printable(s.at+" "+s.label+": "+s.why) + "\n")
			labels = append(labels, printable(s.label))
		}
		return labels
	}
	r.Unsupported = list(unsupported, "NOT SUPPORTED")
	r.Unknown = list(unknown, "UNKNOWN")
	r.NotNeeded = len(list(notNeeded, "NOT NEEDED"))
	r.Translated = len(byFate[translated])
	r.HCL = hclwrite.Format([]byte(w.String()))
	return r
}
