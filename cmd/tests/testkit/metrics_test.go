package testkit

import "testing"

func TestSumMatchesWholeNamesAndLabels(t *testing.T) {
	const text = `# HELP turns Turns by node.
turns{node="a",role="primary"} 1
turns{node="b",role="replica"} 20
turns{old_node="a",role="replica"} 3e2
turns_total 4000
`
	WantEqual(t, "every series", Sum(t, text, "turns"), 321)
	WantEqual(t, "one label", Sum(t, text, "turns", `node="a"`), 1)
	WantEqual(t, "two labels", Sum(t, text, "turns", `role="replica"`, `node="b"`), 20)
	WantEqual(t, "no labels", Sum(t, text, "turns_total"), 4000)
}
