package wire

// NoIdleTimeoutSQL keeps a server from ending an idle session. It does nothing before
// PostgreSQL 14, which has no such timeout. It gives one row or none.
const NoIdleTimeoutSQL = `SELECT pg_catalog.set_config('idle_session_timeout', '0', false)
	WHERE pg_catalog.current_setting('idle_session_timeout', true) IS NOT NULL`
