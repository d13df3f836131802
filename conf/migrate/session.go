package migrate

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"pgtandem/pipeline/wire"
)

// sessionSettings are what a line of [databases] has each session start with.
type sessionSettings struct {
	values map[string]string
	from   []*setting
	// refused is a connect_query that does more than values can, or nil.
	refused *setting
}

func readSessionSettings(params section) sessionSettings {
	s := sessionSettings{values: map[string]string{}}
	for _, key := range []string{"application_name", "client_encoding", "datestyle", "timezone"} {
		if p := params[key].orNil(); p != nil {
			s.values[key], s.from = p.value, append(s.from, p)
		}
	}
	if query := params["connect_query"].orNil(); query != nil {
		if values, ok := parseSets(query.value); ok {
			maps.Copy(s.values, values)
			s.from = append(s.from, query)
		} else {
			s.refused = query
		}
	}
	return s
}

func (s sessionSettings) readOnly() bool {
	return slices.Contains([]string{"on", "true", "t", "yes", "y", "1"}, strings.ToLower(s.values["default_transaction_read_only"]))
}

// restricts matches SQL that may take rights from a session. A call can do anything.
var restricts = regexp.MustCompile(`(?i)role|authorization|read.only|row_security|\(|\bcall\b|\bdo\b|\w\.\w`)

// startSessions writes a database's name on the servers and its settings.
func (im *importer) startSessions(d *database, s sessionSettings) {
	s.refused.decide(unsupported, "only SET statements with constant values become settings, and not SET ROLE; use ALTER ROLE ... SET")
	closed := restricts.MatchString(s.refused.text(""))
	if closed {
		d.explain("dbname", str("closed by pgtandem import"), "CLOSED: once the servers do what connect_query did, write "+string(str(d.dbname))+" here, or drop the key.",
			d.params["dbname"])
		im.warn("Database %q is closed, since its connect_query may restrict its sessions and is not run. Do the same with ALTER ROLE ... SET, then correct its dbname.", d.name)
	} else if d.params["dbname"].orNil() != nil {
		d.set("dbname", str(d.dbname), d.params["dbname"])
	}
	if s.refused != nil && !closed {
		im.warn("The connect_query of database %q is not run, since it has more than plain SET statements. Put what it sets in the database's settings.", d.name)
	}
	if len(s.values) > 0 {
		d.set("settings", table(s.values), s.from...)
	}
}

// A string has no backslash here, because what one means depends on the server's settings.
const sqlValue = `'(?:[^'\\]|'')*'|"(?:[^"]|"")+"|[-+]?\d+(?:\.\d+)?|[a-z_]\w*`

var (
	setValue     = regexp.MustCompile(`(?i)` + sqlValue)
	setStatement = regexp.MustCompile(`(?i)^set\s+(?:session\s+)?(?:([a-z_][\w.]*\w)(?:\s*=\s*|\s+to\s+)|(time\s+zone|names|schema)\s+)` +
		`((?:` + sqlValue + `)(?:\s*,\s*(?:` + sqlValue + `))*)\s*(?:;|$)`)
	setReadOnly = regexp.MustCompile(`(?i)^set\s+session\s+characteristics\s+as\s+transaction\s+read\s+only\s*(?:;|$)`)
	// notAtLogin matches the names that mean something else in a startup packet than after SET.
	notAtLogin = regexp.MustCompile(`^(role|session_authorization|user|database|options|replication|transaction_(isolation|read_only|deferrable)|pgtandem\..*)$`)
)

// parseSets returns the settings that a script makes, unless it does anything else.
func parseSets(sql string) (values map[string]string, ok bool) {
	values = map[string]string{}
	for {
		if sql = strings.TrimLeft(sql, "; \t"); sql == "" {
			return values, true
		}
		if statement := setReadOnly.FindString(sql); statement != "" {
			values["default_transaction_read_only"], sql = "on", sql[len(statement):]
			continue
		}
		m := setStatement.FindStringSubmatch(sql)
		if m == nil {
			return nil, false
		}
		name := strings.ToLower(m[1])
		if phrase := strings.ToLower(m[2]); phrase != "" {
			name = map[string]string{"time": "timezone", "names": "client_encoding", "schema": "search_path"}[strings.Fields(phrase)[0]]
		}
		if values[name], ok = settingText(name, setValue.FindAllString(m[3], -1)); !ok || notAtLogin.MatchString(name) {
			return nil, false
		}
		sql = sql[len(m[0]):]
	}
}

// settingText joins the values of a SET as PostgreSQL does.
func settingText(name string, items []string) (text string, ok bool) {
	listsNames := name == "search_path" || name == "temp_tablespaces" || strings.HasSuffix(name, "_preload_libraries")
	for i, item := range items {
		switch quote := item[:1]; {
		case quote == "'" || quote == `"`:
			item = strings.ReplaceAll(item[1:len(item)-1], quote+quote, quote)
			if listsNames {
				item = wire.Identifier(item)
			}
		case strings.EqualFold(item, "default"), name == "timezone" && strings.EqualFold(item, "local"):
			return "", false
		default:
			item = strings.ToLower(item)
		}
		items[i] = item
	}
	return strings.Join(items, ", "), true
}
