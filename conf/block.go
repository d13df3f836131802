package conf

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// A block is one HCL block, merged over all files and not yet evaluated.
//
// There is no separate schema: a block remembers which keys and nested blocks
// it was asked for, and whatever else it holds is unknown. So a decoder must
// ask for every key, whatever the values of the others.
type block struct {
	loader   *loader
	parent   *block
	kind     string
	labels   []string
	at       hcl.Range              // its last header, or its parent's if no file has it
	written  bool                   // some file has it
	attrs    []*hclsyntax.Attribute // of two with one name, the later counts
	children []*block

	keys     []string        // asked for
	kinds    []string        // of nested blocks asked for
	accepted bool            // asked for, and rightly labelled
	failed   map[string]bool // keys that already have a mistake
}

func (b *block) merge(body *hclsyntax.Body) {
	b.written = true
	b.attrs = slices.AppendSeq(b.attrs, maps.Values(body.Attributes))
	seen := map[*block]bool{}
	for _, src := range body.Blocks {
		c := b.find(src.Type, src.Labels)
		if seen[c] {
			b.loader.report(src.DefRange(), fmt.Sprintf(
				"%s is already defined on line %d; join the two blocks, or rename one", c, c.at.Start.Line))
		}
		seen[c] = true
		c.at = src.DefRange()
		c.merge(src.Body)
	}
}

// find returns a nested block, adding an empty one if need be.
func (b *block) find(kind string, labels []string) *block {
	for _, c := range b.children {
		if c.kind == kind && slices.Equal(c.labels, labels) {
			return c
		}
	}
	c := &block{loader: b.loader, parent: b, kind: kind, labels: labels, at: b.at}
	b.children = append(b.children, c)
	return c
}

// child returns the nested block of a kind that has no name. If no file has
// it, it is empty and yields defaults.
func (b *block) child(kind string) *block {
	b.kinds = append(b.kinds, kind)
	for _, c := range b.children {
		if c.kind == kind && len(c.labels) > 0 {
			c.fail("", "takes no name; write %s { ... }", kind)
		}
	}
	c := b.find(kind, nil)
	c.accepted = true
	return c
}

// named returns the nested blocks of a kind that has names, in file order.
func (b *block) named(kind string) []*block {
	b.kinds = append(b.kinds, kind)
	var found []*block
	for _, c := range b.children {
		switch {
		case c.kind != kind:
		case len(c.labels) != 1 || c.labels[0] == "":
			c.fail("", `needs one name; write %s "NAME" { ... }`, kind)
		default:
			c.accepted = true
			found = append(found, c)
		}
	}
	return found
}

func (b *block) name() string { return b.labels[0] }

// String names the block as the files do: cluster "main" node "a".
func (b *block) String() string {
	if b.parent == nil {
		return ""
	}
	s := b.parent.String() + " " + b.kind
	for _, label := range b.labels {
		s += fmt.Sprintf(" %q", label)
	}
	return strings.TrimSpace(s)
}

func (b *block) attr(key string) *hclsyntax.Attribute {
	for _, a := range slices.Backward(b.attrs) {
		if a.Name == key {
			return a
		}
	}
	return nil
}

// fail reports a mistake in a key, or in the block itself if key is empty.
// Only a key's first mistake counts, since later ones follow from it.
func (b *block) fail(key, format string, args ...any) {
	if key != "" && b.failed[key] {
		return
	}
	if b.failed == nil {
		b.failed = map[string]bool{}
	}
	b.failed[key] = true
	at := b.at
	if a := b.attr(key); a != nil {
		at = a.Expr.Range()
	}
	b.report(at, strings.TrimSpace(key+" "+fmt.Sprintf(format, args...)))
}

func (b *block) report(at hcl.Range, text string) {
	if b.parent != nil {
		text = b.String() + ": " + text
	}
	b.loader.report(at, text)
}

// rejectUnknown reports all that the decoder did not ask for.
func (b *block) rejectUnknown() {
	for _, a := range b.attrs {
		switch {
		case slices.Contains(b.keys, a.Name):
		case slices.Contains(b.kinds, a.Name):
			b.report(a.NameRange, a.Name+` is a block; write it with braces and without "="`)
		default:
			b.report(a.NameRange, fmt.Sprintf("unknown key %q; %s", a.Name, b.advise(a.Name)))
		}
	}
	for _, c := range b.children {
		switch {
		case c.accepted:
			c.rejectUnknown()
		case slices.Contains(b.kinds, c.kind): // wrongly labelled, and reported
		case slices.Contains(b.keys, c.kind):
			b.report(c.at, fmt.Sprintf("%s is a key; write %[1]s = VALUE", c.kind))
		default:
			b.report(c.at, fmt.Sprintf("unknown block %q; %s", c.kind, b.advise(c.kind)))
		}
	}
}

// advise guesses what was meant by a name that b does not know.
func (b *block) advise(name string) string {
	if homes := b.loader.root.homes(name); len(homes) > 0 {
		slices.Sort(homes)
		return "it belongs " + strings.Join(slices.Compact(homes), " or ")
	}
	return suggest(name, slices.Concat(b.keys, b.kinds))
}

// homes lists the places, from b down, where name is known.
func (b *block) homes(name string) []string {
	var homes []string
	if slices.Contains(b.keys, name) || slices.Contains(b.kinds, name) {
		if b.parent == nil {
			return []string{"at the top level"}
		}
		homes = append(homes, "in the "+b.kind+" block")
	}
	for _, c := range b.children {
		homes = append(homes, c.homes(name)...)
	}
	return homes
}

// suggest names the choice that got is a likely slip for, or else all of them.
func suggest(got string, choices []string) string {
	got = strings.ToLower(got)
	best, least := "", max(2, len(got)/3)+1
	for _, c := range choices {
		d := levenshtein.Distance(got, strings.ToLower(c), nil)
		if len(got) > 3 && len(c) > 3 && (strings.Contains(c, got) || strings.Contains(got, c)) {
			d = min(d, 2)
		}
		if d < least {
			best, least = c, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "expected one of " + strings.Join(choices, ", ")
}
