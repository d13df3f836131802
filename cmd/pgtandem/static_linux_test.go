//go:build programs

package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// TestToolStaticBinaryInAnEmptyRoot runs the binary as the Dockerfile's image does: as
// process 1 of a user other than root, with no library, no /proc and no /tmp.
func TestToolStaticBinaryInAnEmptyRoot(t *testing.T) {
	binary := os.Getenv("STATIC_BINARY")
	if binary == "" {
		t.Skip("make test-static runs this test, because the static build compiles the SQL parser again")
	} else if os.Geteuid() != 0 {
		t.Fatal("only root can change the root directory and listen on the port of DNS")
	}
	syscall.Umask(0o022)
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{Replicas: 1})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, cluster.Close()) })

	root, program := t.TempDir(), dockerfile(t, `ENTRYPOINT \["(.*)"\]`)
	testkit.Must(t, os.Chmod(root, 0o755))
	writeUnder(t, root, program, testkit.ReadFile(t, binary))
	user, err := strconv.ParseUint(dockerfile(t, `USER (\d+):\d+`), 10, 32)
	testkit.Must(t, err)
	contained := func() *process {
		return spawnWith(t, func(cmd *exec.Cmd) {
			cmd.Dir, cmd.Env = "/", []string{}
			cmd.SysProcAttr = &syscall.SysProcAttr{
				Chroot: root, Cloneflags: syscall.CLONE_NEWPID, Credential: &syscall.Credential{Uid: uint32(user), Gid: uint32(user)},
			}
		}, program, dockerfile(t, `CMD \["(.*)"\]`))
	}
	contained().await("there is no configuration at " + defaultConfig)

	var front, admin int
	for _, port := range []*int{&front, &admin} {
		*port, err = sandbox.FreePort()
		testkit.Must(t, err)
	}
	sockets := filepath.Join(root, "run")
	testkit.Must(t, os.Mkdir(sockets, 0o755))
	testkit.Must(t, os.Chown(sockets, int(user), int(user)))
	writeUnder(t, root, "/etc/hosts", "127.0.0.1 primary.test\n")
	writeUnder(t, root, "/etc/resolv.conf", "search pods.test\nnameserver "+serveDNS(t, "\x07replica\x04pods\x04test\x00")+"\n")
	writeUnder(t, root, "/etc/passwd", "app:x:0:0::/:\n") // this process is app there
	writeUnder(t, root, "/etc/pgtandem/hba", "local all all peer\nhost all all all scram-sha-256\n")
	writeUnder(t, root, defaultConfig, fmt.Sprintf(`
		front {
		  listen      = ["127.0.0.1:%d", "/run/"]
		  hba_file    = "hba"
		  drain_delay = "2s"
		}
		admin { listen = "127.0.0.1:%d" }
		cluster "main" {
		  node "a" { address = "primary.test:%d" }
		  node "b" { address = "replica:%d" }
		  monitor { user = "postgres" }
		}
		database "app" { cluster = "main" }
		user "app" { password = %q }`, front, admin, cluster.Nodes[0].Port, cluster.Nodes[1].Port, sandbox.AppPassword))
	p := contained()
	p.await(`msg=started .* pid=1$`)
	readiness := func(status int) func() error {
		return func() error {
			return testkit.Equal("/readyz", testkit.Get(t, fmt.Sprintf("http://127.0.0.1:%d/readyz", admin)).Status, status)
		}
	}
	testkit.Eventually(t, readiness(http.StatusOK))

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	connect := func(parameters string) *pgconn.PgConn {
		conn, err := pgconn.Connect(ctx, fmt.Sprintf("port=%d user=app dbname=app sslmode=disable %s", front, parameters))
		testkit.Must(t, err)
		t.Cleanup(func() { conn.Conn().Close() })
		return conn
	}
	ranOn := func(conn *pgconn.PgConn, sql string, n *sandbox.Node) error {
		results, err := conn.Exec(ctx, sql+"SELECT inet_server_port()").ReadAll()
		testkit.Must(t, err)
		return testkit.Equal("the server's port", string(results[len(results)-1].Rows[0][0]), strconv.Itoa(n.Port))
	}
	byPeer, byPassword := connect("host="+sockets), connect("host=127.0.0.1 password="+sandbox.AppPassword)
	testkit.Eventually(t, func() error { return ranOn(byPeer, "", cluster.Nodes[1]) })
	testkit.Must(t, ranOn(byPassword, "BEGIN; CREATE TABLE t (); ", cluster.Nodes[0]))

	// The open transaction keeps the process alive for as long as the test needs.
	p.signal(syscall.SIGTERM)
	testkit.Eventually(t, readiness(http.StatusServiceUnavailable))
	testkit.Must(t, byPassword.Exec(ctx, "COMMIT").Close())
	p.await("msg=stopped")
	testkit.Must(t, p.cmd.Wait())
	testkit.Must(t, cluster.Nodes[0].Exec(ctx, sandbox.Database, "TABLE t"))
}

// serveDNS answers on a loopback address of its own, which it returns, until the test
// ends. It knows one name, given as DNS encodes it, whose address is 127.0.0.1.
func serveDNS(t *testing.T, name string) (address string) {
	t.Helper()
	address = fmt.Sprintf("127.53.%d.%d", rand.IntN(256), 1+rand.IntN(254))
	conn, err := net.ListenPacket("udp", address+":53")
	testkit.Must(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		conn.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(answerDNS(packet[:n], name), from) // the resolver asks again
		}
	})
	return address
}

func answerDNS(query []byte, name string) []byte {
	const headerSize, noSuchName = 12, 3
	const typeA, record = "\x00\x01\x00\x01", "\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x00\x00\x04\x7f\x00\x00\x01"
	question := query[headerSize:]
	question = question[:bytes.IndexByte(question, 0)+1+len(typeA)]
	answer := slices.Concat(query[:2], []byte{0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, question)
	switch {
	case string(question) == name+typeA:
		answer[7] = 1 // the count of records
		return append(answer, record...)
	case !bytes.HasPrefix(question, []byte(name)):
		answer[3] |= noSuchName
	}
	return answer
}
