package memory

import "runtime"

// Shares is the process's memory, divided by use. What they leave is for
// connections, small requests and garbage.
type Shares struct {
	Limit int // of the process

	// Messages is for what is on its way between clients and servers, and includes
	// the two accounts.
	Messages      *Budget
	Statements    *Account // prepared ones
	Notifications *Account
	// Parsing is apart, so that statements that wait for it cannot have used it up.
	Parsing *Budget
}

// Divide shares out limit bytes, of which caches are spoken for.
func Divide(limit, caches int) Shares {
	messages := NewBudget(max(limit/2-caches, limit/8))
	return Shares{
		Limit:         limit,
		Messages:      messages,
		Statements:    &Account{budget: messages, limit: messages.limit / 2},
		Notifications: &Account{budget: messages, limit: messages.limit / 4},
		Parsing:       NewBudget(limit / 5),
	}
}

// MakeRoom precedes an allocation that has been reserved for. The collector learns
// of one only afterwards, so a very large one would come on top of the garbage whose
// place it was given. The call then takes as long as a collection.
func (s Shares) MakeRoom(bytes int) {
	if bytes >= s.Limit/16 {
		runtime.GC()
	}
}

// HeapLimit returns what the garbage collector should keep the process within. It
// does not see the program's code, or the C heap and stacks of the SQL parser.
func HeapLimit(limit int) int { return limit / 5 * 4 }
