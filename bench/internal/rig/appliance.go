package rig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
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
	port, err := sandbox.FreePort()
	if err != nil {
		return nil, err
	}
	adminPort, err := sandbox.FreePort()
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
	if err := d.await(ctx, func(ctx context.Context) error { return get(ctx, url) }); err != nil {
		d.Stop()
		return nil, err
	}
	return d, nil
}

// DSN returns the URL of the sandbox's database, as its owner, through a port
// on loopback.
func DSN(port int) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", sandbox.AppUser, sandbox.AppPassword, port, sandbox.Database)
}

func get(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(url + ": " + response.Status)
	}
	return nil
}
