package login

import (
	"errors"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/router/session"
)

func TestWhenACachedAnswerServes(t *testing.T) {
	const s = time.Second
	cached := answer{Profile: new(session.Profile), moment: moment{at: s, logins: 5}, version: 2, expires: 50 * s}
	for name, c := range map[string]struct {
		demand
		refusedAt     time.Duration
		usable, probe bool
	}{
		"nothing has changed":     {demand{moment{at: 2 * s, logins: 5}, 2, 30 * s}, 0, true, false},
		"it is old":               {demand{moment{at: 40 * s, logins: 5}, 2, 30 * s}, 0, true, true},
		"a role has changed":      {demand{moment{at: 2 * s, logins: 6}, 2, 30 * s}, 0, false, true},
		"a login found new facts": {demand{moment{at: 2 * s, logins: 5}, 3, 30 * s}, 0, false, true},
		"the password is over":    {demand{moment{at: 50 * s, logins: 5}, 2, time.Hour}, 0, false, true},
		"a refusal overtook it":   {demand{moment{at: 3 * s, logins: 5}, 2, 30 * s}, 2 * s, false, true},
	} {
		var ps profiles
		_, f, _ := ps.find("", demand{})
		ps.expire(c.refusedAt)
		ps.land("", f, cached)
		p, _, mine := ps.find("", c.demand)
		testkit.MustEqual(t, name+": usable", p != nil, c.usable)
		testkit.MustEqual(t, name+": a probe", mine, c.probe)
	}
}

func TestOnlyLoginsWithTheSameSettingsShareAProbe(t *testing.T) {
	var ps profiles
	_, first, _ := ps.find("a", demand{})
	_, second, mine := ps.find("a", demand{})
	testkit.MustEqual(t, "the same settings", second == first && !mine, true)
	_, _, mine = ps.find("b", demand{})
	testkit.MustEqual(t, "other settings", mine, true)
}

func TestHistoryOfFacts(t *testing.T) {
	var h history
	for _, c := range []struct {
		what    string
		setup   string
		began   moment
		current bool
		version uint64
	}{
		{"the first login", "super", moment{at: 1}, true, 1},
		{"the same again", "super", moment{at: 2}, true, 1},
		{"demoted", "plain", moment{at: 4}, true, 2},
		{"a slow login from before that", "super", moment{at: 3}, false, 2},
		{"after a reload", "plain", moment{at: 6, reloads: 1}, true, 3},
		{"a slow login from before the reload", "plain", moment{at: 5}, false, 3},
	} {
		version, err := h.record(&facts{role: "10", setup: c.setup}, c.began)
		testkit.Must(t, err)
		testkit.MustEqual(t, c.what, h.version.Load(), c.version)
		testkit.MustEqual(t, c.what+": current", version == c.version, c.current)
	}
	for _, role := range []string{"11", "10"} {
		_, err := h.record(&facts{role: role}, moment{at: 7})
		testkit.MustEqual(t, "replaced for good", errors.Is(err, ErrRoleReplaced), true)
	}
}
