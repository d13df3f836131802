package classify

import (
	"slices"
	"strings"
	"testing"
)

func TestMentionedSettings(t *testing.T) {
	long := "app." + strings.Repeat("x", 'A'-len("app."))
	for _, e := range []struct {
		text   string
		quoted bool
		want   string
	}{
		{`SET SESSION App.Tenant = 1; set local work_mem = 2; RESET "a.b"`, false, "app.tenant work_mem a.b"},
		{`execute 'select pg_catalog.set_config(''a.b'', current_setting(E''c.d''), false)'`, false, "a.b c.d"},
		{`plpy.execute("set a.b = 1")`, false, "a.b"},
		{`select offset_of(a.b), settle c.d, 'e.f'`, false, ""},
		{`select f('a.b', 'word', '1.5', c.d)`, true, "a.b"},
		{"\x00\x00\x00\x03a.b\x00\x00\x00A" + long + "\x00\x00\x00\x04word", true, "a.b " + long},
		{"\x00\x00\x00A", true, ""},
		{"set " + strings.Repeat("x", 200), false, ""},
	} {
		if got := strings.Join(slices.Collect(MentionedSettings([]byte(e.text), e.quoted)), " "); got != e.want {
			t.Errorf("%q: got %q, want %q", e.text, got, e.want)
		}
	}
}

func TestReadsClock(t *testing.T) {
	for sql, want := range map[string]bool{
		`select 'now'::timestamptz`:              true,
		`select 'a', date ' Tomorrow '`:          true,
		`select timestamp 'yesterday 10:00'`:     true,
		`select timestamp '10:00 today'`:         true,
		`select '[today,)'::daterange`:           true,
		`select '[2000-01-01,today)'::daterange`: true,
		`select '{"now"}'::timestamp[]`:          true,
		`select $$now$$::timestamp`:              true,
		`select E'it\'s', 'now'::date`:           true,
		`select now(), today from t`:             false,
		`select 'a', now(), 'b'`:                 false,
		`select 'nowhere', 'snow'`:               false,
		`select '`:                               false,
	} {
		if got := ReadsClock([]byte(sql)); got != want {
			t.Errorf("%s: got %v", sql, got)
		}
	}
}
