package frontpool

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

const (
	childVariable   = "FRONTPOOL_TEST_CHILD"
	descriptorLimit = 64
)

// serveWithFewDescriptors prints a DSN, serves until its input ends, and prints its log.
func serveWithFewDescriptors(t *testing.T) {
	r := start(t, conf.AuthTrust, conf.SSLAllow)
	testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}))
	fmt.Println(r.dsn(""))
	_, err := io.ReadAll(os.Stdin)
	testkit.Must(t, err)
	r.stop()
	fmt.Print(r.logged.String())
}

func TestOutOfDescriptors(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		serveWithFewDescriptors(t)
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1")
	input, err := child.StdinPipe()
	testkit.Must(t, err)
	pipe, err := child.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
	output := bufio.NewReader(pipe)
	dsn, err := output.ReadString('\n')
	testkit.Must(t, err)
	dsn = strings.TrimSpace(dsn)

	var clients []*pgconn.PgConn
	connect := func(params string) error {
		conn, err := pgconn.Connect(t.Context(), dsn+params)
		if err == nil {
			clients = append(clients, conn)
			t.Cleanup(func() { conn.Close(context.Background()) })
		}
		return err
	}
	refused := 0
	for i := range 2 * descriptorLimit {
		if err := connect([]string{"", " sslmode=require"}[i%2]); testkit.SQLState(err) == "53300" {
			refused++
		} else {
			testkit.Must(t, err)
		}
	}
	if refused < descriptorLimit || len(clients) == 0 {
		t.Fatalf("%d clients were refused, and %d served", refused, len(clients))
	}
	for _, conn := range clients {
		testkit.Must(t, ping(t, conn))
		testkit.Must(t, conn.Close(t.Context()))
	}
	testkit.Until(t, "new clients are served again", func() bool { return connect("") == nil })

	testkit.Must(t, input.Close())
	log, err := io.ReadAll(output)
	testkit.Must(t, err)
	if lines := strings.Count(string(log), "level="); lines > 3 || !strings.Contains(string(log), "out of file descriptors") || child.Wait() != nil {
		t.Errorf("the child's output: %s", log)
	}
}
