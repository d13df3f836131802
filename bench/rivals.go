package main

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"pgtandem/bench/internal/driver"
	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

// The optional peers get a worker for each core, pools of the same size as
// everyone's, prepared statements, no log of connections, and as long a wait
// for a server as pgtandem's clients have.

const doormanConfig = `[general]
host = "127.0.0.1"
port = %d
worker_threads = %d
max_connections = %d
query_wait_timeout = 30000
prepared_statements = true
log_client_connections = false
log_client_disconnections = false
admin_username = "admin"
admin_password = "unused"
pg_hba = { content = "host all all 127.0.0.1/32 %s" }
%s
[pools.app]
server_host = "127.0.0.1"
server_port = %d
pool_mode = "transaction"

[pools.app.users.0]
username = %[7]q
password = %[8]q
server_username = %[7]q
server_password = %[9]q
pool_size = %[10]d
`

func doormanVersion(ctx context.Context, o *options) (string, error) {
	return version(ctx, o.doorman, "--version")
}

// startDoorman pools the primary alone, as PgBouncer does.
func startDoorman(ctx context.Context, d *deployment, w workload) error {
	user, password := w.login()
	secret := fmt.Sprintf("md5%x", md5.Sum([]byte(password+user))) // it takes no plain password, even for trust
	if w.auth == driver.SCRAM {
		secret = d.verifier
	}
	tls := "server_tls_mode = \"disable\"\n"
	if w.tls {
		tls = fmt.Sprintf("server_tls_mode = \"require\"\ntls_mode = \"require\"\ntls_certificate = %q\ntls_private_key = %q\n", d.cluster.CertFile, d.cluster.KeyFile)
	}
	file := d.path("pg_doorman.toml")
	err := d.account.WriteFile(file, fmt.Sprintf(doormanConfig,
		d.ports.rival, runtime.NumCPU(), w.clients+spareConnections, w.method(), tls, d.port, user, secret, password, d.poolSize))
	if err != nil {
		return err
	}
	return d.startRival(ctx, doorman, d.doorman, file)
}

const pgdogConfig = `[general]
host = "127.0.0.1"
port = %d
workers = %d
pooler_mode = "transaction"
default_pool_size = %d
checkout_timeout = 30000
prepared_statements = "extended"
log_connections = false
log_disconnections = false
auth_type = %q
`

const pgdogNode = `
[[databases]]
name = "app"
host = "127.0.0.1"
port = %d
role = %q
`

func pgdogVersion(ctx context.Context, o *options) (string, error) {
	return version(ctx, o.pgdog, "--version")
}

// startPgDog splits reads from writes, as pgtandem does.
func startPgDog(ctx context.Context, d *deployment, w workload) error {
	auth := "trust"
	if w.auth == driver.SCRAM {
		auth = "scram"
	}
	config := fmt.Sprintf(pgdogConfig, d.ports.rival, runtime.NumCPU(), d.poolSize, auth)
	if w.tls { // prefer is its mode that encrypts without verifying
		config += fmt.Sprintf("tls_verify = \"prefer\"\ntls_certificate = %q\ntls_private_key = %q\n", d.cluster.CertFile, d.cluster.KeyFile)
	} else {
		config += "tls_verify = \"disabled\"\n"
	}
	config += fmt.Sprintf(pgdogNode, d.nodePorts[0], "primary")
	for _, port := range d.nodePorts[1:] {
		config += fmt.Sprintf(pgdogNode, port, "replica")
	}
	user, password := w.login()
	users := fmt.Sprintf("[[users]]\nname = %q\ndatabase = %q\npassword = %q\n", user, sandbox.Database, password)
	configFile, usersFile := d.path("pgdog.toml"), d.path("users.toml")
	if err := errors.Join(d.account.WriteFile(configFile, config), d.account.WriteFile(usersFile, users)); err != nil {
		return err
	}
	return d.startRival(ctx, pgdog, d.pgdog, "--config", configFile, "--users", usersFile)
}

func (d *deployment) startRival(ctx context.Context, name, binary string, args ...string) error {
	cmd := d.account.Command(context.WithoutCancel(ctx), binary, args...)
	daemon, err := rig.Start(ctx, cmd, syscall.SIGKILL, d.ports.rival, d.path(name+".log"))
	if err == nil {
		d.add(daemon, "127.0.0.1")
	}
	return err
}
