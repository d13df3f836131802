package migrate

import (
	"fmt"
	"strings"
	"testing"
)

const backends = "backend_hostname0 = db0\nbackend_hostname1 = db1\nbackend_hostname2 = db2\n"

func TestReplicaPools(t *testing.T) {
	for _, c := range []struct{ line, replicas, pgpool, main, want string }{
		{line: "x = host=DB1", replicas: "db1", want: "x replica [] true []"},
		{line: "x = host=db1,::1 port=5433", replicas: "db1:5433 [::1]:5433", want: "x replica [] true []"},
		{line: "x = host=db0,db1", replicas: "db1", want: "x auto [] false []"},
		{line: "x = host=db1,db2", replicas: "db1 db2", pgpool: backends, want: "main replica [node1 node2] false []"},
		{line: "x = host=db1", replicas: "db1", pgpool: backends, main: "server_tls_sslmode = require", want: "x replica [] true []"},
		{line: "x = host=db1 connect_query='SET default_transaction_read_only = on'", want: "x replica [] true []"},
		{line: "x = host=db1", want: "x auto [] false []"},
		{line: "x = host=db1", pgpool: backends, want: "x auto [] false [[databases] x host]"},
		{line: "x = host=pg-standby", want: "x auto [] false [[databases] x host]"},
		{line: "x = host=pg-standby dbname=app\napp = host=db0", want: "x replica [] true []"},
		{line: "* = host=db0\nx = host=pg-standby dbname=app", want: "x replica [] true []"},
		{line: "app = host=db0\nx = host=db1 dbname=app", want: "x auto [] false [[databases] x host]"},
	} {
		f := ini(c.line, "", c.main)
		if c.replicas != "" {
			f["replicas"] = c.replicas
		}
		if c.pgpool != "" {
			f["pgpool.conf"] = c.pgpool
		}
		o := f.load(t)
		d := o.Database("x")
		o.is(c.want, d.Cluster, d.Route, d.ReplicaNodes, d.FallbackToPrimary, o.Unsupported)
		o.is(fmt.Sprint(d.Route == "auto" || strings.Contains(c.line, "standby")), o.warned("with -replica"))
	}
}

func TestRedirects(t *testing.T) {
	o := files{"pool_passwd": "alice:a-secret\nbob:b-secret", "pgpool.conf": backends +
		"database_redirect_preference_list = 'free:standby,^reports$:2,.*:primary'\n" +
		"user_redirect_preference_list = 'a.*:1(1.0),bob:primary'\n" +
		"app_name_redirect_preference_list = 'psql:primary,bi[0-9]|etl:2,psql:1,.*:standby'"}.load(t)
	for name, want := range map[string]string{"free": "auto []", "reports": "auto [node2]", "other": "primary []"} {
		o.is(want, o.Database(name).Route, o.Database(name).ReplicaNodes)
	}
	o.is(" [node1] primary []", o.Users["alice"].Route, o.Users["alice"].ReplicaNodes, o.Users["bob"].Route, o.Unsupported)
	for name, want := range map[string]string{"PSQL": "primary []", "psql2": "auto []", "bi1-x": "auto [node2]", "x-etl": "auto [node2]", "x-bi1": "auto []"} {
		o.is(want, o.Application(name).Route, o.Application(name).ReplicaNodes)
	}
	o.is("true", o.Application("") == nil)
}

func TestRedirectsThatApplyInPart(t *testing.T) {
	for list, why := range map[string]string{
		"database_redirect_preference_list = 'db[01]:1'":   "only the databases that have a block",
		"database_redirect_preference_list = 'a:1(0.3)'":   "fraction",
		"app_name_redirect_preference_list = 'a:7'":        "no backend's",
		"app_name_redirect_preference_list = 'a(:primary'": "not valid",
		"app_name_redirect_preference_list = 'a'":          "not PATTERN:primary",
		"user_redirect_preference_list = 'carol:primary'":  "in no password file",
	} {
		o := files{"pgpool.conf": backends + list}.load(t)
		o.is("1", len(o.Unsupported))
		o.warns(why)
	}

	f := ini("app = host=localhost port=9999\nx = host=db1", "", "")
	f["replicas"], f["pgpool.conf"] = "db1", backends+"app_name_redirect_preference_list = 'a:2'"
	o := f.load(t)
	o.is("[]", o.Application("a").ReplicaNodes)
	o.warns("off their replicas")
}

func TestOldPgpool(t *testing.T) {
	o := files{"pgpool.conf": "backend_hostname0 = ''\nbackend_socket_dir = '/run/pg'\nprint_timestamp = true\npcp_timeout = 10\nparallel_mode = false\n" +
		"system_db_password = 'secret'\nenable_query_cache = true\nifconfig_path = '/sbin'\nlog_connections = true"}.load(t)
	o.is("[/run/pg/.s.PGSQL.5432*0<32] [enable_query_cache] [] true false", o.nodes("a"), o.Unsupported, o.Unknown, o.Log.Connections, o.Log.Disconnections)
}

// A block that has only a route would keep auth_query from finding its user.
func TestARedirectLocksOutNoUserWhoIsLookedUp(t *testing.T) {
	f := ini("app = host=localhost port=9999", "", "auth_user = alice")
	f["pgpool.conf"] = backends + "user_redirect_preference_list = 'carol:primary'"
	o := f.load(t)
	o.is("true [user_redirect_preference_list]", o.Users["carol"] == nil, o.Unsupported)
	o.warns("auth_query")
}
