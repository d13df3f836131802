package login

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
	"pgtandem/router/session"
)

const (
	// settableSQL comes before the search path is set, which it reads too.
	settableSQL = `SELECT pg_catalog.lower(name), context, %s FROM pg_catalog.pg_show_all_settings()`
	// configuredSQL reads the values of custom settings, which settableSQL does not list.
	configuredSQL = `SELECT name, 'configured', CASE WHEN strpos(name, '.') > 0 THEN %s END
		FROM pg_db_role_setting, unnest(setconfig) c, lower(split_part(c, '=', 1)) name
		WHERE setrole IN (0, quote_ident(session_user)::regrole) AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))`
)

// Given returns the settings of the latest login, or nil if they are unknown.
func (a *Account) Given() *session.Given {
	if f := a.history.last().facts; f != nil {
		return f.given
	}
	return nil
}

// readGiven completes the facts of a login. Reading all settings is slow, so it takes those of the last
// login if nothing has changed since. A user who may not read them goes without.
func (a *Account) readGiven(ctx context.Context, l *link.Link, f *facts) error {
	switch last := a.history.last(); {
	case f.loginTrigger: // which may choose them anew each time
		return nil
	case last.facts != nil && f.equal(last.facts) && last.reloads == a.changes().Reloads():
		f.given = last.given
		return nil
	}
	value := session.SettingInHex("name")
	rows, err := l.Query(ctx, strings.Join([]string{beginSQL, fmt.Sprintf(settableSQL, value), pathSQL, fmt.Sprintf(configuredSQL, value)}, ";"))
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == "42501" {
		return nil
	} else if err != nil {
		return err
	}
	given, contexts := &session.Given{Values: map[string]string{}}, map[string]string{}
	for _, row := range rows {
		name, kind, value := row[0], row[1], session.DecodeSetting([]byte(row[2]))
		switch {
		case kind != "configured":
			if contexts[name] = kind; kind == "user" {
				given.Values[name] = value
			}
		case contexts[name] == "user" && (!strings.HasPrefix(name, "transaction_") || name == session.TimeoutSetting):
			given.Configured = append(given.Configured, name)
		case contexts[name] == "" && strings.Contains(name, "."):
			given.Configured, given.Values[name] = append(given.Configured, name), value
		}
	}
	if last := a.history.last(); last.facts != nil && last.given != nil {
		given.Follow(last.given)
	}
	f.given = given
	return nil
}
