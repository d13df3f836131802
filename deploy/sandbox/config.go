package sandbox

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

var defaultSettings = map[string]string{
	"listen_addresses":            "127.0.0.1",
	"max_connections":             "300",
	"max_prepared_transactions":   "20",
	"max_wal_senders":             "30",
	"shared_buffers":              "32MB",
	"fsync":                       "off",
	"full_page_writes":            "off",
	"wal_init_zero":               "off",
	"timezone":                    "UTC",
	"log_timezone":                "UTC",
	"lc_messages":                 "C",
	"log_line_prefix":             "%m [%p] %q%u@%d ",
	"password_encryption":         "scram-sha-256",
	"wal_retrieve_retry_interval": "50ms",
	// Segments are files in the data directory, so a killed node leaks none.
	"dynamic_shared_memory_type": "mmap",
}

// initialize creates and starts the first primary.
func (n *Node) initialize(ctx context.Context) error {
	err := n.cluster.account.run(ctx, "initdb", "--pgdata", n.DataDir, "--username", Superuser,
		"--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return err
	}
	if n.cluster.Version, err = readVersion(n.DataDir); err != nil {
		return n.wrap(err)
	}
	if err := n.configure(nil); err != nil {
		return err
	}
	if err := n.Start(ctx); err != nil {
		return err
	}
	conn, err := n.connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, sql := range []string{
		"set synchronous_commit = local; set default_transaction_read_only = off; set password_encryption = 'scram-sha-256'",
		"create role " + AppUser + " login password '" + AppPassword + "'",
		"create role " + OtherUser + " login password '" + OtherPassword + "'",
		"create database " + Database + " owner " + AppUser, // its owner may create in public
	} {
		if _, err := query(ctx, conn, sql); err != nil {
			return n.wrap(err)
		}
	}
	return nil
}

func readVersion(dataDir string) (int, error) {
	text, err := os.ReadFile(filepath.Join(dataDir, "PG_VERSION"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// configure writes the node's configuration files: as a standby of primary, or
// as a primary if that is nil.
func (n *Node) configure(primary *Node) error {
	c := n.cluster
	settings := maps.Clone(defaultSettings)
	settings["port"] = strconv.Itoa(n.Port)
	settings["cluster_name"] = n.Name // also the standby's application_name
	settings["unix_socket_directories"] = `"` + c.Dir + `"`
	// Standbys use no slots, so this is how far one may fall behind.
	if c.Version >= 13 {
		settings["wal_keep_size"] = "1GB"
	} else {
		settings["wal_keep_segments"] = "64"
	}
	conninfo, err := n.conninfo(primary)
	if err != nil {
		return n.wrap(err)
	}
	if conninfo != "" {
		settings["primary_conninfo"] = conninfo
	}
	if c.options.Synchronous {
		settings["synchronous_standby_names"] = "ANY 1 (*)"
	}
	if c.options.TLS {
		settings["ssl"] = "on"
		settings["ssl_ca_file"] = c.CAFile
		settings["ssl_cert_file"] = c.CertFile
		settings["ssl_key_file"] = c.KeyFile
	}
	maps.Copy(settings, c.options.Settings)

	var conf strings.Builder
	escape := strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	if err := c.account.WriteFile(filepath.Join(n.DataDir, "postgresql.conf"), conf.String()); err != nil {
		return n.wrap(err)
	}
	n.setUpstream(primary)

	hba := slices.Concat([]string{
		"local all postgres trust",
		"local replication postgres trust",
		"host replication postgres 127.0.0.1/32 trust",
	}, c.options.HBA, []string{
		"host all postgres 127.0.0.1/32 trust",
		"host all all 127.0.0.1/32 scram-sha-256",
		"host replication all 127.0.0.1/32 scram-sha-256",
		"local all all scram-sha-256",
	})
	return n.wrap(c.account.WriteFile(filepath.Join(n.DataDir, "pg_hba.conf"), strings.Join(hba, "\n")+"\n"))
}
