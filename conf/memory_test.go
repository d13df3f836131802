package conf

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestMemoryLimit(t *testing.T) {
	for value, want := range map[string]int{"auto": 0, "64MB": 64 << 20, "16 GiB": 16 << 30} {
		testkit.WantEqual(t, value, mustOverlay(t, `router { memory_limit = "`+value+`" }`).Router.MemoryLimit, want)
	}
	for _, value := range []string{"63MB", "2000GB", "1000000000", "-1GB", "much"} {
		_, err := Parse("a.hcl", []byte(minimal+"\nrouter { memory_limit = \""+value+"\" }"))
		testkit.WantError(t, err, `a size from "64MB"`)
	}
}
