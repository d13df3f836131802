# Two appliances behind haproxy.cfg, both with this file. The addresses are examples.

front {
  listen              = ["*:6432"]
  max_clients         = 10000 # each must be able to take the other's clients too
  proxy_protocol_from = ["192.0.2.10"] # HAProxy
  peers               = ["192.0.2.11:6432", "192.0.2.12:6432"] # every appliance
  # With these, the appliances act as one, and TLS clients outlast an upgrade.
  # peer_secret  = file("/etc/pgtandem/peer-secret")
  # drain_linger = "4h"

  # Writes wait this long for a new primary. Patroni's default ttl is 30 seconds.
  queue_timeout = "60s"

  # HAProxy needs two failed checks, a second apart, to notice a drain. The sum
  # of these must stay below TimeoutStopSec in pgtandem.service.
  drain_delay   = "5s"
  drain_timeout = "30s"

  tls {
    mode      = "require"
    cert_file = "tls/server.crt"
    key_file  = "tls/server.key"
  }
}

cluster "main" {
  # Per appliance and node. Two appliances, their monitors and a third process
  # during a takeover fit a server with max_connections = 300.
  max_connections = 80

  node "a" { address = "db-a.prod.example:5432" }
  node "b" { address = "db-b.prod.example:5432" }
  node "c" { address = "db-c.prod.example:5432" }

  # on_node_event = ["/usr/local/bin/page-the-dba"]

  tls {
    mode    = "verify-full"
    ca_file = "tls/ca.crt"
  }
}

database "app" { idle_transaction_timeout = "5m" }

admin { listen = "*:9432" } # no login: let only HAProxy and monitoring reach it

log { format = "json" }
