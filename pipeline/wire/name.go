package wire

import (
	"fmt"
	"strings"
)

// MaxName is how many bytes of a name PostgreSQL keeps: of a role, a database,
// a prepared statement or any identifier.
const MaxName = 63

// ClipName cuts a name that came in a message, as the server does.
func ClipName[T string | []byte](name T) T { return name[:min(len(name), MaxName)] }

// Identifier quotes a name for SQL.
func Identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes bytes of the server's encoding for SQL. The result is plain
// ASCII, so no setting of the session changes how it is read.
func Literal(s string) string {
	var b strings.Builder
	b.WriteString("E'")
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			fmt.Fprintf(&b, `\x%02x`, c)
		} else {
			b.WriteByte(c)
		}
	}
	b.WriteByte('\'')
	return b.String()
}
