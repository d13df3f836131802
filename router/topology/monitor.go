package topology

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/pipeline/wire"
)

// monitorPrefix starts the application_name of every appliance's monitor.
const monitorPrefix = "pgtandem monitor "

const (
	// The monitor's role may have defaults that would break it.
	settingsSQL = `SET transaction_isolation = 'read committed'; SET default_transaction_isolation = 'read committed'; SET search_path = pg_catalog, pg_temp;
		SET synchronous_commit = local; SET jit = off; ` + wire.NoIdleTimeoutSQL

	identitySQL = `SELECT system_identifier, max_data_alignment, wal_block_size, bytes_per_wal_segment,
		pg_has_role('pg_read_all_stats', 'usage'), ` + startedAtSQL + ` FROM pg_control_system(), pg_control_init()`

	// A primary keeps its role and timeline for as long as a connection lasts.
	primaryPollSQL = `SELECT pg_current_wal_flush_lsn(), pg_current_wal_insert_lsn(), ` + loadTimeColumn

	// The timeline is read after the position, so that it is never older.
	replicaPollSQL = `SELECT pg_is_in_recovery(), pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn(),
		(SELECT received_tli FROM pg_stat_wal_receiver), CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END`

	primaryProbeSQL = primaryPollSQL + `, left(pg_walfile_name(pg_current_wal_lsn()), 8),
		EXISTS (SELECT FROM pg_stat_get_activity(NULL) WHERE starts_with(application_name, '` + monitorPrefix + `')
			AND application_name <> current_setting('application_name'))`

	// The control file's timelines lag, but they are there without a WAL
	// receiver and without privileges. RecoveryWalAll is a name of PostgreSQL 12.
	replicaProbeSQL = replicaPollSQL + `,
		greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline),
		EXISTS (SELECT FROM pg_stat_get_activity(NULL) WHERE backend_type = 'startup'
			AND wait_event IN ('RecoveryWalAll', 'RecoveryWalStream', 'RecoveryRetrieveRetryInterval'))`
)

// A monitor is a connection that asks a node about itself.
type monitor struct {
	conn     *pgconn.PgConn
	clock    *clock
	prepared map[string]string // names by SQL
	watch    *changeWatch
	loadTime string // from the last reading of a primary
	// roundTrip is the time of the quickest answer so far.
	roundTrip time.Duration

	version   Version
	system    string
	startedAt string
	geometry  geometry
	promoted  bool   // the node is not, or no longer, in recovery
	timeline  uint32 // once promoted
}

// setUp readies the connection, and reports whether it may see all statistics.
func (m *monitor) setUp(ctx context.Context) (privileged bool, err error) {
	m.prepared = make(map[string]string)
	if err := m.conn.Exec(ctx, settingsSQL).Close(); err != nil {
		return false, err
	}
	m.roundTrip = time.Hour
	for range 3 { // a probe takes the server longer than a near network
		if err := m.query(ctx, "SELECT").err; err != nil {
			return false, err
		}
	}
	row := m.query(ctx, identitySQL)
	m.system = row.text()
	m.geometry = geometry{lsn(row.number(10)), lsn(row.number(10)), lsn(row.number(10))}
	privileged, m.startedAt = row.flag(), row.text()
	if g := m.geometry; row.err == nil && min(g.align, g.page, g.segment) == 0 {
		return false, errors.New("the server does not tell its WAL layout")
	}
	return privileged, row.err
}

func (m *monitor) read(ctx context.Context, t task) (reading, error) {
	if !m.promoted {
		r, err := m.readReplica(ctx, t)
		if err != nil || r.standby {
			return r, err
		}
		m.promoted, t = true, taskProbe
	}
	return m.watchPrimary(ctx, t)
}

func (m *monitor) begin(t task) reading {
	return reading{began: time.Now(), stamp: m.clock.stamp(), probe: t == taskProbe, system: m.system, startedAt: m.startedAt, geometry: m.geometry}
}

func (m *monitor) readPrimary(ctx context.Context, t task) (reading, error) {
	r, sql := m.begin(t), primaryPollSQL
	if r.probe {
		sql = primaryProbeSQL
	}
	row := m.query(ctx, sql)
	r.flush, r.insert = row.lsn(), m.geometry.recordEnd(row.lsn())
	m.loadTime = row.text()
	if r.probe {
		m.timeline, r.peers = row.number(16), row.flag()
	}
	r.timeline, r.ended = m.timeline, time.Now()
	return r, row.err
}

func (m *monitor) readReplica(ctx context.Context, t task) (reading, error) {
	r, sql := m.begin(t), replicaPollSQL
	if r.probe {
		sql = replicaProbeSQL
	}
	row := m.query(ctx, sql)
	r.standby, r.replay, r.receive, r.timeline, r.paused = row.flag(), row.lsn(), row.lsn(), row.number(10), row.flag()
	if r.probe {
		r.timeline = max(r.timeline, row.number(10))
		r.starved = row.flag()
	}
	r.ended = time.Now()
	return r, row.err
}

// nudge commits a transaction that has an ID. Its commit record makes the WAL writer flush.
func (m *monitor) nudge(ctx context.Context) error {
	return m.query(ctx, "SELECT "+m.version.NewTransactionID()).err
}

// query runs sql, which returns one row, as a prepared statement.
func (m *monitor) query(ctx context.Context, sql string) *row {
	name, ok := m.prepared[sql]
	if !ok {
		name = "monitor" + strconv.Itoa(len(m.prepared))
		if _, err := m.conn.Prepare(ctx, name, sql, nil); err != nil {
			return &row{err: err}
		}
		m.prepared[sql] = name
	}
	var r row
	began := time.Now()
	result := m.conn.ExecPrepared(ctx, name, nil, nil, nil)
	for result.NextRow() {
		for _, value := range result.Values() {
			r.values = append(r.values, string(value))
		}
	}
	_, r.err = result.Close()
	m.roundTrip = min(m.roundTrip, time.Since(began))
	return &r
}

// A row hands out its columns in order, NULL as zero, and keeps the first error.
type row struct {
	values []string
	err    error
}

func (r *row) text() string {
	if r.err == nil && len(r.values) == 0 {
		r.err = errors.New("the server's answer is too short")
	}
	if r.err != nil {
		return ""
	}
	value := r.values[0]
	r.values = r.values[1:]
	return value
}

func (r *row) flag() bool { return r.text() == "t" }

func (r *row) number(base int) uint32 { return r.parse(r.text(), base) }

func (r *row) lsn() lsn {
	high, low, _ := strings.Cut(r.text(), "/")
	return lsn(r.parse(high, 16))<<32 | lsn(r.parse(low, 16))
}

func (r *row) parse(text string, base int) uint32 {
	if text == "" {
		return 0
	}
	n, err := strconv.ParseUint(text, base, 32)
	if err != nil {
		r.err = fmt.Errorf("read the server's answer: %w", err)
	}
	return uint32(n)
}
