package conf

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestMonitorTakesTheUsersPasswordOnlyWithoutOneOfItsOwn(t *testing.T) {
	for key, want := range map[string]bool{"": true, `password = ""`: false, `password = "own"`: false, `password_command = ["/bin/token"]`: false} {
		c, err := Parse("a.hcl", []byte(`
			cluster "main" {
			  node "a" { address = "db:5432" }
			  monitor {
			    user = "app"
			    `+key+`
			  }
			}
			database "*" { cluster = "main" }
			user "app" { password = "pw" }`))
		testkit.Must(t, err)
		testkit.WantEqual(t, key, c.Clusters["main"].Monitor.PasswordFrom == c, want)
	}
}
