// Package autoprepare finds the statements that can run as prepared ones without their
// clients noticing, and turns their literals into parameters. It does no I/O.
package autoprepare

// An Outcome says that a statement runs as a prepared one, or why it does not.
type Outcome uint8

// The outcomes. docs/performance.md explains them to operators.
const (
	NotHot Outcome = iota
	Prepared
	Off
	ByClient
	Request
	Session
	Code
	Syntax
	NotByKey
	OtherIndex
	Relation
	Values
	Transaction
	LookingUp
	Full
	Outcomes // their number
)

var outcomeNames = [Outcomes]string{
	"not_hot", "prepared", "off", "by_client", "request", "session", "code", "syntax", "not_by_key", "other_index", "relation",
	"values", "transaction", "looking_up", "full",
}

func (o Outcome) String() string { return outcomeNames[o] }
