# One server on this machine, without HAProxy, TLS or secret files.

front { drain_timeout = "2s" }

cluster "main" {
  node "a" { address = env("DB_ADDRESS", "127.0.0.1:5432") }
  monitor {
    user     = env("MONITOR_USER", "postgres")
    password = env("MONITOR_PASSWORD", "postgres")
  }
}

database "app" { pool_size = 5 }

user "app" { password = env("APP_PASSWORD", "app") }
user "operator" { password = env("OPERATOR_PASSWORD", "operator") }

log { level = "debug" }
