package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"pgtandem/conf"
)

// A line is one that is neither blank nor a comment, trimmed.
type line struct{ text, at string }

// readLines names the file by its path from dir.
func readLines(dir, path, commentMarks string) ([]line, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	all := conf.DecodeText(data)
	if strings.Contains(all, "\x00") {
		return nil, fmt.Errorf("%s is not text; save it as UTF-8", path)
	}
	var lines []line
	for i, text := range strings.Split(all, "\n") {
		if text = strings.TrimSpace(text); text != "" && !strings.Contains(commentMarks, text[:1]) {
			lines = append(lines, line{text, fmt.Sprintf("%s:%d", strings.TrimPrefix(path, dir+"/"), i+1)})
		}
	}
	return lines, nil
}

// A reader follows one configuration file through its includes.
type reader struct {
	dir  string        // of the first file
	open []fs.FileInfo // the files being read, outermost first
}

func (r *reader) each(path string, visit func(l line, path string) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(r.open, func(o fs.FileInfo) bool { return os.SameFile(o, info) }) {
		return fmt.Errorf("%s includes itself", path)
	}
	r.open = append(r.open, info)
	defer func() { r.open = r.open[:len(r.open)-1] }()
	lines, err := readLines(r.dir, path, "#;")
	if err != nil {
		return err
	}
	for _, l := range lines {
		if err := visit(l, path); err != nil {
			return fmt.Errorf("%s: %w", l.at, err)
		}
	}
	return nil
}

var errEncoding = errors.New("the value is not UTF-8; save the file as UTF-8")

func unquote(s string) string {
	if len(s) >= 2 && s[0] == s[len(s)-1] && (s[0] == '"' || s[0] == '\'') && !strings.Contains(s[1:len(s)-1], s[:1]) {
		return s[1 : len(s)-1]
	}
	return s
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// locate resolves a path as PgBouncer might have: it starts from its working
// directory, which is usually that of its file, and otherwise may be ours.
func locate(dir, path string) string {
	if _, err := os.Stat(under(dir, path)); err != nil {
		if abs, err := filepath.Abs(path); err == nil {
			if _, err := os.Stat(abs); err == nil {
				return abs
			}
		}
	}
	return under(dir, path)
}

// A bouncerFile is a pgbouncer.ini. The zero value stands for none.
type bouncerFile struct {
	dir                     string
	main                    section
	databases, users, peers []*entry
}

// An entry is a line of [databases], [users] or [peers].
type entry struct {
	name   string
	params section
}

func (e *entry) decide(f fate, why string) {
	for _, s := range e.params {
		s.decide(f, why)
	}
}

var (
	iniQuoted  = regexp.MustCompile(`^(?:"(.*)"|'(.*)')\s*(?:[;#].*)?$`)
	iniInclude = regexp.MustCompile(`(?i)^%include\s+(.+)$`)
	iniHeader  = regexp.MustCompile(`^\[\s*(.*?)\s*\]\s*([;#].*)?$`)
	iniPair    = regexp.MustCompile(`^(?:"((?:[^"]|"")+)"|([^\s\pZ="]+))[\s\pZ]*=[\s\pZ]*(.*)$`)
	iniComment = regexp.MustCompile(`(^|\s+)[;#].*$`)
	iniParam   = regexp.MustCompile(`^(\w+)\s*=\s*(?:'((?:[^']|'')*)'|([^\s\pZ'][^\s\pZ]*))[\s\pZ]*`)
)

func (im *importer) readBouncer(path string) error {
	f := &im.bouncer
	f.dir, f.main = filepath.Dir(path), section{}
	r := reader{dir: f.dir}
	var header string // an included file continues its includer's section, and the reverse
	var visit func(l line, path string) error
	visit = func(l line, path string) error {
		if m := iniInclude.FindStringSubmatch(l.text); m != nil {
			return r.each(locate(filepath.Dir(path), unquote(iniComment.ReplaceAllString(m[1], ""))), visit)
		}
		if m := iniHeader.FindStringSubmatch(l.text); m != nil {
			header = strings.ToLower(m[1])
			return nil
		}
		m := iniPair.FindStringSubmatch(l.text)
		if m == nil || header == "" {
			return errors.New("expected a [section], then NAME = VALUE lines")
		}
		name, value := strings.ReplaceAll(m[1], `""`, `"`)+m[2], m[3]
		switch header {
		case "databases":
			return im.readEntry(&f.databases, header, name, value, l.at, databaseTable)
		case "users":
			return im.readEntry(&f.users, header, name, value, l.at, userTable)
		case "peers":
			return im.readEntry(&f.peers, header, name, value, l.at, peerTable)
		case "pgbouncer":
		default:
			im.add(section{}, &setting{label: "[" + header + "] " + name, at: l.at})
			return nil
		}
		key := strings.ToLower(name)
		if key != "auth_query" && key != "auth_ldap_options" { // in SQL and in a password, # and ; start no comment
			value = iniComment.ReplaceAllString(value, "")
		}
		if !utf8.ValidString(value) {
			return errEncoding
		}
		im.add(f.main, &setting{key: key, label: key, at: l.at, value: unquote(value), table: bouncerTable})
		return nil
	}
	if err := r.each(path, visit); err != nil {
		return err
	}
	if len(f.main) == 0 {
		return fmt.Errorf("%s has no settings under [pgbouncer]; is it PgBouncer's file?", path)
	}
	return nil
}

// readEntry reads a connection string.
func (im *importer) readEntry(entries *[]*entry, header, name, rest, at string, table []group) error {
	e := &entry{name: name, params: section{}}
	if i := slices.IndexFunc(*entries, func(o *entry) bool { return o.name == name }); i >= 0 {
		(*entries)[i].decide(notNeeded, "a later line sets it again")
		*entries = slices.Delete(*entries, i, i+1)
	}
	*entries = append(*entries, e)
	if m := iniQuoted.FindStringSubmatch(rest); m != nil {
		rest = strings.TrimSpace(m[1] + m[2])
	}
	for rest != "" && rest[0] != ';' && rest[0] != '#' {
		m := iniParam.FindStringSubmatch(rest)
		if m == nil {
			return errors.New("expected key=value pairs, with a value in single quotes if it has spaces")
		}
		if !utf8.ValidString(name + m[0]) {
			return errEncoding
		}
		key := strings.ToLower(m[1])
		im.add(e.params, &setting{key: key, label: fmt.Sprintf("[%s] %s %s", header, name, key), at: at, value: strings.ReplaceAll(m[2], "''", "'") + m[3], table: table})
		rest = rest[len(m[0]):]
	}
	return nil
}

// A pgpoolFile is a pgpool.conf. The zero value stands for none.
type pgpoolFile struct {
	dir  string
	main section
}

// Pgpool-II keeps a backslash, but lets it shield a quote.
var pgpoolPair = regexp.MustCompile(`^(\w+)(?:[\s\pZ]*=[\s\pZ]*|\s+)(?:'((?:\\.|''|[^'])*)'|"([^"]*)"|([^'"#]*?))[\s\pZ]*(?:#.*)?$`)

func (im *importer) readPgpool(path string) error {
	f := &im.pgpool
	f.dir, f.main = filepath.Dir(path), section{}
	r := reader{dir: f.dir}
	var visit func(l line, path string) error
	visit = func(l line, path string) error {
		m := pgpoolPair.FindStringSubmatch(l.text)
		if m == nil {
			return errors.New("expected NAME = VALUE, with text in single quotes")
		}
		key, value := strings.ToLower(m[1]), strings.ReplaceAll(m[2], "''", "'")+m[3]+m[4]
		if !utf8.ValidString(value) {
			return errEncoding
		}
		included := under(filepath.Dir(path), value)
		switch key {
		case "include_if_exists":
			if _, err := os.Stat(included); errors.Is(err, fs.ErrNotExist) {
				im.add(section{}, &setting{label: key, at: l.at, fate: notNeeded, why: "the file does not exist"})
				return nil
			}
			fallthrough
		case "include":
			return r.each(included, visit)
		case "include_dir":
			files, err := os.ReadDir(included)
			for _, file := range files {
				if name := file.Name(); err == nil && !file.IsDir() && name[0] != '.' && strings.HasSuffix(name, ".conf") {
					err = r.each(filepath.Join(included, name), visit)
				}
			}
			return err
		}
		im.add(f.main, &setting{key: cmp.Or(renamed[key], key), label: key, at: l.at, value: value, table: pgpoolTable})
		return nil
	}
	if err := r.each(path, visit); err != nil {
		return err
	}
	if len(f.main) == 0 {
		return fmt.Errorf("%s has no settings; is it Pgpool-II's file?", path)
	}
	return nil
}
