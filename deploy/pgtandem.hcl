# A start for one PostgreSQL server on this machine. Nobody can log in until you
# add a user. configuration.md in the manual describes every key, and
# "pgtandem import" writes this file from PgBouncer's and Pgpool-II's.
#
#   sudo -u pgtandem pgtandem check -connect
#   sudo systemctl enable --now pgtandem

front {
  listen = ["127.0.0.1:6432"]
  auth   = "scram-sha-256"
}

cluster "main" {
  max_connections = 80 # to each node; keep it below the server's own

  # List the primary and its replicas, in any order.
  node "a" { address = "127.0.0.1:5432" }

  # CREATE ROLE pgtandem_monitor LOGIN PASSWORD '...' IN ROLE pg_monitor
  monitor {
    user = "pgtandem_monitor"
    # password = file("secrets/monitor")
  }
}

database "*" {
  cluster   = "main"
  pool_mode = "transaction"
  pool_size = 20 # per node and user
}

# user "app" { password = file("secrets/app") }

admin {
  listen = "127.0.0.1:9432" # the status page, /metrics, /healthz and /readyz
}
