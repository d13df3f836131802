package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

var demoCommand = command{
	name:     "demo",
	synopsis: "[-port PORT] [-admin-port PORT]",
	summary:  "try pgtandem on a throwaway local cluster",
	details: `Starts a throwaway PostgreSQL primary with two streaming replicas on loopback,
and pgtandem in front of them. It shows a write and a read going to different
nodes, then serves until Ctrl-C, which removes everything.

It needs PostgreSQL's server programs. Set PG_BINDIR if they are not found.`,
	setup: func(flags *flag.FlagSet) action {
		port := flags.Uint("port", 6432, "serve clients on `PORT`; if it is 0 or taken, on any free one")
		adminPort := flags.Uint("admin-port", 9432, "serve the status page and metrics on `PORT`; if it is 0 or taken, on any free one")
		return func(ctx context.Context, stdout, stderr io.Writer) error {
			if max(*port, *adminPort) > math.MaxUint16 {
				return usageError("a port is a number from 0 to 65535")
			}
			ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP) // the terminal was closed
			defer stop()
			return demo(ctx, *port, *adminPort, stdout, stderr)
		}
	},
}

const (
	demoWrite = "INSERT INTO notes (body) VALUES ('hello') RETURNING inet_server_port()"
	demoRead  = "SELECT inet_server_port(), body FROM notes"
)

func demo(ctx context.Context, port, adminPort uint, out, logs io.Writer) error {
	fmt.Fprintln(out, "Starting a throwaway primary and two streaming replicas...")
	cluster, err := sandbox.Start(ctx, sandbox.Options{Replicas: 2})
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	for _, node := range cluster.Nodes {
		fmt.Fprintln(out, " ", describe(cluster, node))
	}
	err = unlessInterrupted(ctx, serveDemo(ctx, cluster, port, adminPort, out, logs))
	if closeErr := cluster.Close(); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	fmt.Fprintln(out, "\nStopped the servers and removed", cluster.Dir)
	return err
}

func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func serveDemo(ctx context.Context, cluster *sandbox.Cluster, port, adminPort uint, out, logs io.Writer) error {
	err := cluster.Nodes[0].Exec(ctx, sandbox.Database,
		"SET ROLE "+sandbox.AppUser+"; CREATE TABLE notes (id serial PRIMARY KEY, body text)")
	if err != nil {
		return err
	}
	if adminPort == port {
		adminPort = 0
	}
	cfg, err := conf.Parse("demo.hcl", demoConfig(cluster, freeAddress(port), freeAddress(adminPort)))
	if err != nil {
		return err
	}
	app, err := appliance.Start(ctx, appliance.Options{Config: cfg, Logger: newLogger(logs, slog.LevelWarn, false), Version: buildVersion()})
	if err != nil {
		return err
	}
	defer app.Close()

	url := fmt.Sprintf("postgresql://%s:%s@%s/%s", sandbox.AppUser, sandbox.AppPassword, app.Addrs()[0], sandbox.Database)
	fmt.Fprintf(out, "\npgtandem is on %s. Through one connection to it:\n", app.Addrs()[0])
	if err := showRouting(ctx, cluster, url, out); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nTry it from another terminal:\n  %s %s\nStatus page and metrics:\n  http://%[3]s/\n  http://%[3]s/metrics\n", psqlCommand(), url, app.AdminAddr())
	fmt.Fprintln(out, "\nPress Ctrl-C to stop and remove everything.")
	<-ctx.Done()
	return nil
}

func demoConfig(cluster *sandbox.Cluster, listen, admin string) []byte {
	var nodes strings.Builder
	for _, node := range cluster.Nodes {
		fmt.Fprintf(&nodes, "node %q { address = %q }\n", node.Name, node.Address())
	}
	return fmt.Appendf(nil, `
		front {
		  listen      = [%q]
		  max_clients = 2000
		}
		admin {
		  listen = %q
		  users  = [%[5]q]
		}
		cluster "demo" {
		  %[3]s
		  monitor { user = %q }
		}
		database "*" { cluster = "demo" }
		user %q { password = %q }
	`, listen, admin, &nodes, sandbox.Superuser, sandbox.AppUser, sandbox.AppPassword)
}

// freeAddress returns port on loopback, or port 0 if that one is taken.
func freeAddress(port uint) string {
	addr := fmt.Sprintf("127.0.0.1:%d", port)
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "127.0.0.1:0"
	}
	listener.Close()
	return addr
}

func showRouting(ctx context.Context, cluster *sandbox.Cluster, url string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// These two override whatever the user's PG* variables demand.
	conn, err := pgconn.Connect(ctx, url+"?sslmode=disable&target_session_attrs=any")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	writer, err := ranOn(ctx, cluster, conn, demoWrite)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "  %s\n    ran on %s\n", demoWrite, describe(cluster, writer))

	// The primary takes the read until a replica is known to have the new row.
	for {
		reader, err := ranOn(ctx, cluster, conn, demoRead)
		if err != nil {
			return err
		}
		if reader != writer {
			fmt.Fprintf(out, "  %s\n    ran on %s\n", demoRead, describe(cluster, reader))
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.New("no replica became ready to serve reads")
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// ranOn runs sql, whose first column is inet_server_port(), and returns the node that answered.
func ranOn(ctx context.Context, cluster *sandbox.Cluster, conn *pgconn.PgConn, sql string) (*sandbox.Node, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sql, err)
	}
	if len(results) == 0 || len(results[0].Rows) == 0 {
		return nil, fmt.Errorf("%s: no row", sql)
	}
	port := string(results[0].Rows[0][0])
	i := slices.IndexFunc(cluster.Nodes, func(n *sandbox.Node) bool { return strconv.Itoa(n.Port) == port })
	if i < 0 {
		return nil, fmt.Errorf("%s: no node has port %s", sql, port)
	}
	return cluster.Nodes[i], nil
}

func describe(cluster *sandbox.Cluster, node *sandbox.Node) string {
	role := "replica"
	if node == cluster.Nodes[0] {
		role = "primary"
	}
	return fmt.Sprintf("%s %s (port %d)", role, node.Name, node.Port)
}

// psqlCommand returns a word that starts psql in the user's shell.
func psqlCommand() string {
	if _, err := exec.LookPath("psql"); err != nil {
		if path, err := sandbox.Bin("psql"); err == nil {
			return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
		}
	}
	return "psql"
}
