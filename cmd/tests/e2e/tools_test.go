package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// tool runs one of PostgreSQL's programs, which must succeed, and returns its output.
func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	path, err := sandbox.Bin(name)
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*testkit.Patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return string(out)
}

func TestPsql(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup("CREATE TABLE t (id serial PRIMARY KEY, note text CHECK (note <> '')); CREATE VIEW v AS SELECT * FROM t")
	psql := func(dsn, command string) string { return tool(t, "psql", "-X", "-c", command, dsn) }
	for _, command := range []string{`\d`, `\d t`, `\d+ v`} {
		testkit.MustEqual(t, command, psql(p.dsn("app"), command), psql(shared.Nodes[0].DSN("app", p.dbname), command))
	}
	const rows = "1,é\n2,\"a,\nb\"\n3,\n"
	file := filepath.Join(t.TempDir(), "t.csv")
	testkit.Must(t, os.WriteFile(file, []byte(rows), 0o600))
	testkit.MustEqual(t, "in", psql(p.dsn("app"), `\copy t from '`+file+`' csv`), "COPY 3\n")
	testkit.MustEqual(t, "out", psql(p.dsn("app"), `\copy t to stdout csv`), rows)
}
