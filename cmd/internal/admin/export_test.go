package admin

import (
	"fmt"
	"strings"
)

// FamilyRows returns families as docs/monitoring.md must have them.
func FamilyRows() (rows []string) {
	for _, f := range families {
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s | %s |", f.name, f.kind, strings.ReplaceAll(f.labels, " ", ", "), f.help))
	}
	return rows
}
