package conf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Load reads the files in order; a later one overrides an earlier one
// attribute by attribute. The error lists every mistake, one on a line, as
// "file:line:column: message", and never holds a password.
func Load(paths ...string) (*Config, error) {
	if len(paths) == 0 {
		return nil, errors.New("no configuration file given")
	}
	l := newLoader(paths[0])
	for _, path := range paths {
		src, err := os.ReadFile(path)
		if err != nil {
			l.files = append(l.files, path)
			l.unreadable = true
			l.report(hcl.Range{Filename: path}, "cannot read the file: "+withoutPath(err).Error())
			continue
		}
		l.add(path, src)
	}
	return l.finish()
}

// Parse is Load for one file that is already in memory. Relative paths in it
// start at the directory of name.
func Parse(name string, src []byte) (*Config, error) {
	l := newLoader(name)
	l.add(name, src)
	return l.finish()
}

// A loader merges files into one tree of blocks and collects their mistakes.
type loader struct {
	root       *block
	files      []string
	mistakes   []mistake
	unreadable bool // a file is missing from the tree, so checking the tree would mislead
}

type mistake struct {
	at   hcl.Range // without a line when it concerns a whole file
	text string
}

func (m mistake) Error() string {
	if m.at.Start.Line == 0 {
		return m.at.Filename + ": " + m.text
	}
	return fmt.Sprintf("%s:%d:%d: %s", m.at.Filename, m.at.Start.Line, m.at.Start.Column, m.text)
}

func newLoader(first string) *loader {
	l := &loader{}
	l.root = &block{loader: l, at: hcl.Range{Filename: first}}
	return l
}

func (l *loader) report(at hcl.Range, text string) {
	l.mistakes = append(l.mistakes, mistake{at, text})
}

func (l *loader) add(name string, src []byte) {
	l.files = append(l.files, name)
	src = []byte(DecodeText(src))
	file, diags := hclsyntax.ParseConfig(src, name, hcl.InitialPos)
	if body, ok := file.Body.(*hclsyntax.Body); ok && !diags.HasErrors() {
		l.root.merge(body)
		return
	}
	l.unreadable = true
	lines := bytes.Split(src, []byte("\n"))
	last := 0
	for _, d := range diags {
		at := *cmp.Or(d.Subject, &hcl.Range{Filename: name, Start: hcl.InitialPos})
		if at.Start.Line != last { // further complaints about a line follow from its first
			last = at.Start.Line
			l.report(at, syntaxMessage(d, lines[min(last, len(lines))-1]))
		}
	}
}

const quotingHint = `write the value in double quotes on one line, with \\ for \, \" for ", $${ for ${ and %%{ for %{`

var (
	aboutStrings  = regexp.MustCompile(`(?i)escape|template|directive|interpolation`)
	invisible     = regexp.MustCompile(`[^\pL\pM\pN\pP\pS \t]`)
	namesPassword = regexp.MustCompile(`(?i)pas+w|ldap_options`)
	quotesAWord   = regexp.MustCompile(`"[^" ]*[\pL\d][^" ]*"`)
)

// syntaxMessage words the parser's complaint about a line. Some details quote
// the source, which is left out where it may be part of a password.
func syntaxMessage(d *hcl.Diagnostic, line []byte) string {
	switch {
	case d.Summary == "Invalid character" && invisible.Match(line):
		return "this line holds an invisible character, such as a no-break space or a colour code; type it again"
	case d.Summary == "Attribute redefined":
	case aboutStrings.MatchString(d.Summary):
		return "invalid string: " + quotingHint
	case namesPassword.Match(line) && quotesAWord.MatchString(d.Detail):
		return d.Summary + ": " + quotingHint
	}
	return d.Summary + ": " + oneLine(d.Detail)
}

func (l *loader) finish() (*Config, error) {
	var cfg *Config
	if !l.unreadable {
		cfg = decode(l.root)
		l.root.rejectUnknown()
	}
	if len(l.mistakes) == 0 {
		return cfg, nil
	}
	slices.SortStableFunc(l.mistakes, func(a, b mistake) int {
		return cmp.Or(
			slices.Index(l.files, a.at.Filename)-slices.Index(l.files, b.at.Filename),
			a.at.Start.Byte-b.at.Start.Byte)
	})
	errs := make([]error, len(l.mistakes))
	for i, m := range l.mistakes {
		errs[i] = m
	}
	return nil, errors.Join(errs...)
}

// toUTF8 drops a byte order mark, and converts the UTF-16 that one announces.
func toUTF8(src []byte) []byte {
	if out, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), src); err == nil {
		return out
	}
	return src
}

func oneLine(s string) string { return strings.Join(strings.Fields(s), " ") }

// withoutPath keeps only the cause of a file error.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
