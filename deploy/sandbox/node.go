package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Node is one PostgreSQL server. It keeps its port across restarts.
type Node struct {
	Name    string
	Port    int
	DataDir string
	LogFile string // appended to across restarts

	cluster *Cluster

	mu       sync.Mutex
	server   *server // the latest postmaster, which may have exited; nil before the first
	upstream *Node   // nil on a primary
	frozen   bool
	promoted time.Time
}

// Address returns the node's host:port.
func (n *Node) Address() string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(n.Port))
}

// DSN returns a connection URL, with the password if user is app or other. It
// ends in a query, so further parameters are appended with "&".
func (n *Node) DSN(user, database string) string {
	u := url.URL{Scheme: "postgres", User: url.User(user), Host: n.Address(), Path: "/" + database, RawQuery: "sslmode=disable"}
	switch user {
	case AppUser:
		u.User = url.UserPassword(user, AppPassword)
	case OtherUser:
		u.User = url.UserPassword(user, OtherPassword)
	}
	if n.cluster.options.TLS {
		u.RawQuery = "sslmode=require"
	}
	return u.String()
}

// Exec runs one or more statements as the superuser, on a new connection.
func (n *Node) Exec(ctx context.Context, database, sql string) error {
	_, err := n.Query(ctx, database, sql)
	return err
}

// Query is like Exec, and returns the rows of the last statement as text. NULL
// becomes the empty string.
func (n *Node) Query(ctx context.Context, database, sql string) ([][]string, error) {
	conn, err := n.connect(ctx, database)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, err := query(ctx, conn, sql)
	return rows, n.wrap(err)
}

func (n *Node) connect(ctx context.Context, database string) (*pgconn.PgConn, error) {
	parameters := url.Values{
		"host": {n.cluster.Dir}, "port": {strconv.Itoa(n.Port)}, "user": {Superuser},
		"sslmode": {"disable"}, "target_session_attrs": {"any"},
	}
	config, err := pgconn.ParseConfig("postgres:///?" + parameters.Encode())
	if err != nil {
		return nil, n.wrap(err)
	}
	config.Database = database
	config.RuntimeParams = map[string]string{"application_name": "sandbox"}
	conn, err := pgconn.ConnectConfig(ctx, config)
	return conn, n.wrap(err)
}

func query(ctx context.Context, conn *pgconn.PgConn, sql string) ([][]string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return nil, err
	}
	var rows [][]string
	for _, values := range results[len(results)-1].Rows {
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = string(value)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// Start starts the node in the role that it last had, and waits until it
// serves queries. A node that is running is left as it is, but thawed.
func (n *Node) Start(ctx context.Context) error {
	if err := n.Thaw(); err != nil {
		return err
	}
	s, err := n.launch()
	if err != nil {
		return n.wrap(err)
	}
	return n.wrap(poll(ctx, func(ctx context.Context) (bool, error) {
		if !s.running() {
			return false, fmt.Errorf("postgres exited; its log ends:\n%s", n.logTail())
		}
		return n.Exec(ctx, "postgres", "") == nil, nil
	}))
}

func (n *Node) launch() (*server, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.server.running() {
		return n.server, nil
	}
	s, err := startServer(n.cluster.account, n.DataDir, n.LogFile)
	if err == nil {
		n.server = s
	}
	return s, err
}

// Stop does a fast shutdown and waits for it. A stopped node is left as it is.
func (n *Node) Stop(ctx context.Context) error {
	return n.shutDown(ctx, syscall.SIGINT)
}

// abort does an immediate shutdown.
func (n *Node) abort() error {
	return n.shutDown(context.Background(), syscall.SIGQUIT)
}

func (n *Node) shutDown(ctx context.Context, signal syscall.Signal) error {
	if err := n.Thaw(); err != nil {
		return err
	}
	n.mu.Lock()
	s := n.server
	n.mu.Unlock()
	if !s.running() {
		return nil
	}
	return n.wrap(s.shutDown(ctx, signal))
}

// Kill ends all of the node's processes at once, like a crash, and waits until
// they are gone. A stopped node is left as it is. It needs Linux.
func (n *Node) Kill() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.server.running() {
		return nil
	}
	n.frozen = false
	if err := n.server.kill(); err != nil {
		return n.wrap(err)
	}
	return n.wrap(removeLock(filepath.Join(n.DataDir, "postmaster.pid")))
}

// Freeze suspends all of the node's processes, like a hung machine: connections
// stay open and nothing is answered. It needs Linux.
func (n *Node) Freeze() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.server.running() {
		return n.wrap(errors.New("not running"))
	}
	n.frozen = true
	_, err := n.server.freeze()
	return n.wrap(err)
}

// Thaw undoes Freeze. A node that is not frozen is left as it is.
func (n *Node) Thaw() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.frozen {
		return nil
	}
	n.frozen = false
	return n.wrap(n.server.thaw())
}

func (n *Node) responsive() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server.running() && !n.frozen
}

func (n *Node) logTail() []byte {
	log, _ := os.ReadFile(n.LogFile) // only adorns another error
	return log[max(0, len(log)-2000):]
}

func (n *Node) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("node %s: %w", n.Name, err)
}
