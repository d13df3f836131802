package main

import (
	"strings"
	"testing"
)

func TestCheckExitStatus(t *testing.T) {
	nodeDown := writeConfig(t, "127.0.0.1:0", "")
	unsafe := writeFile(t, `admin { listen = "*:0" }`)
	for _, c := range []struct {
		args           []string
		code           int
		stdout, stderr string
	}{
		{[]string{"-config", "../../deploy/pgtandem.hcl"}, 0, "is valid", ""},
		{[]string{"-config", nodeDown, "-config", unsafe}, 0, "is valid", "warning: admin.listen"},
		{[]string{"-connect", "-config", nodeDown}, 1, "FIX   node main/a", "1 problem to fix"},
	} {
		var stdout, stderr strings.Builder
		code := dispatch(t.Context(), append([]string{"check"}, c.args...), &stdout, &stderr)
		if code != c.code || !strings.Contains(stdout.String(), c.stdout) || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("check %q: exit %d\nstdout: %s\nstderr: %s", c.args, code, &stdout, &stderr)
		}
	}
}
