# Production's shape at a smaller size. The addresses are examples.

front {
  listen              = ["*:6432"]
  max_clients         = 2000
  proxy_protocol_from = ["198.51.100.10"] # HAProxy
  peers               = ["198.51.100.11:6432", "198.51.100.12:6432"] # every appliance
  drain_delay         = "5s"
  drain_timeout       = "10s"

  tls {
    mode      = "require"
    cert_file = "tls/server.crt"
    key_file  = "tls/server.key"
  }
}

cluster "main" {
  max_connections = 40

  node "a" { address = "db-a.staging.example:5432" }
  node "b" { address = "db-b.staging.example:5432" }

  tls {
    mode    = "verify-full"
    ca_file = "tls/ca.crt"
  }
}

database "app" {
  pool_size                = 10
  idle_transaction_timeout = "5m"
}

admin { listen = "*:9432" } # no login: let only HAProxy and monitoring reach it

log { format = "json" }
