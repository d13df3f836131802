package classify

import (
	"slices"
	"strings"
)

// Builtin says what is known of a function by its name alone.
func Builtin(name string) (Reason, Effect) {
	switch name {
	case "nextval", "setval":
		return Write, AdvancesSequence
	case "currval", "lastval":
		return SessionState, ReadsSequence
	case "pg_advisory_lock", "pg_advisory_lock_shared", "pg_try_advisory_lock", "pg_try_advisory_lock_shared":
		return SessionState, TakesLock
	case "pg_advisory_unlock", "pg_advisory_unlock_shared", "pg_advisory_unlock_all":
		return SessionState, Releases
	case "pg_advisory_xact_lock", "pg_advisory_xact_lock_shared", "pg_try_advisory_xact_lock",
		"pg_try_advisory_xact_lock_shared", "pg_listening_channels":
		return SessionState, 0
	case "setseed", "dblink_connect", "dblink_connect_u", "pg_backup_start", "pg_start_backup", "pg_replication_origin_session_setup",
		"hypopg_create_index", "hypopg_hide_index", "isn_weak", "hll_set_defaults", "hll_set_max_sparse", "hll_set_output_version",
		"pg_create_physical_replication_slot", "pg_create_logical_replication_slot",
		"pg_copy_physical_replication_slot", "pg_copy_logical_replication_slot": // a slot may be temporary
		return SessionState, Opaque
	case "ts_stat", "ts_rewrite": // they run SQL
		return VolatileFunction, Unproved
	case "pg_notify":
		return Utility, 0
	case "pg_is_in_recovery", "pg_backend_pid", "pg_postmaster_start_time", "pg_conf_load_time", "pg_lock_status",
		"pg_blocking_pids", "pg_safe_snapshot_blocking_pids", "pg_show_all_settings", "pg_show_all_file_settings",
		"pg_prepared_statement", "pg_prepared_xact", "pg_cursor", "pg_export_snapshot", "pg_config",
		"pg_get_replication_slots", "pg_notification_queue_usage", "pg_tablespace_location", "txid_status", "mxid_age":
		return NodeLocal, 0
	case "pg_relation_size", "pg_table_size", "pg_indexes_size", "pg_total_relation_size", "pg_database_size":
		return NodeLocal, 0 // a replica has no files for unlogged and temporary tables
	}
	if hasPrefix(name, "query_to_xml", "cursor_to_xml", "table_to_xml", "schema_to_xml", "database_to_xml") { // they run SQL
		return VolatileFunction, Unproved
	}
	if hasPrefix(name, "pg_stat_", "pg_current_", "txid_current", "pg_last_", "pg_xact_", "pg_wal", "pg_is_wal_",
		"pg_get_wal_", "pg_control_", "pg_ls_", "pg_replication_", "pg_buffercache") {
		return NodeLocal, 0
	}
	return Read, 0
}

// SettingOf returns the setting that a compiled function of this name changes, if any.
func SettingOf(function string) string {
	if function == "set_limit" {
		return "pg_trgm.similarity_threshold"
	}
	return ""
}

// SystemRelation says what is known of a relation by its name alone.
func SystemRelation(name string) Reason {
	switch name {
	case "pg_locks", "pg_settings", "pg_file_settings", "pg_prepared_statements", "pg_prepared_xacts", "pg_cursors",
		"pg_replication_slots", "pg_replication_origin_status", "pg_hba_file_rules", "pg_ident_file_mappings",
		"pg_backend_memory_contexts", "pg_shmem_allocations", "pg_config", "pg_aios":
		return NodeLocal
	}
	if hasPrefix(name, "pg_stat_", "pg_statio_") {
		return NodeLocal
	}
	return Read
}

// SettingCall returns the facts of a call of set_config, or else of
// current_setting. An empty name is one that cannot be told.
func SettingCall(set bool, name string) Statement {
	c := collector{inCode: true}
	if set {
		c.sets(name, false)
	} else {
		c.shows(name)
	}
	return c.finish()
}

func isTransactionSetting(name string) bool {
	return name == "transaction_isolation" || name == "transaction_read_only" || name == "transaction_deferrable"
}

// isNodeLocalSetting reports whether a setting describes a server, and not a session.
func isNodeLocalSetting(name string) bool {
	switch name {
	case "all", "transaction_read_only", "default_transaction_read_only", "in_hot_standby", "port", "listen_addresses", "cluster_name",
		"data_directory", "config_file", "hba_file", "ident_file", "external_pid_file", "restore_command",
		"max_connections", "max_prepared_transactions", "max_replication_slots", "max_worker_processes",
		"max_locks_per_transaction", "superuser_reserved_connections", "fsync", "full_page_writes":
		return true
	}
	return !strings.Contains(name, ".") && hasPrefix(name, "primary_", "recovery_", "archive_", "hot_standby", "wal_",
		"max_wal_", "min_wal_", "max_standby_", "synchronous_", "shared_", "unix_socket_", "checkpoint_", "autovacuum")
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

// parseBool reads a boolean as the server does.
func parseBool(s string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "1", "on", "t", "tr", "tru", "true", "y", "ye", "yes":
		return true, true
	case "0", "of", "off", "f", "fa", "fal", "fals", "false", "n", "no":
		return false, true
	}
	return false, false
}
