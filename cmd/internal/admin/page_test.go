package admin_test

import (
	"html"
	"strings"
	"testing"
)

// checkBusyPage looks at the page of a busy site, as it is served or as a browser holds it.
func checkBusyPage(t *testing.T, page string) {
	t.Helper()
	if n := strings.Count(page, html.EscapeString(markup)); n != 3 {
		t.Errorf("the database, the user and the column are text %d times", n)
	}
	for _, text := range []string{"<img", "hush", "271828", "NaN", "ZgotmplZ", "://"} {
		if strings.Contains(page, text) {
			t.Errorf("the page has %q", text)
		}
	}
	if t.Failed() {
		t.Log(page)
	}
}

func TestThePageShowsShapesAndNamesAsText(t *testing.T) {
	t.Parallel()
	page, header := busy(t).await("/", "<strong>2</strong> of", "1 pinned", "<td>advisory_lock", "select pg_advisory_lock",
		"takes reads", "takes writes", "connected <b>2</b>")
	checkBusyPage(t, page)
	policy := header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
}

func TestThePageWithoutClients(t *testing.T) {
	t.Parallel()
	page, _ := open(t, cluster.Nodes[0]).await("/", "No pools yet", "No statements yet", "No client has been pinned", "No replicas")
	if strings.Contains(page, "NaN") {
		t.Errorf("the page has NaN:\n%s", page)
	}
}
