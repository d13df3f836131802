package conf

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func manual(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../docs/configuration.md")
	testkit.Must(t, err)
	return string(text)
}

// documented maps each key in the manual, such as cluster.node.weight, to its Default cell.
func documented(t *testing.T) map[string]string {
	heading, row := regexp.MustCompile("^## `([a-z_.]+)`"), regexp.MustCompile("^\\| `([a-z_]+)` \\| (.+?) \\|")
	keys, section := map[string]string{}, ""
	for line := range strings.Lines(manual(t)) {
		if m := heading.FindStringSubmatch(line); m != nil {
			section = m[1]
		} else if m := row.FindStringSubmatch(line); m != nil {
			keys[section+"."+m[1]] = m[2]
		}
	}
	return keys
}

func TestManualListsEveryKey(t *testing.T) {
	l := newLoader("a.hcl")
	l.add("a.hcl", []byte(minimal))
	decode(l.root)
	known := map[string]bool{}
	var walk func(b *block, prefix string)
	walk = func(b *block, prefix string) {
		for _, key := range b.keys {
			known[prefix+key] = true
		}
		for _, kind := range b.kinds {
			i := slices.IndexFunc(b.children, func(c *block) bool { return c.kind == kind })
			if i < 0 {
				t.Fatalf("add a %s block to minimal, so that its keys are checked", prefix+kind)
			}
			walk(b.children[i], prefix+kind+".")
		}
	}
	walk(l.root, "")
	equal(t, slices.Sorted(maps.Keys(documented(t))), slices.Sorted(maps.Keys(known)))
}

func TestManualGivesTheRealDefaults(t *testing.T) {
	labels := map[string]string{"cluster": `"main"`, "node": `"a"`, "database": `"app"`, "user": `"app"`, "application": `"psql"`}
	want := mustOverlay(t, "")
	for key, cell := range documented(t) {
		// A front.tls block cannot be empty; TestTLS covers its defaults.
		if !strings.HasPrefix(cell, "`") || strings.HasPrefix(key, "front.tls.") {
			continue
		}
		path := strings.Split(key, ".")
		src := path[len(path)-1] + " = " + strings.Trim(cell, "`")
		if key == "database.pool_size" { // which is a cap once it is written
			src += "\npinned_beyond_pool = true"
		}
		for _, kind := range slices.Backward(path[:len(path)-1]) {
			src = kind + " " + labels[kind] + " {\n" + src + "\n}"
		}
		if !reflect.DeepEqual(mustOverlay(t, src), want) {
			t.Errorf("the default of %s is not %s", key, cell)
		}
	}
}

func TestManualExampleLoads(t *testing.T) {
	t.Setenv("APP_PASSWORD", "hunter2")
	example := regexp.MustCompile("(?s)```hcl\n(.*?)```").FindStringSubmatch(manual(t))[1]
	cfg, err := Parse("example.hcl", []byte(example))
	testkit.Must(t, err)
	equal(t, len(cfg.Clusters["main"].Nodes), 3)
	equal(t, cfg.Users["app"].Password, "hunter2")
}
