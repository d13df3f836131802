package appliance

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

func TestReadyWhileAnyClusterIsUsable(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{})
	testkit.Must(t, err)
	defer cluster.Close()
	src := "front { listen = \"127.0.0.1:0\" }\nadmin { listen = \"127.0.0.1:0\" }"
	for name, address := range map[string]string{"dead": freeAddress(t), "live": cluster.Nodes[0].Address()} {
		src += fmt.Sprintf(`
			cluster %q {
			  node "a" { address = %q }
			  monitor { user = "postgres" }
			}
			database %[1]q { cluster = %[1]q }`, name, address)
	}
	cfg, err := conf.Parse("test.hcl", []byte(src))
	testkit.Must(t, err)
	a, err := Start(t.Context(), Options{Config: cfg, Logger: quiet})
	testkit.Must(t, err)
	defer a.Close()

	testkit.Until(t, "ready", func() bool { return a.Ready() == nil })
	expect := func(query string, status int, text string) {
		t.Helper()
		if page := get(t, a, "/readyz"+query); page.Status != status || !strings.Contains(page.Body, text) {
			t.Errorf("%q: %d %s", query, page.Status, page.Body)
		}
	}
	expect("", http.StatusOK, `"dead"`)
	expect("?cluster=live", http.StatusOK, "ready")
	expect("?cluster=dead", http.StatusServiceUnavailable, `"dead" has no usable node`)
	expect("?cluster=live&cluster=dead", http.StatusServiceUnavailable, `"dead" has no usable node`)
	expect("?cluster=lvie", http.StatusServiceUnavailable, "not in the configuration")
	expect("?cluster=dead;", http.StatusBadRequest, "")
	a.closing.Store(true)
	expect("?cluster=live", http.StatusServiceUnavailable, "shutting down")
}
