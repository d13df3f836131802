package appliance

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/router/cluster"
)

// scripted returns hooks whose program is a shell script. Its $0 is the path of
// a file that does not exist yet.
func scripted(t *testing.T, script string) (h *hooks, file string, log *strings.Builder) {
	file, log = filepath.Join(t.TempDir(), "a file"), new(strings.Builder)
	cfg := &conf.Config{Clusters: map[string]*conf.Cluster{"main": {OnNodeEvent: []string{"/bin/sh", "-c", script, file}}, "silent": {}}}
	return newHooks(func() *conf.Config { return cfg }, slog.New(slog.NewTextHandler(log, nil)), metrics.NewSet()), file, log
}

func TestHooksRunInOrderAndOneAtATime(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "inherited")
	h, file, log := scripted(t, `mkdir "$0.lock" && printf '[%s]' "$@" $NOTIFY_SOCKET >> "$0" && rmdir "$0.lock"`)
	var want string
	for i := range 5 {
		h.enqueue(cluster.Event{Cluster: "main", Node: fmt.Sprint("$HOME; ", i), Address: "h:1", Was: "primary", Is: "down"})
		h.enqueue(cluster.Event{Cluster: "silent"})
		h.enqueue(cluster.Event{Cluster: "removed"})
		want += fmt.Sprintf("[main][$HOME; %d][h:1][primary][down]", i)
	}
	stop := launch(t.Context(), h.run)
	defer stop()
	testkit.Eventually(t, func() error {
		got, _ := os.ReadFile(file) // missing at first
		return testkit.Equal("the arguments", string(got), want)
	})
	testkit.Until(t, "the last hook is done", func() bool {
		_, err := os.Stat(file + ".lock")
		return errors.Is(err, os.ErrNotExist)
	})
	if stop(); log.Len() > 0 {
		t.Error(log)
	}
}

func TestAFailedHookIsLoggedWithoutItsArguments(t *testing.T) {
	h, _, log := scripted(t, `: hunter2; echo no route >&2; seq 100000; exit 3`)
	h.enqueue(cluster.Event{Cluster: "main"})
	h.execute(t.Context(), <-h.queue)
	if got := log.String(); !strings.Contains(got, `error="exit status 3" output="no route`) || strings.Contains(got, "hunter2") || len(got) > 2*hookOutput {
		t.Error(got)
	}
}

func TestASlowHookIsKilledWithItsChildren(t *testing.T) {
	h, pipe, log := scripted(t, `sleep 40 > "$0" & wait`)
	testkit.Must(t, syscall.Mkfifo(pipe, 0o600))
	h.timeout = time.Second
	h.enqueue(cluster.Event{Cluster: "main"})
	reader, err := os.OpenFile(pipe, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	testkit.Must(t, err)
	defer reader.Close()
	h.execute(t.Context(), <-h.queue)
	_ = reader.SetReadDeadline(time.Now().Add(20 * time.Second)) // without one, the read fails at once
	if _, err := io.ReadAll(reader); err != nil {
		t.Errorf("the child still holds its output: %v", err)
	}
	if !strings.Contains(log.String(), "killed after 1s") {
		t.Error(log)
	}
}

func TestAFullQueueDropsEvents(t *testing.T) {
	h, _, log := scripted(t, "")
	for range hookQueue + 2 {
		h.enqueue(cluster.Event{Cluster: "main"})
	}
	if h.failed.Get() != 2 || !strings.Contains(log.String(), "dropped") {
		t.Errorf("%d failures: %s", h.failed.Get(), log)
	}
}
