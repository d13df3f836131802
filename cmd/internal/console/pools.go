package console

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"pgtandem/conf"
	"pgtandem/router/relay"
)

// This file answers PgBouncer's questions about pools and connections.

var (
	poolColumns = slices.Concat(texts("database user"), ints(`cl_active cl_waiting cl_active_cancel_req cl_waiting_cancel_req
		sv_active sv_active_cancel sv_being_canceled sv_idle sv_used sv_tested sv_login maxwait maxwait_us`), texts("pool_mode load_balance_hosts"))
	// reserve_pool is reserve_pool_size from PgBouncer 1.24 on. Debian's exporter
	// needs the older name, and prometheus-community's takes either but not both.
	databaseColumns = slices.Concat(texts("name host"), ints("port"), texts("database force_user"),
		ints("pool_size min_pool_size reserve_pool server_lifetime"), texts("pool_mode load_balance_hosts"),
		ints("max_connections current_connections max_client_connections current_client_connections paused disabled"))
	userColumns = slices.Concat(texts("name pool_size reserve_pool_size pool_mode"),
		ints("max_user_connections current_connections max_user_client_connections current_client_connections"))
	socketColumns = slices.Concat(texts("type user database replication state addr"), ints("port"), texts("local_addr"), ints("local_port"),
		texts("connect_time request_time"), ints("wait wait_us close_needed"), texts("ptr link"), ints("remote_pid"),
		texts("tls application_name"), ints("prepared_statements"), bigints("id"))
	bufferColumns = ints("recv_pos pkt_pos pkt_remain send_pos send_remain pkt_avail send_avail")
)

func showPools(c *Console) (rows []row) {
	for _, p := range c.router.Pools() {
		rows = append(rows, slices.Concat(row{
			text(p.Database), text(p.User), number(p.Clients - p.Waiting), number(p.Waiting), zero, zero,
			number(p.Active), zero, zero, number(p.Idle), zero, zero, number(p.Opening),
		}, wait(p.LongestWait), row{text(p.Mode), nil}))
	}
	return rows
}

// A load counts connections.
type load struct{ servers, clients int }

// loads sums the pools by key.
func loads(pools []relay.PoolReport, key func(relay.PoolReport) string) map[string]load {
	sums := map[string]load{}
	for _, p := range pools {
		sum := sums[key(p)]
		sums[key(p)] = load{sum.servers + p.Active + p.Idle + p.Opening, sum.clients + p.Clients}
	}
	return sums
}

func showDatabases(c *Console) (rows []row) {
	sums := loads(c.router.Pools(), func(p relay.PoolReport) string { return p.Database })
	for _, db := range c.router.Databases() {
		config, sum := db.Config, sums[db.Name]
		rows = append(rows, slices.Concat(row{text(db.Name)}, hostPort(db.Primary), row{
			text(cmp.Or(config.ServerName, db.Name)), optional(config.ServerUser),
			number(config.PoolSize), number(config.MinPoolSize), number(config.ReservePoolSize), number(config.ServerLifetime / time.Second), text(config.PoolMode), nil,
			number(config.MaxConnections), number(sum.servers), number(config.MaxClients), number(sum.clients), bit(db.Paused), bit(db.Disabled),
		}))
	}
	return rows
}

// showUsers lists those who are configured, and those who have a pool.
func showUsers(c *Console) (rows []row) {
	sums := loads(c.router.Pools(), func(p relay.PoolReport) string { return p.User })
	config := c.config.Load()
	names := slices.AppendSeq(slices.Collect(maps.Keys(sums)), maps.Keys(config.Users))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		u := cmp.Or(config.Users[name], &conf.User{})
		clients, connections := config.UserLimits(name)
		rows = append(rows, row{
			text(name), override(u.PoolSize), override(u.ReservePoolSize), optional(string(u.PoolMode)),
			number(connections), number(sums[name].servers), number(clients), number(sums[name].clients),
		})
	}
	return rows
}

// override is empty for a size that a user leaves to the database.
func override(size int) []byte {
	if size == 0 {
		return text("")
	}
	return number(size)
}

func clientRows(c *Console) (rows []row) {
	for _, client := range c.router.Clients() {
		client.ProcessID = 0 // it is of our making, and names no remote process
		rows = append(rows, socketRow("C", either(client.Waiting > 0, "waiting", "active"), client.Connection, client.Waiting, false))
	}
	return rows
}

func serverRows(c *Console) (rows []row) {
	for _, server := range c.router.Servers() {
		rows = append(rows, socketRow("S", either(server.Active, "active", "idle"), server.Connection, 0, server.Closing))
	}
	return rows
}

func showSockets(linkedOnly bool) func(*Console) []row {
	link := slices.IndexFunc(socketColumns, func(c column) bool { return c.name == "link" })
	return func(c *Console) (rows []row) {
		for _, r := range append(clientRows(c), serverRows(c)...) {
			if !linkedOnly || len(r[link]) > 0 {
				rows = append(rows, append(r, make(row, len(bufferColumns))...))
			}
		}
		return rows
	}
}

func socketRow(kind string, state []byte, c relay.Connection, waiting time.Duration, closing bool) row {
	var link, cipher string
	if c.Link != 0 {
		link = fmt.Sprint(c.Link)
	}
	if c.TLS != nil {
		cipher = tls.VersionName(c.TLS.Version) + "/" + tls.CipherSuiteName(c.TLS.CipherSuite)
	}
	return slices.Concat(
		row{text(kind), text(c.User), text(c.Database), text("none"), state}, endpoint(c.Remote), endpoint(c.Local),
		row{moment(c.Connected), moment(c.Request)}, wait(waiting),
		row{bit(closing), number(c.ID), text(link), number(c.ProcessID), text(cipher), text(c.Application), number(c.Statements), number(c.ID)})
}

func endpoint(addr net.Addr) row {
	if addr == nil || addr.Network() == "unix" {
		return row{text("unix"), zero}
	}
	return hostPort(addr.String())
}

func showLists(c *Console) (rows []row) {
	clients, logins := c.options.Census()
	for _, list := range []struct {
		name  string
		items int
	}{
		{"databases", len(c.router.Databases())}, {"users", len(showUsers(c))}, {"peers", len(c.config.Load().Front.Peers)},
		{"pools", len(c.router.Pools())}, {"peer_pools", 0},
		{"free_clients", 0}, {"used_clients", clients}, {"login_clients", logins},
		{"free_servers", 0}, {"used_servers", len(c.router.Servers())},
		{"dns_names", 0}, {"dns_zones", 0}, {"dns_queries", 0}, {"dns_pending", 0},
	} {
		rows = append(rows, row{text(list.name), number(list.items)})
	}
	return rows
}

func showPeers(c *Console) (rows []row) {
	for _, peer := range c.config.Load().Front.Peers {
		rows = append(rows, slices.Concat(row{nil}, hostPort(peer), row{nil}))
	}
	return rows
}

func showState(c *Console) []row {
	paused := c.router.PausedAll()
	return []row{{text("active"), yesNo(!paused)}, {text("paused"), yesNo(paused)}, {text("suspended"), yesNo(false)}}
}

// showVersion begins as PgBouncer's does, since tools choose their columns by that number.
func showVersion(c *Console) []row {
	return []row{{text("PgBouncer 1.24.0 compatible (pgtandem " + cmp.Or(c.options.Version, "devel") + ")")}}
}
