package e2e

import "testing"

func TestErrorsNameTheClientsStatement(t *testing.T) {
	t.Parallel()
	playAll(t, []script{{"too many parameters", func(c *client) {
		c.do(parse("s", "SELECT 3"), syncMsg)
		c.do(bind("s", "extra"), execute, syncMsg)
	}}})
}
