package migrate

import (
	"fmt"
	"strings"
	"testing"
)

// ini puts lines of [databases], [users] and [pgbouncer] together, with alice and bob in auth_file.
func ini(databases, limits, main string) files {
	return files{"users": users, "pgbouncer.ini": "[databases]\n" + databases + "\n[users]\n" + limits + "\n[pgbouncer]\nauth_file = users\n" + main}
}

func TestDatabaseLimits(t *testing.T) {
	f := ini("a = host=db pool_size=3 max_db_connections=4 max_db_client_connections=5 reserve_pool=6\n"+
		"b = host=db max_db_connections=0 min_pool_size=0 reserve_pool_size=0", "",
		"max_db_connections = 200\nmax_db_client_connections = 8\nmin_pool_size = 9\nreserve_pool_size = 10\nreserve_pool_timeout = 1.5\n"+
			"max_user_connections = 11\nmax_user_client_connections = 12\ntransaction_timeout = 13\napplication_name_add_host = 1\nlog_disconnections = 0\n")
	o := f.load(t)
	for name, want := range map[string]string{"a": "4 5 3 6 1.5s 13s", "b": "200 8 0 0 1.5s 13s"} {
		d := o.Database(name)
		o.is(want, d.MaxConnections, d.MaxClients, d.MinPoolSize, d.ReservePoolSize, d.ReservePoolTimeout, d.TransactionTimeout)
	}
	o.is("[db:5432*1<204] 11 12 true true false [] []", o.nodes("a"), o.Router.MaxUserConnections, o.Front.MaxUserClients, o.Front.AddClientHost,
		o.Log.Connections, o.Log.Disconnections, o.Unsupported, o.Unknown)

	f["pgbouncer.ini"] += "reserve_pool_timeout = 0"
	o = f.load(t)
	o.is("0", o.Database("a").ReservePoolSize)
}

func TestUserLimits(t *testing.T) {
	o := ini("a = host=db reserve_pool=1", "alice = pool_mode=statement pool_size=2 reserve_pool_size=3 max_user_connections=4 max_user_client_connections=5 "+
		"query_timeout=6 transaction_timeout=7 idle_transaction_timeout=8 client_idle_timeout=9\nbob = query_timeout=0 pool_size=0 reserve_pool_size=0",
		"query_timeout = 30").load(t)
	alice, bob := o.Database("a").For(o.Users["alice"]), o.Database("a").For(o.Users["bob"])
	o.is("statement 2 3 4 5 6s 7s 8s 9s false", alice.PoolMode, alice.PoolSize, alice.ReservePoolSize, o.Users["alice"].MaxConnections, o.Users["alice"].MaxClients,
		alice.StatementTimeout, alice.TransactionTimeout, alice.IdleTransactionTimeout, alice.ClientIdleTimeout, o.HasPasswordInBlock("alice"))
	o.is("100 30s [[users] bob reserve_pool_size]", bob.PoolSize, bob.StatementTimeout, o.Unsupported)
}

func TestLimitsMakeNoUserExist(t *testing.T) {
	for main, hasBlock := range map[string]bool{
		"auth_type = trust":                                                  false,
		"auth_type = md5":                                                    false,
		"auth_type = hba\nauth_hba_file = hba":                               false,
		"auth_type = pam\nauth_user = bob":                                   false,
		"auth_type = trust\nauth_user = bob":                                 true,
		"auth_type = md5\nauth_user = bob":                                   true,
		"auth_type = ldap\nauth_ldap_options = ldapserver=a ldapprefix=uid=": true,
	} {
		databases := "a = host=db\nb = host=db"
		if strings.Contains(main, "hba") { // only one database looks users up
			databases += " auth_user=bob"
		}
		f := ini(databases, "carol = pool_size=2", main)
		f["hba"] = "host all all ::/0 md5\nlocal all all peer"
		o := f.load(t)
		o.is(fmt.Sprint(main, " ", hasBlock, !hasBlock), main, o.Users["carol"] != nil, strings.Contains(fmt.Sprint(o.Unsupported), "carol"))
	}
}

func TestConnectQuery(t *testing.T) {
	const refused, closed = "map[timezone:UTC] false 1", "map[timezone:UTC] true 1"
	for query, want := range map[string]string{
		`SET work_mem = '1; ${x}'; set session App.Tenant TO A;`: "map[app.tenant:a timezone:UTC work_mem:1; ${x}] false 0",
		`SET search_path TO 'a,b', "$user", Public`:              `map[search_path:"a,b", "$user", public timezone:UTC] false 0`,
		`SET TIME ZONE -7; SET datestyle = iso, 'it''s'`:         "map[datestyle:iso, it's timezone:-7] false 0",
		`SET work_mem = 1; SELECT 1`:                             refused,
		`SET LOCAL work_mem = 1`:                                 refused,
		`SET work_mem TO DEFAULT`:                                refused,
		`SET work_mem = 1 -- small`:                              refused,
		`SET application_name = 'a\'`:                            refused,
		`SET role = reader`:                                      closed,
		`SET ROLE reader`:                                        closed,
		`SET pgtandem.route = primary`:                           closed,
		`SELECT set_config('a.b', 'c', false)`:                   closed,
	} {
		o := ini("a = host=db timezone=UTC connect_query='"+strings.ReplaceAll(query, "'", "''")+"'", "", "").load(t)
		o.is(want, o.Database("a").Settings, o.Database("a").ServerName != "", len(o.Unsupported))
	}
}
