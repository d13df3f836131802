package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// asProgram, in the environment, makes the test binary act as pgtandem.
const asProgram = "PGTANDEM_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// A process is a running pgtandem, with both of its outputs as one stream.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines *bufio.Scanner
	seen  []string
}

func spawn(t *testing.T, argv ...string) *process {
	t.Helper()
	return spawnWith(t, func(*exec.Cmd) {}, argv...)
}

// spawnWith lets adjust change the command before it starts.
func spawnWith(t *testing.T, adjust func(*exec.Cmd), argv ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0")
	adjust(cmd)
	out, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	cmd.Stderr = cmd.Stdout
	testkit.Must(t, cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // stop has checked the status, unless the test failed
	})
	return &process{t: t, cmd: cmd, lines: bufio.NewScanner(out)}
}

// await reads up to a line that matches, and returns the match and its groups.
func (p *process) await(pattern string) []string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	for p.lines.Scan() {
		p.seen = append(p.seen, p.lines.Text())
		if m := re.FindStringSubmatch(p.lines.Text()); m != nil {
			return m
		}
	}
	p.t.Fatalf("no line matches %s:\n%s", pattern, strings.Join(p.seen, "\n"))
	return nil
}

func (p *process) signal(sig os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

// stop expects sig to end the process cleanly, and returns the groups of its last words.
func (p *process) stop(sig os.Signal, lastWords string) []string {
	p.t.Helper()
	p.signal(sig)
	m := p.await(lastWords)
	if err := p.cmd.Wait(); err != nil {
		p.t.Errorf("%v:\n%s", err, strings.Join(p.seen, "\n"))
	}
	return m
}

func TestRunStopsCleanly(t *testing.T) {
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			socket := filepath.Join(t.TempDir(), "s")
			p := spawn(t, os.Args[0], "run", "-config", writeConfig(t, socket, `log { format = "json" }`),
				"-config", writeFile(t, `front { drain_timeout = "50ms" }`))
			p.await(`"msg":"started"`)
			p.signal(syscall.SIGHUP)
			p.await("reloaded")
			conn, err := net.Dial("unix", socket)
			testkit.Must(t, err)
			defer conn.Close()

			p.stop(sig, `"msg":"stopped"`)
			if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the socket is left behind: %v", err)
			}
			for _, line := range p.seen {
				if !json.Valid([]byte(line)) || strings.Contains(line, "hunter2") {
					t.Errorf("not JSON, or shows a password: %s", line)
				}
			}
		})
	}
}

func TestRunRaisesTheDescriptorLimitAndWarns(t *testing.T) {
	p := spawn(t, "sh", "-c", `ulimit -Sn 100 && ulimit -Hn 500 && exec "$@"`, "sh",
		os.Args[0], "run", "-config", writeConfig(t, "127.0.0.1:0", ""))
	p.await(`level=WARN msg="max_clients does not fit.* max_clients=10000 limit=(499|500) `)
	p.stop(syscall.SIGTERM, "msg=stopped")
}

func TestDemo(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer taken.Close()
	_, port, _ := strings.Cut(taken.Addr().String(), ":")

	p := spawn(t, os.Args[0], "demo", "-port", port, "-admin-port", "0")
	p.await("INSERT")
	p.await("ran on primary a")
	p.await("SELECT")
	p.await("ran on replica [bc]")

	psql, err := sandbox.Bin("psql")
	testkit.Must(t, err)
	out, err := exec.CommandContext(t.Context(), psql, p.await(`postgresql://\S+`)[0], "-XAtc", "SELECT body FROM notes").CombinedOutput()
	if err != nil || string(out) != "hello\n" {
		t.Errorf("psql: %s, %v", out, err)
	}
	testkit.WantEqual(t, "the status of the first link", testkit.Get(t, p.await(`http://\S+`)[0]).Status, http.StatusOK)

	dir := p.stop(os.Interrupt, "removed (/.+)")[1]
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left behind: %v", dir, err)
	}
}
