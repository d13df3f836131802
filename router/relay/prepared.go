package relay

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"weak"

	"pgtandem/router/session"
)

// A preparedSet is the prepared statements of a server connection.
//
// Bind and Describe use shared statements, under names of ours, which serve
// every client that prepared the same thing. SQL is never rewritten, so a name
// that it mentions is given the client's meaning first. That is an alias, and it
// is closed when the server passes to another client.
type preparedSet struct {
	shared  map[session.StatementKey]*sharedStatement
	aliases map[string]*session.Statement // nil where in doubt
	unnamed *session.Statement            // nil if it is in doubt, or there is none
	serial  uint64                        // counts requests and names
	kept    keptSet

	// These are about what was sent since the server last owed nothing.
	unconfirmed  []string // the aliases that were changed
	closedShared bool     // all shared statements were closed
}

type sharedStatement struct {
	name        string
	description session.Description             // unknown while it may not exist
	parsedFor   weak.Pointer[session.Statement] // the client's statement that it was last parsed for
	parsedIn    uint64                          // the serial of the request that parsed it, which can use it at once
	usedIn      uint64                          // the serial of the last request that used it
	generation  uint64                          // of the autoprepare.Form that it was parsed for; 0 if it may not exist
}

// placeholder makes a name exist, which is all that DEALLOCATE and the check
// for duplicates need. An empty statement parses even in a failed transaction.
var placeholder = &session.Statement{}

func isOwnName(name string) bool { return strings.HasPrefix(name, ownPrefix) }

func (s *preparedSet) nextSerial() uint64 {
	s.serial++
	return s.serial
}

// matching returns the shared statement for key, if the server has described it
// just as the client's was.
func (s *preparedSet) matching(key session.StatementKey, d session.Description) *sharedStatement {
	if shared := s.shared[key]; shared != nil && d.Known() && shared.description == d {
		return shared
	}
	return nil
}

// replace returns a new entry for key, and whether the server has a statement of
// that name to close first. The old entry is not used again, since an answer may be
// on its way for it.
func (s *preparedSet) replace(key session.StatementKey) (shared *sharedStatement, existed bool) {
	if s.shared == nil {
		s.shared = map[session.StatementKey]*sharedStatement{}
	}
	old := s.shared[key]
	if old != nil {
		shared = &sharedStatement{name: old.name}
	} else {
		shared = &sharedStatement{name: ownPrefix + strconv.FormatUint(s.nextSerial(), 10)}
	}
	s.shared[key] = shared
	return shared, old != nil
}

// evict forgets the least recently used tenth if there are more than limit, and
// returns their names.
func (s *preparedSet) evict(limit int) (names []string) {
	if len(s.shared) <= limit {
		return nil
	}
	keys := slices.SortedFunc(maps.Keys(s.shared), func(a, b session.StatementKey) int { return cmp.Compare(s.shared[a].usedIn, s.shared[b].usedIn) })
	for _, key := range keys[:len(keys)-limit+limit/10] {
		names = append(names, s.shared[key].name)
		delete(s.shared, key)
	}
	return names
}

func (s *preparedSet) deallocateAll() { s.shared, s.aliases, s.kept = nil, nil, 0 }

// known counts the statements under our names that the server is known to have made.
func (s *preparedSet) known() int {
	n := s.kept.len()
	for _, shared := range s.shared {
		if shared.description.Known() {
			n++
		}
	}
	return n
}

func (s *preparedSet) hasAlias(name string) bool {
	_, ok := s.aliases[name]
	return ok
}

// confirm records that the server has answered all that it was sent, so no error can skip any of it.
func (s *preparedSet) confirm() { s.unconfirmed, s.closedShared = nil, false }

// doubt forgets what an error may have made the server skip.
func (s *preparedSet) doubt() {
	s.unnamed = nil
	for _, name := range s.unconfirmed {
		s.setAlias(name, nil)
	}
	s.unconfirmed = nil
}

// doubtOwn has the statements of forms and of labels parsed again before their next use. Call it after
// an error that may have come from one of them.
func (s *preparedSet) doubtOwn() {
	s.kept.forget(session.LabelSQL[:]...)
	for _, shared := range s.shared {
		shared.generation = 0
	}
}

// forget puts a name in doubt, since the client is closing it.
func (s *preparedSet) forget(name string) {
	if name == "" {
		s.unnamed = nil
	} else if _, ok := s.aliases[name]; ok {
		s.aliases[name] = nil
	}
}

func (s *preparedSet) setAlias(name string, st *session.Statement) {
	if s.aliases == nil {
		s.aliases = map[string]*session.Statement{}
	}
	s.aliases[name] = st
}
