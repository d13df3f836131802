package migrate

// A group gives one fate to settings that the translation has passed over. A
// final N in a key stands for any number.
type group struct {
	fate fate
	why  string
	keys string
}

const (
	whyUnused   = "nothing in this configuration uses it"
	whyLocked   = "every login is left out; see the top of this file"
	whyOff      = "it sets no limit of its own, or another setting takes its place"
	whyOneWait  = "front.queue_timeout applies to all clients"
	whyCiphers  = "TLS uses Go's ciphers and curves"
	whyStderr   = "logs go to standard error"
	whyProcess  = "the service manager runs the process"
	whyReset    = "session state follows its client, and is reset for the next"
	whyFailover = "pgtandem follows a promotion but makes none; leave that to a failover manager, and see on_node_event"
)

// bouncerTable covers [pgbouncer] of PgBouncer 1.18 to 1.25.
var bouncerTable = []group{
	{notNeeded, whyUnused, `listen_addr listen_port unix_socket_dir unix_socket_mode unix_socket_group auth_type auth_file
		auth_hba_file auth_user auth_query auth_dbname admin_users stats_users pool_mode default_pool_size max_client_conn
		auth_ident_file auth_ldap_options application_name_add_host transaction_timeout client_login_timeout query_wait_timeout query_timeout idle_transaction_timeout
		client_idle_timeout server_lifetime server_idle_timeout server_connect_timeout max_prepared_statements
		max_packet_size verbose client_tls_sslmode client_tls_cert_file client_tls_key_file client_tls_ca_file
		server_tls_sslmode server_tls_cert_file server_tls_key_file server_tls_ca_file client_tls_protocols
		server_tls_protocols`},
	{notNeeded, whyProcess, "pidfile user job_name service_name conffile"},
	{notNeeded, whyStderr, "logfile syslog syslog_ident syslog_facility"},
	{notNeeded, "see log.level and /metrics", "log_pooler_errors log_stats stats_period"},
	{notNeeded, whyReset, "server_reset_query server_reset_query_always"},
	{notNeeded, "every startup parameter is honoured", "ignore_startup_parameters track_extra_parameters"},
	{notNeeded, "the monitor watches the servers", "server_check_query server_check_delay server_login_retry server_fast_close"},
	{notNeeded, "pgtandem chooses the connection and the node", "server_round_robin load_balance_hosts"},
	{notNeeded, "names go to the system's resolver", "dns_max_ttl dns_nxdomain_ttl dns_zone_check_period resolv_conf"},
	{notNeeded, "pgtandem tunes its own sockets and buffers", `pkt_buf sbuf_loopcnt listen_backlog tcp_defer_accept
		tcp_socket_buffer tcp_keepalive tcp_keepcnt tcp_keepidle tcp_keepintvl tcp_user_timeout`},
	{notNeeded, "one process uses every core", "so_reuseport"},
	{notNeeded, "appliances need no numbers", "peer_id"},
	{notNeeded, "pgtandem has its own timing for this", "autodb_idle_timeout pool_idle_timeout suspend_timeout cancel_wait_timeout"},
	{notNeeded, whyOff, `min_pool_size reserve_pool_size reserve_pool_timeout max_db_connections max_db_client_connections
		max_user_connections max_user_client_connections`},
	{unsupported, whyCiphers, `client_tls_ciphers client_tls13_ciphers client_tls_ecdhcurve
		client_tls_dheparams server_tls_ciphers server_tls13_ciphers`},
	{unsupported, "plain passwords are hashed with PostgreSQL's default; store verifiers instead", "scram_iterations"},
	{unsupported, "both query protocols are always served", "disable_pqexec"},
	{unsupported, "a client gets no such notice", "query_wait_notify login_notify_message"},
}

var databaseTable = []group{
	{notNeeded, whyUnused, `host port dbname user password auth_user auth_query auth_dbname pool_size pool_mode
		server_lifetime connect_query client_encoding datestyle timezone application_name`},
	{notNeeded, whyOff, "min_pool_size reserve_pool reserve_pool_size max_db_connections max_db_client_connections"},
	{notNeeded, "writes go to the primary, and reads by weight", "load_balance_hosts"},
	{unsupported, whyOneWait, "query_wait_timeout"},
}

var userTable = []group{
	{notNeeded, whyOff, `pool_mode pool_size reserve_pool_size max_user_connections max_user_client_connections query_timeout
		transaction_timeout idle_transaction_timeout client_idle_timeout`},
	{unsupported, whyOneWait, "query_wait_timeout"},
}

var peerTable = []group{
	{notNeeded, "one process replaces the peers on this machine", "host port"},
	{notNeeded, "cancels need no pool", "pool_size"},
}

// renamed maps Pgpool-II's old names to its present ones.
var renamed = map[string]string{
	"child_idle_limit":           "client_idle_limit",
	"socket_dir":                 "unix_socket_directories",
	"white_function_list":        "read_only_function_list",
	"black_function_list":        "write_function_list",
	"black_query_pattern_list":   "primary_routing_query_pattern_list",
	"white_memqcache_table_list": "cache_safe_memqcache_table_list",
	"black_memqcache_table_list": "cache_unsafe_memqcache_table_list",
	"follow_master_command":      "follow_primary_command",
	"fail_over_on_backend_error": "failover_on_backend_error",
}

// pgpoolTable covers Pgpool-II 3.0 to 4.6.
var pgpoolTable = []group{
	{notNeeded, whyUnused, `backend_hostnameN backend_portN backend_weightN load_balance_mode sr_check_user
		sr_check_password sr_check_database health_check_user health_check_password health_check_database
		health_check_timeout connect_timeout delay_threshold_by_time num_init_children pool_passwd enable_pool_hba
		backend_socket_dir ssl ssl_key ssl_cert ssl_ca_cert ssl_crl_file unix_socket_group unix_socket_permissions`},
	{notNeeded, "PgBouncer's settings take its place", `listen_addresses port unix_socket_directories
		authentication_timeout client_idle_limit connection_life_time log_min_messages log_connections log_disconnections`},
	{notNeeded, "reads go to the replicas by default, and no entry changes that for a client that was behind Pgpool-II",
		"database_redirect_preference_list user_redirect_preference_list app_name_redirect_preference_list"},
	{notNeeded, "pgtandem serves streaming replication", "backend_clustering_mode master_slave_mode master_slave_sub_mode replication_mode parallel_mode"},
	{notNeeded, "a client takes no process", `max_pool child_life_time child_max_connections reserved_connections
		listen_backlog_multiplier serialize_accept process_management_mode process_management_strategy
		min_spare_children max_spare_children connection_cache`},
	{notNeeded, whyReset, "reset_query_list"},
	{notNeeded, whyProcess, "pid_file_name logdir work_dir"},
	{notNeeded, "the console replaces PCP", "pcp_listen_addresses pcp_port pcp_socket_dir pcp_timeout"},
	{notNeeded, whyStderr, `log_destination log_line_prefix logging_collector log_directory log_filename log_file_mode
		log_truncate_on_rotation log_rotation_age log_rotation_size syslog_facility syslog_ident print_timestamp print_user`},
	{notNeeded, "see log.level and /metrics", `log_hostname log_pcp_processes
		log_standby_delay log_error_verbosity client_min_messages debug_level`},
	{notNeeded, "roles are discovered, and a node that recovers is used again", `backend_flagN backend_application_nameN
		failover_on_backend_error failover_on_backend_shutdown detach_false_primary search_primary_node_timeout
		auto_failback auto_failback_interval`},
	{notNeeded, "one monitor probes each node's health and lag, several times a second", `sr_check_period
		health_check_period health_check_max_retries health_check_retry_delay health_check_test health_check_periodN
		health_check_max_retriesN health_check_retry_delayN health_check_timeoutN health_check_userN
		health_check_passwordN health_check_databaseN connect_timeoutN`},
	{notNeeded, "the catalog tells which functions write and which tables replicas lack", `read_only_function_list
		write_function_list check_temp_table check_unlogged_table relcache_expire relcache_size enable_shared_relcache
		relcache_query_target`},
	{notNeeded, "each statement is routed by itself, and a read sees its client's writes", `disable_load_balance_on_write
		dml_adaptive_object_relationship_list statement_level_load_balance prefer_lower_delay_standby
		ignore_leading_white_space allow_sql_comments`},
	{notNeeded, "it belongs to Pgpool-II's own replication", `replicate_select insert_lock lobj_lock_table
		replication_stop_on_mismatch failover_if_affected_tuples_mismatch replication_strict replication_timeout`},
	{notNeeded, "it belongs to the parallel mode and the query cache of old versions", `pgpool2_hostname system_db_hostname
		system_db_port system_db_dbname system_db_schema system_db_user system_db_password`},
	{notNeeded, "it belongs to online recovery", `backend_data_directoryN recovery_user recovery_password
		recovery_database recovery_timeout client_idle_limit_in_recovery`},
	{notNeeded, "it belongs to the watchdog", `trusted_servers trusted_server_command ping_path hostnameN wd_portN
		pgpool_portN wd_hostname wd_port wd_priority wd_authkey wd_ipc_socket_dir if_cmd_path if_up_cmd if_down_cmd
		arping_path arping_cmd wd_escalation_command wd_de_escalation_command clear_memqcache_on_escalation
		failover_when_quorum_exists failover_require_consensus allow_multiple_failover_requests_from_node
		enable_consensus_with_half_votes wd_remove_shutdown_nodes wd_lost_node_removal_timeout
		wd_no_show_node_removal_timeout wd_monitoring_interfaces_list wd_lifecheck_method wd_interval wd_heartbeat_port
		wd_heartbeat_keepalive wd_heartbeat_deadtime heartbeat_hostnameN heartbeat_portN heartbeat_deviceN
		heartbeat_destinationN heartbeat_destination_portN wd_life_point wd_lifecheck_query wd_lifecheck_dbname
		wd_lifecheck_user wd_lifecheck_password other_pgpool_hostnameN other_pgpool_portN other_wd_portN
		ifconfig_path enable_multiple_failover_requests_from_node`},
	{notNeeded, "it belongs to the query cache", `memqcache_method memqcache_memcached_host memqcache_memcached_port
		memqcache_total_size memqcache_max_num_cache memqcache_expire memqcache_auto_cache_invalidation
		memqcache_maxcache memqcache_cache_block_size memqcache_oiddir cache_safe_memqcache_table_list
		cache_unsafe_memqcache_table_list`},
	{unsupported, "results are never cached", "memory_cache_enabled enable_query_cache"},
	{unsupported, "put a load balancer before the appliances, and list them in front.peers", "use_watchdog delegate_ip"},
	{unsupported, whyFailover, "failover_command failback_command follow_primary_command"},
	{unsupported, "rebuild a replica with pg_basebackup", "recovery_1st_stage_command recovery_2nd_stage_command"},
	{unsupported, "lag is limited in time, by max_lag", "delay_threshold"},
	{unsupported, "put /*NO LOAD BALANCE*/ before such statements, or set route", "primary_routing_query_pattern_list"},
	{unsupported, "only slow statements can be logged, with log.slow_statements", `log_statement
		log_per_node_statement notice_per_node_statement log_client_messages log_backend_messages`},
	{unsupported, "a user needs a stored password, or an auth_user", "allow_clear_text_frontend_auth"},
	{unsupported, whyCiphers, "ssl_ciphers ssl_prefer_server_ciphers ssl_ecdh_curve ssl_dh_params_file"},
	{unsupported, "TLS takes an unencrypted key, and one file of CAs", "ssl_passphrase_command ssl_ca_cert_dir"},
}
