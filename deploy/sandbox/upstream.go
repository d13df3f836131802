package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// PostgreSQL 12 reads primary_conninfo only when it starts. So there it names a service
// in serviceFile, which each new WAL receiver reads, and a standby is repointed by
// rewriting that file and ending its receiver.
const serviceFile = "upstream.conf"

func (c *Cluster) reloadsConninfo() bool { return c.Version >= 13 }

// conninfo returns the primary_conninfo with which the node streams from upstream,
// or from nowhere if that is nil. It writes serviceFile if the node needs one.
func (n *Node) conninfo(upstream *Node) (string, error) {
	var parameters []string
	if upstream != nil {
		parameters = []string{"host=127.0.0.1", fmt.Sprint("port=", upstream.Port), "user=" + Superuser, "sslmode=disable"}
	}
	if n.cluster.reloadsConninfo() {
		return strings.Join(parameters, " "), nil
	}
	service := "" // a receiver that does not find its service connects to nothing
	if upstream != nil {
		service = "[upstream]\n" + strings.Join(parameters, "\n") + "\n"
	}
	return "service=upstream", n.cluster.account.WriteFile(filepath.Join(n.DataDir, serviceFile), service)
}

// StreamFrom tells a running standby where to get its WAL, which is nowhere if
// upstream is nil, and resumes its replay. It does not wait for the new stream.
func (n *Node) StreamFrom(ctx context.Context, upstream *Node) error {
	moves := n.following() != upstream
	if err := n.configure(upstream); err != nil {
		return err
	}
	receivers, err := n.Query(ctx, "postgres", `select pg_reload_conf(), pg_wal_replay_resume();
		select pid from pg_stat_activity where backend_type = 'walreceiver'`)
	if err != nil || n.cluster.reloadsConninfo() || !moves || len(receivers) == 0 {
		return err
	}
	pid, err := strconv.Atoi(receivers[0][0])
	if err == nil {
		err = syscall.Kill(pid, syscall.SIGTERM)
	}
	if err != nil && !errors.Is(err, syscall.ESRCH) {
		return n.wrap(fmt.Errorf("end the WAL receiver: %w", err))
	}
	return n.await(ctx, "select not exists (select from pg_stat_activity where pid = "+receivers[0][0]+")")
}
