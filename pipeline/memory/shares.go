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
	// Parsing is separate from Messages. Otherwise the statements that wait to be
	// parsed could hold all the memory that parsing needs.
	Parsing *Budget
}

// Divide shares out limit bytes. caches is how many of them the caches may take.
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

// MakeRoom collects garbage if an allocation of so many bytes is very large. Call it
// between reserving and allocating: memory that a budget counts as free may still be
// garbage, and the allocation would come on top of that.
func (s Shares) MakeRoom(bytes int) {
	if bytes >= s.Limit/16 {
		runtime.GC()
	}
}

// HeapLimit returns what the garbage collector should keep the process within. It
// does not see the program's code, or the C heap and stacks of the SQL parser.
func HeapLimit(limit int) int { return limit / 5 * 4 }
