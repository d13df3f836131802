package conf

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Each reader in this file declares a key and returns its value. After a
// mistake it returns the default, so that decoding goes on and finds the rest.

const (
	kB = 1 << 10
	mB = 1 << 20
	gB = 1 << 30

	maxCount = 1_000_000
)

// text reads a string. Numbers are refused, as 007 would turn into "7".
func (b *block) text(key, def string) string {
	v, ok := b.eval(key)
	if !ok || !b.isText(key, v) {
		return def
	}
	return v.AsString()
}

func (b *block) isText(key string, v cty.Value) bool {
	switch {
	case v.IsNull() || v.Type() != cty.String:
		b.fail(key, "must be text; put it in double quotes")
	case strings.ContainsRune(v.AsString(), 0):
		b.fail(key, "holds a zero byte; remove it")
	default:
		return true
	}
	return false
}

// required reads a string that has no default.
func (b *block) required(key, example string) string {
	s := b.text(key, "")
	if s == "" {
		b.fail(key, "is required; write, for example, %s = %q", key, example)
	}
	return s
}

// path reads the name of a file, which may be relative to the one that names it.
func (b *block) path(key string) string {
	if s := b.text(key, ""); s != "" {
		return beside(b.attr(key).SrcRange.Filename, s)
	}
	return ""
}

// list reads strings. A lone string is a list of one.
func (b *block) list(key string, def ...string) []string {
	v, ok := b.eval(key)
	if !ok {
		return def
	}
	items := []cty.Value{v}
	if v.Type().IsTupleType() || v.Type().IsListType() {
		items = v.AsValueSlice()
	}
	var list []string
	for _, item := range items {
		if !b.isText(key, item) {
			return def
		}
		list = append(list, item.AsString())
	}
	return list
}

// table reads names and their values, which may be text, numbers or switches.
func (b *block) table(key string) map[string]string {
	v, ok := b.eval(key)
	if !ok {
		return nil
	}
	v, err := convert.Convert(v, cty.Map(cty.String))
	if err != nil {
		b.fail(key, `must be names and values, such as { timezone = "UTC", "app.tenant" = "a" }`)
		return nil
	}
	table := map[string]string{}
	for name, value := range v.AsValueMap() {
		if b.isText(key, value) {
			table[name] = value.AsString()
		}
	}
	return table
}

// restriction is a list that is nil only if the key is not set.
func (b *block) restriction(key string) []string {
	if _, ok := b.eval(key); !ok {
		return nil
	}
	return append([]string{}, b.list(key)...)
}

func choice[T ~string](b *block, key string, def T, choices ...T) T {
	got := T(b.text(key, string(def)))
	if got == def || slices.Contains(choices, got) {
		return got
	}
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	b.fail(key, "cannot be %s; %s", b.quote(key, string(got)), suggest(string(got), names))
	return def
}

// scalar reads a figure, quoted or not, since env() yields only strings.
func scalar[T ~int | ~int64 | bool](b *block, key string, def T, want string, parse func(string) (T, bool)) T {
	v, ok := b.eval(key)
	if !ok {
		return def
	}
	v, err := convert.Convert(v, cty.String)
	if err != nil {
		b.fail(key, "must be %s", want)
		return def
	}
	n, ok := parse(strings.TrimSpace(v.AsString()))
	if !ok {
		b.fail(key, "cannot be %s; it must be %s", b.quote(key, v.AsString()), want)
		return def
	}
	return n
}

// flag reads a switch that is off by default.
func (b *block) flag(key string) bool { return b.flagOr(key, false) }

func (b *block) flagOr(key string, def bool) bool {
	return scalar(b, key, def, "true or false", func(s string) (bool, bool) { return s == "true", s == "true" || s == "false" })
}

// count reads a whole number from least to maxCount.
func (b *block) count(key string, def, least int) int {
	want := "a whole number from " + strconv.Itoa(least) + " to " + strconv.Itoa(maxCount)
	return scalar(b, key, def, want, func(s string) (int, bool) {
		n, err := strconv.Atoi(s)
		return n, err == nil && least <= n && n <= maxCount
	})
}

// size reads bytes, with PostgreSQL's units.
func (b *block) size(key string, def int) int {
	return scalar(b, key, def, `a size from "1kB" to "1GB", such as "64MB"`, func(s string) (int, bool) {
		digits := strings.TrimRight(s, "kKmMgGiB b")
		units := map[string]int{"": 1, "b": 1, "kb": kB, "kib": kB, "mb": mB, "mib": mB, "gb": gB, "gib": gB}
		unit, known := units[strings.ToLower(strings.TrimSpace(s[len(digits):]))]
		n, err := strconv.Atoi(digits)
		return n * unit, known && err == nil && n > 0 && n <= gB/unit && n*unit >= kB
	})
}

// timeout reads a duration where zero means no limit.
func (b *block) timeout(key string, def time.Duration) time.Duration {
	const want = `a duration with its unit (ms, s, m or h), such as "30s", or "0" for no limit`
	return scalar(b, key, def, want, parseDuration)
}

// optionalTimeout returns nil if the key is not set.
func (b *block) optionalTimeout(key string) *time.Duration {
	if d := b.timeout(key, -1); d >= 0 {
		return &d
	}
	return nil
}

// period reads a duration that cannot be zero.
func (b *block) period(key string, def time.Duration) time.Duration {
	const want = `a duration of "1ms" or more, with its unit (ms, s, m or h), such as "2s"`
	return scalar(b, key, def, want, func(s string) (time.Duration, bool) {
		d, ok := parseDuration(s)
		return d, ok && d >= time.Millisecond
	})
}

// parseDuration also takes "5 min", as postgresql.conf does.
func parseDuration(s string) (time.Duration, bool) {
	d, err := time.ParseDuration(strings.NewReplacer(" ms", "ms", " min", "m", "min", "m", " s", "s", " h", "h").Replace(s))
	return d, err == nil && d >= 0
}
