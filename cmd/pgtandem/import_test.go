package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runImport(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	code = dispatch(t.Context(), append([]string{"import"}, args...), &out, &errs)
	return code, out.String(), errs.String()
}

func TestImport(t *testing.T) {
	ini := writeFile(t, "[databases]\napp = host=db user=app password=hunter2\n[pgbouncer]\ndisable_pqexec = 1\nshoe_size = 9\n")
	code, hcl, summary := runImport(t, "-pgbouncer", ini)
	if code != 0 || !strings.Contains(hcl, "hunter2") || strings.Contains(summary, "hunter2") ||
		!strings.Contains(summary, "Not supported: disable_pqexec\nUnknown: shoe_size\n") {
		t.Fatalf("status %d:\n%s\n%s", code, hcl, summary)
	}

	output := filepath.Join(t.TempDir(), "new.hcl")
	if code, stdout, _ := runImport(t, "-pgbouncer", ini, "-output", output); code != 0 || stdout != "" {
		t.Fatalf("status %d: %s", code, stdout)
	}
	if code, _, stderr := runImport(t, "-pgpool", writeFile(t, "port = 1"), "-output", output); code != exitFailure || !strings.Contains(stderr, "exists, and may hold your edits; remove it") {
		t.Errorf("over an existing file, status %d: %s", code, stderr)
	}
	if saved, err := os.ReadFile(output); err != nil || string(saved) != hcl {
		t.Errorf("saved %q, %v", saved, err)
	}
	if info, err := os.Stat(output); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}
	if code, _, _ := runImport(t); code != exitUsage {
		t.Errorf("with no file, status %d", code)
	}
}
