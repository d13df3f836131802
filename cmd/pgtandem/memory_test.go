package main

import (
	"runtime/debug"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestTheCollectorIsToldTheLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	t.Setenv("GOMEMLIMIT", "")
	limitHeap(1000 << 20)
	testkit.WantEqual(t, "the limit", debug.SetMemoryLimit(-1), 800<<20)
	t.Setenv("GOMEMLIMIT", "800MiB")
	limitHeap(2000 << 20)
	testkit.WantEqual(t, "the limit under GOMEMLIMIT", debug.SetMemoryLimit(-1), 800<<20)
}
