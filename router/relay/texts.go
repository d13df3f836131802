package relay

import (
	"sync"

	"pgtandem/pipeline/memory"
	"pgtandem/router/session"
)

// statementTexts counts the memory of all clients' prepared statements. Named statements
// with equal texts share one copy, so each text counts once. It implements session.Account.
type statementTexts struct {
	account *memory.Account

	mu    sync.Mutex
	texts map[string]sharedText
}

type sharedText struct{ users, size int }

// NewStatementAccount returns what counts prepared statements in account.
func NewStatementAccount(account *memory.Account) session.Account {
	return &statementTexts{account: account, texts: map[string]sharedText{}}
}

// Count implements session.Account.
func (s *statementTexts) Count(st *session.Statement, sign int) {
	if st.Name == "" {
		s.account.Add(sign * st.Size())
		return
	}
	bytes := st.Size() - len(st.Text)
	s.mu.Lock()
	text := s.texts[st.Text]
	if text.users == 0 {
		text.size = len(st.Text) + st.Query.Size()
		bytes += text.size
	}
	text.users += sign
	if text.users > 0 {
		s.texts[st.Text] = text
	} else {
		delete(s.texts, st.Text)
		bytes += text.size
	}
	s.mu.Unlock()
	s.account.Add(sign * bytes)
}
