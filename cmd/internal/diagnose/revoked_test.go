package diagnose

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestRevokedFunctionsAreNamed(t *testing.T) {
	a := start(t, sandbox.Options{}).Nodes[0]
	exec := func(database, sql string) { testkit.Must(t, a.Exec(t.Context(), database, sql)) }
	hcl := clusterBlock("monitor {\nuser = \"other\"\npassword = \"other-secret\"\n}", a.Address()) + database("app") + user("app", sandbox.AppPassword)
	exec("postgres", "GRANT pg_monitor TO other; REVOKE ALL ON FUNCTION pg_control_system, pg_control_init FROM PUBLIC")
	exec("app", "REVOKE ALL ON FUNCTION pg_control_system FROM PUBLIC")
	expect(t, hcl, `^FIX .*"postgres" .*GRANT EXECUTE ON FUNCTION pg_control_system\(\), pg_control_init\(\) TO "other"`, `^ok +user "app"`)

	exec("postgres", "GRANT EXECUTE ON FUNCTION pg_control_system(), pg_control_init() TO other")
	exec("app", "REVOKE ALL ON FUNCTION pg_walfile_name FROM PUBLIC")
	expect(t, hcl, `^ok .*primary`, `^FIX +user "app".*pg_walfile_name.*grant EXECUTE`)
}
