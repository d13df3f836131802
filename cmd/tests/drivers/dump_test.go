//go:build drivers

package drivers

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sync/errgroup"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func (p *proxy) tool(name string, args ...string) error {
	path, err := sandbox.Bin(name)
	if err != nil {
		return err
	}
	return p.run(path, args...)
}

// restrictKey matches the lines of a plain dump that hold a random key.
var restrictKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

func (p *proxy) dump(url string) (string, error) {
	file := filepath.Join(p.t.TempDir(), "dump.sql")
	if err := p.tool("pg_dump", "-f", file, url); err != nil {
		return "", err
	}
	text, err := os.ReadFile(file)
	return restrictKey.ReplaceAllString(string(text), ""), err
}

func TestDumpAndRestore(t *testing.T) {
	p := start(t)
	direct := func(database string) string { return cluster.Nodes[0].DSN(sandbox.AppUser, database) }
	testkit.Must(t, p.tool("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", "testdata/schema.sql"))
	want, err := p.dump(direct(p.database))
	testkit.Must(t, err)
	compare := func(url string) error {
		got, err := p.dump(url)
		if err == nil && got != want {
			return fmt.Errorf("the dump of %s differs from a direct dump of the original", url)
		}
		return err
	}

	var group errgroup.Group
	for range 2 * poolSize {
		group.Go(func() error { return compare(p.url(p.database)) })
	}
	testkit.Must(t, group.Wait())

	// A parallel dump keeps a transaction open for each job and one more, so
	// they must fit into the pool. The jobs of a restore need not.
	file, directory := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "directory")
	testkit.Must(t, p.tool("pg_dump", "-Fc", "-f", file))
	testkit.Must(t, p.tool("pg_dump", "-Fd", "-j", fmt.Sprint(poolSize-1), "-f", directory))
	for name, args := range map[string][]string{
		"serial":   {file},
		"atomic":   {"--single-transaction", file},
		"parallel": {"-j", fmt.Sprint(clients), directory},
	} {
		database := p.createDatabase(name)
		testkit.Must(t, p.tool("pg_restore", append([]string{"-d", database}, args...)...))
		testkit.Must(t, compare(direct(database)))
	}
	// Where a dump reads is the router's choice, since it takes locks and reads sequences.
	p.checkUnpinned()
}
