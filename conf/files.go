package conf

import (
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// DecodeText returns a file's text as UTF-8, without a byte order mark, and with
// "\n" for any line ending.
func DecodeText(src []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(toUTF8(src)))
}

// A Place is a line of a file, or the whole file if Line is 0.
type Place struct {
	File string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// A stamp changes when its file does. That of a missing file is zero.
type stamp struct {
	modified, size int64
	mode           os.FileMode
}

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	return stamp{info.ModTime().UnixNano(), info.Size(), info.Mode()}
}

// A fileReader reads the files that are not HCL, and collects their mistakes.
type fileReader struct {
	stamps   map[string]stamp // of each path that it has looked at, from before the reading
	mistakes []mistake
	open     []string // the files that include the one at hand
}

func (r *fileReader) fail(at Place, format string, args ...any) {
	r.mistakes = append(r.mistakes, mistake{hcl.Range{Filename: at.File, Start: hcl.Pos{Line: at.Line, Column: 1}}, fmt.Sprintf(format, args...)})
}

func (r *fileReader) errors() (errs []error) {
	for _, m := range r.mistakes {
		errs = append(errs, m)
	}
	return errs
}

func (r *fileReader) watch(path string) {
	if r.stamps == nil {
		r.stamps = map[string]stamp{}
	}
	r.stamps[path] = stampOf(path)
}

// lines reads a file that is named at from.
func (r *fileReader) lines(path string, from Place) []string {
	r.watch(path)
	src, err := os.ReadFile(path)
	if err != nil {
		r.fail(from, "cannot read %s: %v", path, withoutPath(err))
	}
	text := DecodeText(src)
	if strings.ContainsRune(text, 0) {
		r.fail(Place{File: path}, "the file holds zero bytes; save it as UTF-8")
		return nil
	}
	return strings.Split(text, "\n")
}
