package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"pgtandem/deploy/sandbox"
)

// Appliance describes a pgtandem process for the sandbox's users and database.
type Appliance struct {
	Binary   string
	PoolSize int
	// Configs are files that override the generated configuration.
	Configs []string
	LogFile string
	// Port and AdminPort are free ports on loopback. Zero takes any.
	Port, AdminPort int
}

const applianceConfig = `front {
  listen        = ["127.0.0.1:%d"]
  auth          = "scram-sha-256"
  max_clients   = 10000
  queue_timeout = "30s"
}

router {
  workers = 100
}

cluster "main" {
%s  monitor { user = "postgres" }
}

database "app" {
  cluster     = "main"
  pool_mode   = "transaction"
  pool_size   = %d
  consistency = "auto"
}

user "app" { password = env("APP_PASSWORD") }
user "other" { password = env("OTHER_PASSWORD") }

admin {
  listen = "127.0.0.1:%d"
  users  = ["app"]
}
`

// Start runs the appliance in front of cluster and waits until it is ready.
func (a Appliance) Start(ctx context.Context, cluster *sandbox.Cluster) (*Daemon, error) {
	port, err := orFreePort(a.Port)
	if err != nil {
		return nil, err
	}
	adminPort, err := orFreePort(a.AdminPort)
	if err != nil {
		return nil, err
	}
	var nodes strings.Builder
	for _, node := range cluster.Nodes {
		fmt.Fprintf(&nodes, "  node %q { address = %q }\n", node.Name, node.Address())
	}
	config := filepath.Join(cluster.Dir, "pgtandem.hcl")
	if err := os.WriteFile(config, fmt.Appendf(nil, applianceConfig, port, &nodes, a.PoolSize, adminPort), 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(a.Binary, "run", "-config", config)
	for _, file := range a.Configs {
		cmd.Args = append(cmd.Args, "-config", file)
	}
	cmd.Env = append(os.Environ(), "APP_PASSWORD="+sandbox.AppPassword, "OTHER_PASSWORD="+sandbox.OtherPassword)
	d, err := Start(ctx, cmd, syscall.SIGKILL, port, a.LogFile)
	if err != nil {
		return nil, err
	}
	url := fmt.Sprintf("http://127.0.0.1:%d/readyz", adminPort)
	if err := d.await(ctx, func(ctx context.Context) error { _, err := get(ctx, url); return err }); err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

func orFreePort(port int) (int, error) {
	if port != 0 {
		return port, nil
	}
	return sandbox.FreePort()
}

// DSN returns the URL of the sandbox's database, as its owner, through a port
// on loopback.
func DSN(port int) string { return UserDSN(port, sandbox.AppUser, sandbox.AppPassword) }

// UserDSN is DSN for another of the sandbox's logins.
func UserDSN(port int, user, password string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", user, password, port, sandbox.Database)
}

// Metric returns a metric without labels from the appliance at adminPort.
func Metric(ctx context.Context, adminPort int, name string) (float64, error) {
	page, err := get(ctx, fmt.Sprintf("http://127.0.0.1:%d/metrics", adminPort))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("the appliance has no metric %s", name)
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(url + ": " + response.Status)
	}
	page, err := io.ReadAll(response.Body)
	return string(page), err
}
