package catalog

import (
	"strconv"
	"strings"

	"pgtandem/router/classify"
)

// A graph is the result of one look-up. Every edge leads to one of its nodes.
type graph map[key]*node

// A node holds what is true of any object of one name, in whichever schema.
type node struct {
	Verdict
	absent bool
	edges  map[key]bool
}

func newNode(k key, sessionFunctions map[string]bool) *node {
	n := &node{absent: k.kind < operator, edges: map[key]bool{}}
	switch k.kind {
	case readRelation:
		n.Reason = classify.SystemRelation(k.name)
	case writeRelation:
		n.edges[key{readRelation, k.name}] = true
	case insertRelation:
		n.edges[key{writeRelation, k.name}] = true
	case function:
		n.because(classify.Builtin(k.name))
		if sessionFunctions[k.name] {
			n.because(classify.SessionState, classify.Opaque)
		}
		n.absent = !newSyntax[k.name]
	default:
	}
	return n
}

func (n *node) because(r classify.Reason, flags classify.Effect) {
	n.add(Verdict{Reason: r, Effects: classify.Effects{Flags: flags}})
}

// note takes one row of lookup.sql.
func (n *node) note(k key, fact, a, b string) {
	n.absent = false
	switch fact {
	case "exists":
	case "primary":
		n.because(classify.PrimaryRelation, 0)
	case "identity":
		n.because(classify.Read, classify.AdvancesSequence)
	case "writes":
		n.because(classify.Write, 0)
	case "uses": // a is the kind and b the name
		if b != "" {
			n.edges[key{kind(a[0] - '0'), b}] = true
		}
	case "sets", "shows": // a is the first argument, if that is a constant
		call := classify.SettingCall(fact == "sets", constantText(a))
		n.add(Verdict{Reason: call.Reason, Effects: call.Effects})
	case "volatile", "stable": // a is the language and b the source
		builtin, _ := classify.Builtin(k.name)
		switch compiled := a == "internal" || a == "c"; {
		case fact == "stable" || compiled && (harmless[k.name] || builtin == classify.NodeLocal):
		case a == "sql" || a == "plpgsql":
			n.declaredVolatile = true
		default:
			n.because(classify.VolatileFunction, 0)
		}
		n.runs(classify.Code(a, b))
	}
}

func (n *node) runs(code classify.Statement) {
	if code.Reason == classify.Write || code.Reason == classify.Utility {
		code.Reason = classify.VolatileFunction // the write may be in a branch that is not taken
	}
	n.add(Verdict{Reason: code.Reason, Effects: code.Effects})
	names := namesOf(&code)
	for kind := range kinds {
		for _, name := range names[kind] {
			n.edges[key{kind, name}] = true
		}
	}
}

// settle follows the last note. A table that we cannot see may be one that its
// user's transaction has just created, with a serial column.
func (n *node) settle(k key) {
	if n.absent && k.kind == insertRelation {
		n.because(classify.Read, classify.AdvancesSequence)
	}
}

// unreadable stands in for a look-up of a name that cannot be put to the server.
func (n *node) unreadable(k key) {
	n.absent = false
	clear(n.edges)
	n.because(classify.UnknownName, unseen(k))
}

// verdict is the union of all that the root leads to.
func (g graph) verdict(root key) Verdict {
	var v Verdict
	seen := map[key]bool{root: true}
	for queue := []key{root}; len(queue) > 0; queue = queue[1:] {
		n := g[queue[0]]
		v.add(n.Verdict)
		for k := range n.edges {
			if !seen[k] {
				seen[k] = true
				queue = append(queue, k)
			}
		}
	}
	return v
}

// constantText decodes a stored text constant, which is a list of bytes that
// begins with a header of four.
func constantText(datum string) string {
	const header = 4
	fields := strings.Fields(datum)
	var text []byte
	for _, field := range fields[min(header, len(fields)):] {
		b, err := strconv.ParseInt(field, 10, 16) // signed or not, as the server's char is
		if err != nil {
			return ""
		}
		text = append(text, byte(b&0xff))
	}
	return string(text)
}
