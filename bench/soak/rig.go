package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"pgtandem/bench/checked"
	"pgtandem/deploy/sandbox"
)

const (
	poolSize = 20
	// narrowDatabase is a second name for the load's database. A few clients fill its
	// pools, and its transactions begin on a replica.
	narrowDatabase = "narrow"
	narrowPoolSize = 2
	stallTimeout   = 3 * time.Second
	// patience bounds a wait for something that must happen.
	patience = 45 * time.Second
)

// A rig is a pgtandem process that reaches each node of a cluster through a relay.
type rig struct {
	dir              string // holds the configuration and the logs
	cluster          *sandbox.Cluster
	primary          *sandbox.Node
	relays           map[*sandbox.Node]*checked.Relay
	binary           string
	proxy            *exec.Cmd
	port, statusPort int
}

// start may fail halfway; close copes with that.
func (r *rig) start(ctx context.Context, binary string) (err error) {
	if r.cluster, err = sandbox.Start(ctx, sandbox.Options{Replicas: 2, Synchronous: true}); err != nil {
		return err
	}
	r.primary, r.relays = r.cluster.Nodes[0], map[*sandbox.Node]*checked.Relay{}
	for _, n := range r.cluster.Nodes {
		relay, err := checked.NewRelay(n.Address())
		if err != nil {
			return err
		}
		r.relays[n] = relay
	}
	for _, port := range []*int{&r.port, &r.statusPort} {
		if *port, err = sandbox.FreePort(); err != nil {
			return err
		}
	}
	if err := r.configure(poolSize, false); err != nil {
		return err
	}
	r.binary = binary
	return r.launch(ctx)
}

// launch starts a process, which takes the ports of any other, and waits until it is ready.
func (r *rig) launch(ctx context.Context) error {
	log, err := os.OpenFile(r.logFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	proxy := exec.Command(r.binary, "run", "-config", r.configFile())
	proxy.Stdout, proxy.Stderr = log, log
	if err := proxy.Start(); err != nil {
		return err
	}
	r.proxy = proxy
	return until(ctx, "pgtandem to start", func(ctx context.Context) (bool, error) {
		written, err := os.ReadFile(r.logFile())
		if !bytes.Contains(written, fmt.Appendf(nil, " pid=%d\n", proxy.Process.Pid)) {
			return false, err
		}
		_, err = r.get(ctx, "/readyz")
		return err == nil, nil
	})
}

// end stops a process.
func end(proxy *exec.Cmd) error {
	overdue := time.AfterFunc(patience, func() { _ = proxy.Process.Signal(syscall.SIGQUIT) }) // dumps the stacks
	defer overdue.Stop()
	if err := errors.Join(proxy.Process.Signal(syscall.SIGTERM), proxy.Wait()); err != nil {
		return fmt.Errorf("stopping pgtandem: %w", err)
	}
	return nil
}

func (r *rig) logFile() string    { return filepath.Join(r.dir, "pgtandem.log") }
func (r *rig) configFile() string { return filepath.Join(r.dir, "pgtandem.hcl") }

// configure keeps the defaults, except that pools empty soon, which shows leaks, and
// that stalls end soon.
func (r *rig) configure(pool int, otherUser bool) error {
	var nodes strings.Builder
	for _, n := range r.cluster.Nodes {
		fmt.Fprintf(&nodes, "node %q { address = %q }\n", n.Name, r.relays[n].Address())
	}
	text := fmt.Appendf(nil, `
		front {
		  listen        = "127.0.0.1:%d"
		  stall_timeout = %q
		}
		admin {
		  listen = "127.0.0.1:%d"
		  users  = [%[4]q]
		}
		user %[4]q { password = %q }
		cluster "soak" {
		  %s
		  monitor { user = %q }
		}
		database %q {
		  cluster             = "soak"
		  pool_size           = %d
		  server_idle_timeout = "5s"
		}
	`, r.port, stallTimeout, r.statusPort, sandbox.AppUser, sandbox.AppPassword, &nodes, sandbox.Superuser, sandbox.Database, pool)
	text = fmt.Appendf(text, `
		user %q { password = %q }
		database %q {
		  cluster              = "soak"
		  dbname               = %q
		  pool_size            = %d
		  replica_transactions = "until_write"
		  server_idle_timeout  = "5s"
		}
	`, witnessUser, witnessPassword, narrowDatabase, sandbox.Database, narrowPoolSize)
	if otherUser {
		text = fmt.Appendf(text, "user %q { password = %q }\n", sandbox.OtherUser, sandbox.OtherPassword)
	}
	return os.WriteFile(r.configFile(), text, 0o600)
}

// close ends everything, leaves the logs in dir, and reports a panic or a bad exit.
func (r *rig) close() error {
	var errs []error
	if r.proxy != nil {
		errs = append(errs, end(r.proxy))
		log, err := os.ReadFile(r.logFile())
		errs = append(errs, err)
		if bytes.Contains(log, []byte("panic")) {
			errs = append(errs, errors.New("pgtandem's log has a panic"))
		}
	}
	for _, relay := range r.relays {
		relay.Close()
	}
	if r.cluster != nil {
		for _, n := range r.cluster.Nodes {
			log, err := os.ReadFile(n.LogFile)
			errs = append(errs, err, os.WriteFile(filepath.Join(r.dir, n.Name+".log"), log, 0o600))
		}
		errs = append(errs, r.cluster.Close())
	}
	return errors.Join(errs...)
}

func (r *rig) dsn(user, password, database string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable&target_session_attrs=any", user, password, r.port, database)
}

func (r *rig) appDSN() string { return r.dsn(sandbox.AppUser, sandbox.AppPassword, sandbox.Database) }

func (r *rig) consoleDSN() string { return r.dsn(sandbox.AppUser, sandbox.AppPassword, "pgtandem") }

func (r *rig) primaryDSN() string { return r.primary.DSN(sandbox.AppUser, sandbox.Database) }

func (r *rig) replicas() []*sandbox.Node {
	return slices.DeleteFunc(slices.Clone(r.cluster.Nodes), func(n *sandbox.Node) bool { return n == r.primary })
}

// sessions counts the rows of pg_stat_activity that meet a condition, on all
// nodes. The rig's own do not count.
func (r *rig) sessions(ctx context.Context, condition string) (sum int, err error) {
	for _, n := range r.cluster.Nodes {
		rows, err := n.Query(ctx, "postgres",
			"select from pg_stat_activity where backend_type = 'client backend' and application_name <> 'sandbox' and "+condition)
		if err != nil {
			return 0, err
		}
		sum += len(rows)
	}
	return sum, nil
}

func (r *rig) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", r.statusPort, path), nil)
	if err != nil {
		return "", err
	}
	request.Close = true // so that the next reaches whichever process has the port
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", path, response.Status)
	}
	return string(body), err
}

// metrics are pgtandem's, by name with labels.
type metrics map[string]float64

func (r *rig) scrape(ctx context.Context) (metrics, error) {
	body, err := r.get(ctx, "/metrics")
	m := metrics{}
	for line := range strings.Lines(body) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			m[name] = value
		}
	}
	if h := m.holdings(); err == nil && min(h.rss, h.goroutines, h.descriptors) == 0 {
		err = errors.New("/metrics lacks the process's figures")
	}
	return m, err
}

func (m metrics) turns(n *sandbox.Node) float64 {
	return m[`pgtandem_node_turns_total{cluster="soak",node="`+n.Name+`"}`]
}

// holdings are what pgtandem could leak.
type holdings struct{ rss, goroutines, descriptors, backends int }

func (m metrics) holdings() holdings {
	return holdings{
		rss:         int(m["pgtandem_process_resident_memory_bytes"]),
		goroutines:  int(m["pgtandem_go_goroutines"]),
		descriptors: int(m["pgtandem_process_open_fds"]),
	}
}

func (h holdings) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %d server connections", h.goroutines, h.descriptors, h.backends)
}

// atRest returns the holdings once there are no clients and the pools are empty.
func (r *rig) atRest(ctx context.Context) (holdings, error) {
	var m metrics
	err := until(ctx, "the pools to empty", func(ctx context.Context) (_ bool, err error) {
		m, err = r.scrape(ctx)
		for name, value := range m {
			if value != 0 && (strings.HasPrefix(name, "pgtandem_server_connections{") || name == "pgtandem_clients_connected") {
				return false, err
			}
		}
		return true, err
	})
	if err == nil {
		err = sleep(ctx, time.Second) // for the closed connections' processes and goroutines to end
	}
	if err != nil {
		return holdings{}, err
	}
	if m, err = r.scrape(ctx); err != nil {
		return holdings{}, err
	}
	h := m.holdings()
	h.backends, err = r.sessions(ctx, "true")
	return h, err
}

// until calls done until it reports true or fails.
func until(ctx context.Context, what string, done func(context.Context) (bool, error)) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		bounded, cancel := context.WithTimeout(ctx, 2*patience)
		ok, err := done(bounded)
		cancel()
		if ok || err != nil {
			return err
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return fmt.Errorf("waited %v for %s", patience, what)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
