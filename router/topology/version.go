package topology

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
)

// A Version is a server's major version.
type Version int

// OldestVersion is the oldest version that pgtandem supports.
const OldestVersion Version = 12

// ErrTooOld is the one message for a server that is older than OldestVersion.
var ErrTooOld = fmt.Errorf("the server is too old: pgtandem needs PostgreSQL %d or later", OldestVersion)

// VersionSQL works on every server. Forks put their own names and numbers into
// server_version, but keep this setting true to the PostgreSQL that they build on.
const VersionSQL = "SHOW server_version_num"

// ParseVersion reads the answer to VersionSQL. It fails with ErrTooOld for a
// version that is not supported.
func ParseVersion(answer string) (Version, error) {
	number, err := strconv.Atoi(answer)
	if err != nil {
		return 0, fmt.Errorf("read the server's version: %w", err)
	}
	v := Version(number / 10000)
	if v < OldestVersion {
		return v, ErrTooOld
	}
	return v, nil
}

func readVersion(ctx context.Context, conn *pgconn.PgConn) (Version, error) {
	results, err := conn.Exec(ctx, VersionSQL).ReadAll()
	if err != nil {
		return 0, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) != 1 {
		return 0, errors.New("the server does not tell its version")
	}
	return ParseVersion(string(results[0].Rows[0][0]))
}

// NewTransactionID is the call with which the monitor gives its transaction an ID.
func (v Version) NewTransactionID() string {
	if v < 13 {
		return "txid_current()"
	}
	return "pg_current_xact_id()"
}

// TooOld reports whether the node is down because of its version.
func (n NodeState) TooOld() bool { return n.Problem == ErrTooOld.Error() }
