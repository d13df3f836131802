package migrate

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// An expr is HCL source. Users' text becomes one only through str.
type expr string

func str(s string) expr { return expr(hclwrite.TokensForValue(cty.StringVal(s)).Bytes()) }

// num stays within what a count may be.
func num(n int) expr { return expr(strconv.Itoa(min(n, 1_000_000))) }

func strs(items []string) expr {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = string(str(item))
	}
	return expr("[" + strings.Join(quoted, ", ") + "]")
}

func table(values map[string]string) expr {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, string(str(name)+" = "+str(values[name])))
	}
	return expr("{ " + strings.Join(pairs, ", ") + " }")
}

func span(d time.Duration) expr {
	if d == 0 {
		return str("0")
	}
	return str(strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(max(d, time.Millisecond).String()))
}

func env(name, def string) expr { return "env(" + str(name) + ", " + str(def) + ")" }

// A block is part of the output.
type block struct {
	header   string
	note     string
	attrs    []attr
	children []*block
}

type attr struct {
	key   string
	value expr
	note  string
	from  []*setting
}

func newBlock(kind string, name ...string) *block {
	for _, n := range name {
		kind += " " + string(str(n))
	}
	return &block{header: kind}
}

func (b *block) child(kind string, name ...string) *block {
	c := newBlock(kind, name...)
	b.children = append(b.children, c)
	return c
}

// set writes a key, and names the settings that it translates.
func (b *block) set(key string, value expr, from ...*setting) { b.explain(key, value, "", from...) }

// explain is set with a comment above the key.
func (b *block) explain(key string, value expr, note string, from ...*setting) {
	b.attrs = append(b.attrs, attr{key, value, note, from})
}

func (b *block) empty() bool { return len(b.attrs)+len(b.children) == 0 }

// text writes the block. remark words the comment that follows a key.
func (b *block) text(w *strings.Builder, remark func([]*setting) string) {
	if b == nil || b.empty() {
		return
	}
	comment(w, "", b.note)
	w.WriteString(b.header + " {\n")
	for _, a := range b.attrs {
		comment(w, "", a.note)
		fmt.Fprintf(w, "%s = %s%s\n", a.key, a.value, remark(a.from))
	}
	for _, c := range b.children {
		c.text(w, remark)
	}
	w.WriteString("}\n")
}

// credit names a key's sources and marks them as translated, so that no setting
// counts as such unless the output names it.
func credit(from []*setting) string {
	var sources []string
	for _, s := range from {
		if s != nil && s.fate <= translated {
			s.fate = translated
			sources = append(sources, strings.TrimSpace(s.at+" "+s.label[strings.LastIndexByte(s.label, ' ')+1:]))
		}
	}
	if len(sources) == 0 {
		return ""
	}
	return " # " + printable(strings.Join(slices.Compact(sources), ", "))
}

// comment wraps text, and puts bullet before its first line.
func comment(w *strings.Builder, bullet, text string) {
	const width = 110
	row := ""
	for word := range strings.FieldsSeq(printable(text)) {
		if row != "" && len(row)+len(word) > width {
			w.WriteString("#" + bullet + row + "\n")
			row, bullet = "", strings.Repeat(" ", len(bullet))
		}
		row += " " + word
	}
	if row != "" {
		w.WriteString("#" + bullet + row + "\n")
	}
}

// printable keeps a name from ending a comment or steering a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
}
