package main

import (
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestTheDefaultConfiguration(t *testing.T) {
	present := writeFile(t, "")
	absent := present + ".absent"

	var files configFiles
	testkit.WantError(t, files.defaultTo(absent), "there is no configuration at "+absent+"; create that file, or name another with -config")
	testkit.Must(t, files.defaultTo(present))
	testkit.WantEqual(t, "a successor's arguments", strings.Join(files.arguments(), " "), "-config "+present)

	files = configFiles{"named.hcl"}
	testkit.Must(t, files.defaultTo(absent))
	testkit.Must(t, files.defaultTo(present))
	testkit.WantEqual(t, "with -config", strings.Join(files, " "), "named.hcl")

	unit := testkit.ReadFile(t, "../../deploy/pgtandem.service")
	testkit.WantEqual(t, "the unit reads the same file", strings.Contains(unit, "-config "+defaultConfig+`"`), true)
}
