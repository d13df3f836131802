package topology

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
)

// Changes counts the events that outdate what is known about logins to a cluster.
// Whoever learns such a fact reads the counts first, and trusts the fact while they
// stay the same. The zero value is ready, and is safe for concurrent use.
type Changes struct {
	logins    atomic.Uint64
	reloads   atomic.Uint64
	checkedAt atomic.Int64
}

// Logins rises when a login may end differently: after a change to any role or
// database, or to their settings, and after a reload.
func (c *Changes) Logins() uint64 { return c.logins.Load() }

// Reloads rises when the primary has read its configuration again, which changes
// the defaults of open connections too.
func (c *Changes) Reloads() uint64 { return c.reloads.Load() }

// Announce raises Logins, for a change that has just been committed.
func (c *Changes) Announce() { c.logins.Add(1) }

// CheckedWithin reports whether the counts cover every change that is older than d.
func (c *Changes) CheckedWithin(d time.Duration) bool {
	at := time.Duration(c.checkedAt.Load())
	return at != 0 && pipeline.Now()-at < d
}

const (
	// loadTimeColumn is part of every sample of the primary, in microseconds.
	loadTimeColumn = `(date_part('epoch', pg_conf_load_time()) * 1e6)::int8`

	catalogAccessSQL = `SELECT has_table_privilege('pg_authid', 'select'), has_table_privilege('pg_roles', 'select'),
		has_table_privilege('pg_database', 'select') AND has_table_privilege('pg_db_role_setting', 'select')
			AND has_table_privilege('pg_auth_members', 'select')`

	// A row's xmin moves with every change to it, except those that VACUUM makes.
	fingerprintSQL = `SELECT concat_ws(' ',
		(SELECT sum(hashint8extended(xmin::text::int8, oid::int8)) FROM pg_database),
		(SELECT sum(hashint8extended(xmin::text::int8, setrole::int8)) FROM pg_db_role_setting),
		(SELECT sum(hashint8extended(xmin::text::int8, member::int8)) FROM pg_auth_members), `
	privilegedFingerprintSQL = fingerprintSQL + `(SELECT sum(hashint8extended(xmin::text::int8, oid::int8)) FROM pg_authid))`
	// pg_roles hides passwords. Only the statistics tell of a new one, and a little later.
	publicFingerprintSQL = fingerprintSQL + `pg_stat_get_tuples_updated('pg_authid'::regclass),
		(SELECT sum(hashtextextended((rolname, rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin, rolreplication,
			rolbypassrls, rolconnlimit, rolvaliduntil)::text, oid::int8)) FROM pg_roles))`

	// With very many roles a fingerprint is taken less often, so that it takes one
	// part in fingerprintShare of the time, but at least every maxFingerprintGap.
	fingerprintShare  = 100
	maxFingerprintGap = 500 * time.Millisecond
)

// A changeWatch feeds Changes from one node, while that is a primary. It outlasts
// the monitor's connections, so that a change between two of them is noticed.
type changeWatch struct {
	changes *Changes

	loadTime    int64  // 0 until known
	fingerprint string // empty until known
	due         time.Duration
}

// sawLoadTime takes pg_conf_load_time(), and reports whether it tells of a reload.
// Each process has its own, and a new connection starts with the postmaster's,
// which is earlier than the one that the last connection had.
func (w *changeWatch) sawLoadTime(loadTime int64, newConnection bool) (reloaded bool) {
	reloaded = w.loadTime != 0 && (loadTime > w.loadTime || loadTime < w.loadTime && !newConnection)
	w.loadTime = loadTime
	if reloaded {
		w.changes.reloads.Add(1)
		w.changes.Announce()
	}
	return reloaded
}

// sawFingerprint takes a fingerprint that was asked for at began.
func (w *changeWatch) sawFingerprint(fingerprint string, began, ended time.Duration) {
	if fingerprint != w.fingerprint {
		w.fingerprint = fingerprint
		w.changes.Announce()
	}
	w.changes.checkedAt.Store(int64(began))
	w.due = began + min((ended-began)*fingerprintShare, maxFingerprintGap)
}

// watchPrimary is readPrimary, and notices changes.
func (m *monitor) watchPrimary(ctx context.Context, t task) (reading, error) {
	if t == taskProbe && pipeline.Now() >= m.watch.due {
		m.takeFingerprint(ctx)
	}
	for {
		newConnection := m.loadTime == ""
		r, err := m.readPrimary(ctx, t)
		if err != nil {
			return r, err
		}
		loadTime, err := strconv.ParseInt(m.loadTime, 10, 64)
		if err != nil || !m.watch.sawLoadTime(loadTime, newConnection) {
			return r, err
		}
		// The reload may have turned synchronous_commit off for writes that were
		// counted as flushed. Writers know of it from now on, and one more sample
		// covers all those who did not.
		m.clock.asyncWrites.Add(1)
	}
}

// takeFingerprint does nothing if the catalogs cannot be read, which CheckedWithin
// then shows. A broken connection is left for the next query to find.
func (m *monitor) takeFingerprint(ctx context.Context) {
	began := pipeline.Now()
	access := m.query(ctx, catalogAccessSQL)
	passwords, roles, others := access.flag(), access.flag(), access.flag()
	if !others || !passwords && !roles {
		return
	}
	sql := publicFingerprintSQL
	if passwords {
		sql = privilegedFingerprintSQL
	}
	row := m.query(ctx, sql)
	if fingerprint := row.text(); row.err == nil {
		m.watch.sawFingerprint(fingerprint, began, pipeline.Now())
	}
}
