package conf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// An IdentRule is one line of a pg_ident.conf. It lets a system account, or a
// certificate's common name, log in as a user.
type IdentRule struct {
	system, user HBAName
	// Each of these is nil unless its field begins with a slash.
	systemPattern, userPattern *regexp.Regexp
}

const firstGroup = `\1`

// Permits reports whether system may log in as user, who is a member of roles.
func (r *IdentRule) Permits(system, user string, roles ...string) bool {
	match := r.match(system)
	switch {
	case match == nil:
		return false
	case r.userPattern != nil:
		return r.userPattern.MatchString(user)
	case r.substitutes(): // the result is a plain name, even if it reads "all"
		return user == strings.ReplaceAll(r.user.Text, firstGroup, match[1])
	}
	return r.user.coversUser(user, roles)
}

// NeedsRoles reports whether the answer of Permits for system depends on the roles.
func (r *IdentRule) NeedsRoles(system string) bool { return r.user.isGroup() && r.match(system) != nil }

// match returns nil if the rule is not for system, and otherwise the match and its groups.
func (r *IdentRule) match(system string) []string {
	if r.systemPattern != nil {
		return r.systemPattern.FindStringSubmatch(system)
	} else if r.system.Text == system {
		return []string{system}
	}
	return nil
}

func (r *IdentRule) substitutes() bool {
	return r.systemPattern != nil && r.userPattern == nil && !r.user.isGroup() && strings.Contains(r.user.Text, firstGroup)
}

// identMaps returns the rules of a pg_ident.conf by the names of their maps.
func (r *fileReader) identMaps(path string) map[string][]IdentRule {
	maps := map[string][]IdentRule{}
	r.recordsWithIncludes(path, Place{File: path}, func(at Place, fields []field) {
		if rule, err := parseIdentRule(fields); err != nil {
			r.fail(at, "%v", err)
		} else {
			maps[fields[0].word()] = append(maps[fields[0].word()], rule)
		}
	})
	return maps
}

func parseIdentRule(fields []field) (rule IdentRule, err error) {
	if len(fields) != 3 || slices.ContainsFunc(fields, func(f field) bool { return f.word() == "" }) {
		return rule, errors.New("write MAP SYSTEM-NAME USER, with double quotes around a field that has a comma or a space")
	}
	rule.system, rule.user = fields[1][0], fields[2][0]
	if rule.systemPattern, err = compileIdentField(rule.system); err != nil {
		return rule, err
	}
	if rule.userPattern, err = compileIdentField(rule.user); err != nil {
		return rule, err
	}
	if rule.substitutes() && rule.systemPattern.NumSubexp() == 0 {
		return rule, errors.New(`\1 needs a group in parentheses in the regular expression`)
	}
	return rule, nil
}

// compileIdentField returns nil for a field that is no regular expression.
func compileIdentField(n HBAName) (*regexp.Regexp, error) {
	text, ok := strings.CutPrefix(n.Text, "/")
	if !ok {
		return nil, nil
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, fmt.Errorf("the regular expression cannot be used: %w", err)
	}
	return pattern, nil
}
