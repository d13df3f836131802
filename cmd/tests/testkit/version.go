package testkit

import "testing"

// SkipBefore skips the test if version, which is a sandbox's Cluster.Version, is older
// than first, the major version that brought feature.
func SkipBefore(t testing.TB, version, first int, feature string) {
	t.Helper()
	if version < first {
		t.Skipf("PostgreSQL %d lacks %s; the test needs %d or later", version, feature, first)
	}
}
