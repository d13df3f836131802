# What every environment shares. Add one of dev.hcl, staging.hcl and prod.hcl:
#
#   pgtandem run -config base.hcl -config prod.hcl
#
# Paths are relative to this directory. A reload reads secrets and certificates again.

front {
  listen = ["127.0.0.1:6432"]
  auth   = "scram-sha-256"
}

# Each environment adds its nodes.
cluster "main" {
  monitor {
    user     = "pgtandem_monitor" # CREATE ROLE pgtandem_monitor LOGIN PASSWORD '...' IN ROLE pg_monitor
    password = file("secrets/monitor")
  }
}

database "app" {
  cluster     = "main"
  pool_mode   = "transaction"
  pool_size   = 20 # per appliance, node and user
  consistency = "auto"
}

user "app" { password = file("secrets/app") }

# For the console only, so it needs no role on the servers.
user "operator" { password = file("secrets/operator") }

admin {
  listen = "127.0.0.1:9432"
  users  = ["operator"]
}
