package login

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
	"pgtandem/router/session"
)

// facts are what a session is given at its login, and keeps whatever happens to
// the catalogs afterwards.
type facts struct {
	role         string // its OID
	setup        string // the role's attributes, and a digest of its and the database's settings
	loginTrigger bool
	// defaults has session.DefaultNames, and reported those settings that the server
	// reports and that decide how it formats and reads values.
	defaults, reported pipeline.Settings
	given              *session.Given // nil if unknown
	// validFor is how long the role's password has left, or 0 if it has no end that
	// matters. The end may have come between the login and this reading.
	validFor time.Duration
}

// sameLogin reports whether the catalogs said the same to both logins.
func (f *facts) sameLogin(other *facts) bool {
	return f.role == other.role && f.setup == other.setup && f.loginTrigger == other.loginTrigger
}

// equal leaves out the values of settings if a trigger may choose them anew for each login.
func (f *facts) equal(other *facts) bool {
	return f.sameLogin(other) && (f.loginTrigger || slices.Equal(f.defaults, other.defaults) && slices.Equal(f.reported, other.reported))
}

func (f *facts) sessionDefaults() (d session.Defaults) {
	for _, s := range f.defaults {
		d.Set(s.Name, s.Value)
	}
	return d
}

// These run under the user's own settings, so the search path is set first. Each
// gives one row.
const (
	beginSQL = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED`
	pathSQL  = `SET LOCAL search_path = pg_catalog, pg_temp`

	identitySQL = `SELECT quote_ident(session_user)::regrole::oid, quote_ident(current_user)::regrole::oid, current_setting('is_superuser'),
		has_table_privilege('pg_roles', 'select') AND has_table_privilege('pg_db_role_setting', 'select') AND has_table_privilege('pg_database', 'select'),
		has_table_privilege('pg_event_trigger', 'select'), current_setting('server_version_num')::int >= 170000`

	roleSQL = `SELECT (rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolreplication, rolbypassrls)::text,
		(SELECT sum(hashtextextended(setconfig::text, setrole::int8 - setdatabase::int8)) FROM pg_db_role_setting
			WHERE setrole IN (0, r.oid) AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))),
		CASE WHEN rolvaliduntil > now() - interval '1 minute'
			THEN greatest(1, date_part('epoch', least(rolvaliduntil, now() + interval '1 day') - now()) * 1000)::int8 ELSE 0 END
		FROM pg_roles r WHERE rolname = session_user`

	loginTriggerSQL = `SELECT EXISTS (SELECT FROM pg_event_trigger WHERE evtevent = 'login' AND evtenabled <> 'D')`
)

var errShortAnswer = errors.New("the server's answer is too short")

// readFacts asks a connection that has just logged in. It reads only the catalogs
// that the user may read.
func readFacts(ctx context.Context, l *link.Link) (*facts, error) {
	f := new(facts)
	for _, s := range l.Params {
		if session.AffectsLiterals(session.FoldName(s.Name)) {
			f.reported = append(f.reported, s)
		}
	}
	sql := []string{beginSQL}
	for _, name := range session.DefaultNames {
		sql = append(sql, session.ReadSettingSQL(name))
	}
	values, err := queryValues(ctx, l, len(session.DefaultNames)+6, append(sql, pathSQL, identitySQL)...)
	if err != nil {
		return nil, err
	}
	for i, name := range session.DefaultNames {
		if name != session.TimeoutSetting || values[i] != "" {
			f.defaults.Set(name, session.DecodeSetting([]byte(values[i])))
		}
	}
	values = values[len(session.DefaultNames):]
	f.role, f.setup = values[0], values[1]+values[2]
	seesRoles, seesTriggers, canHaveTrigger := values[3] == "t", values[4] == "t", values[5] == "t"

	if seesRoles {
		if values, err = queryValues(ctx, l, 3, beginSQL, pathSQL, roleSQL); err != nil {
			return nil, err
		}
		left, err := strconv.Atoi(values[2])
		if err != nil {
			return nil, fmt.Errorf("read when the password expires: %w", err)
		}
		f.setup, f.validFor = f.setup+values[0]+values[1], time.Duration(left)*time.Millisecond
	}
	f.loginTrigger = canHaveTrigger
	if canHaveTrigger && seesTriggers {
		if values, err = queryValues(ctx, l, 1, beginSQL, pathSQL, loginTriggerSQL); err != nil {
			return nil, err
		}
		f.loginTrigger = values[0] == "t"
	}
	return f, nil
}

// queryValues runs statements in one transaction, and returns the count values of their rows.
func queryValues(ctx context.Context, l *link.Link, count int, statements ...string) ([]string, error) {
	rows, err := l.Query(ctx, strings.Join(statements, ";"))
	values := slices.Concat(rows...)
	if err == nil && len(values) != count {
		err = errShortAnswer
	}
	return values, err
}

// readConnectionLimit returns the lower of the CONNECTION LIMITs of a role and of
// l's database, or -1 if they have none.
func readConnectionLimit(ctx context.Context, l *link.Link, role string) (int, error) {
	values, err := queryValues(ctx, l, 1, beginSQL, pathSQL, `SELECT coalesce(least(
		(SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = `+wire.Literal(role)+`),
		(SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())), -1)`)
	if err != nil {
		return -1, err
	}
	return strconv.Atoi(values[0])
}
