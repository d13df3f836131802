package link

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

func shell(script string) invocation {
	return invocation{conf.Command("/bin/sh\x00-c\x00" + script), "/run/postgresql/.s.PGSQL.5433", "a b"}
}

func TestACommandMustPrintOneLine(t *testing.T) {
	password, err := shell(`printf '\357\273\277%s\r\n' "$PGTANDEM_HOST $PGTANDEM_PORT $PGTANDEM_USER"`).run(t.Context())
	testkit.Must(t, err)
	testkit.WantEqual(t, "the password", string(password), "/run/postgresql 5433 a b")
	for script, want := range map[string]string{"true": "one line", "echo hunter2; echo b": "one line", "yes hunter2": "more than 64kB", "echo hunter2 >&2; false": "exit status 1"} {
		_, err := shell(script).run(t.Context())
		testkit.WantError(t, err, want)
		testkit.WantEqual(t, "output in the error", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestLoginsShareARunThatOutlastsTheFirst(t *testing.T) {
	p, dir := NewPasswords(), t.TempDir()
	defer p.Close()
	slow := shell("cd '" + dir + "'; echo >>runs; until [ -e go ]; do sleep 0.01; done; echo token")
	over, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := p.get(over, slow, time.Hour)
	testkit.WantError(t, err, "has not finished in time")
	var logins sync.WaitGroup
	for range 8 {
		logins.Go(func() {
			password, _ := p.get(t.Context(), slow, time.Hour)
			testkit.WantEqual(t, "the password", string(password), "token")
		})
	}
	testkit.Must(t, os.WriteFile(dir+"/go", nil, 0o600))
	logins.Wait()
	testkit.WantEqual(t, "runs", testkit.ReadFile(t, dir+"/runs"), "\n")
}
