package conf

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Logins are the users and rules, as auth_file, hba_file and ident_file were at one time.
type Logins struct {
	Users     map[string]*User
	HBA       []HBARule
	IdentMaps map[string][]IdentRule // by name

	inAuthFile map[string]Secret
}

// Defines reports whether a user has a password in its block, or a line in auth_file. Such a user is never looked up.
func (l Logins) Defines(user string) bool {
	_, listed := l.inAuthFile[user]
	return listed || l.Users[user] != nil && l.Users[user].Password != ""
}

// OnlyLimits reports whether a user's block is there for its limits, and says nothing of how the user logs in.
func (l Logins) OnlyLimits(user string) bool {
	u := l.Users[user]
	return u != nil && !l.Defines(user) && u.PasswordCommand == "" && u.hasLimits()
}

// MayLookUp reports whether auth_query may say who a user is, for a login by that method. An otherwise
// empty block forbids it, which is how a user is confined to methods such as peer.
func (l Logins) MayLookUp(user string, method Auth) bool {
	u := l.Users[user]
	return u == nil || l.OnlyLimits(user) || !l.Defines(user) && u.PasswordCommand != "" && method.ChecksPassword()
}

// HasGroups reports whether some rule names a +group.
func (l Logins) HasGroups() bool {
	for _, rules := range l.IdentMaps {
		if slices.ContainsFunc(rules, func(r IdentRule) bool { return r.user.isGroup() }) {
			return true
		}
	}
	return slices.ContainsFunc(l.HBA, func(r HBARule) bool { return slices.ContainsFunc(r.Users, HBAName.isGroup) })
}

// Logins returns those of Load, or of the last RefreshLogins that found a change.
func (c *Config) Logins() Logins {
	if c.files == nil {
		return Logins{Users: c.Users, HBA: c.Front.HBA}
	}
	return *c.files.current.Load()
}

// Password returns a user's password according to Logins, or "".
func (c *Config) Password(user string) Secret {
	if u := c.Logins().Users[user]; u != nil {
		return u.Password
	}
	return ""
}

// HasPasswordInBlock reports whether a user's own block has a password, whatever auth_file says.
func (c *Config) HasPasswordInBlock(user string) bool {
	blocks := c.Users
	if c.files != nil {
		blocks = c.files.blocks
	}
	return blocks[user] != nil && blocks[user].Password != ""
}

// loginFiles is the one part of a Config that changes.
type loginFiles struct {
	blocks  map[string]*User
	current atomic.Pointer[Logins]

	mu         sync.Mutex
	read, seen map[string]stamp // at the last reading, and at the last look
}

// RefreshLogins reads auth_file, hba_file and ident_file again if they have changed, and have
// then stayed as they are since the call before. After an error, which it returns
// once for each change, Logins is as it was.
func (c *Config) RefreshLogins() (changed bool, err error) {
	f := c.files
	if f == nil {
		return false, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.seen
	if f.seen = restamp(f.read); maps.Equal(f.seen, f.read) || !maps.Equal(f.seen, before) {
		return false, nil
	}
	var r fileReader
	logins := f.load(&r, &c.Front)
	if !maps.Equal(restamp(r.stamps), r.stamps) {
		return false, nil // somebody is writing
	}
	if path := c.Front.AuthFile; path != "" && r.stamps[path].size == 0 && f.read[path].size > 0 && r.mistakes == nil {
		r.fail(Place{File: path}, "the file has become empty; reload if that is meant")
	}
	if f.read = r.stamps; r.mistakes != nil {
		return false, errors.Join(r.errors()...)
	}
	f.current.Store(logins)
	return true, nil
}

func restamp(old map[string]stamp) map[string]stamp {
	stamps := make(map[string]stamp, len(old))
	for path := range old {
		stamps[path] = stampOf(path)
	}
	return stamps
}

func (f *loginFiles) load(r *fileReader, front *Front) *Logins {
	logins := &Logins{Users: maps.Clone(f.blocks)}
	if front.AuthFile != "" {
		logins.inAuthFile = r.userList(front.AuthFile)
		for name, password := range logins.inAuthFile {
			u := *cmp.Or(f.blocks[name], &User{Name: name})
			u.Password = cmp.Or(u.Password, password)
			logins.Users[name] = &u
		}
	}
	if front.HBAFile == "" {
		return logins
	}
	known := len(r.mistakes)
	logins.HBA = r.hba(front.HBAFile)
	if len(logins.HBA) == 0 && len(r.mistakes) == known {
		r.fail(Place{File: front.HBAFile}, "the file has no rules, so nobody could log in")
	}
	if front.IdentFile != "" {
		logins.IdentMaps = r.identMaps(front.IdentFile)
	}
	for i, rule := range logins.HBA {
		if rule.Method == AuthTrust {
			logins.HBA[i].Method = front.HBATrustAs
		}
		// A map without lines is no mistake, or removing its last line would leave that line in force.
		if rule.IdentMap != "" && front.IdentFile == "" {
			r.fail(rule.At, "map= needs an ident_file in the front block")
		}
		if (rule.Method == AuthCert || rule.ClientCert != "") && !front.checksCertificates() {
			r.fail(rule.At, "checking a client's certificate needs a front tls block with cert_file, key_file and ca_file")
		}
	}
	return logins
}

// addLoginFiles reads auth_file and hba_file, once the user blocks are known.
func (c *Config) addLoginFiles(l *loader) {
	if c.Front.AuthFile == "" && c.Front.HBAFile == "" {
		return
	}
	var r fileReader
	c.files = &loginFiles{blocks: c.Users}
	logins := c.files.load(&r, &c.Front)
	c.files.current.Store(logins)
	c.files.read, c.Users, c.Front.HBA = r.stamps, logins.Users, logins.HBA
	for _, m := range r.mistakes {
		l.files = append(l.files, m.at.Filename)
	}
	l.mistakes = append(l.mistakes, r.mistakes...)
}
