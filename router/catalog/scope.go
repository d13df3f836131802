package catalog

import (
	"regexp"
	"strings"

	"pgtandem/pipeline/wire"
)

// A Scope says in which schemas a name may be found. A name is taken to mean what it
// means in any of them, so their order and the right to use them do not matter.
type Scope struct {
	SearchPath string
	Role       string // what "$user" stands for; empty in AnySchema alone
}

// AnySchema is for statements whose search_path is not known.
var AnySchema Scope

// anySchema is the only schema of AnySchema.
const anySchema = ""

var pathItem = regexp.MustCompile(`"((?:[^"]|"")+)"|[^,\s]+`)

func (s Scope) schemas() []string {
	if s == AnySchema {
		return []string{anySchema}
	}
	schemas := []string{"pg_catalog"}
	for _, item := range pathItem.FindAllStringSubmatch(s.SearchPath, -1) {
		schema := strings.ReplaceAll(item[1], `""`, `"`)
		if item[1] == "" {
			schema = strings.Map(lowerASCII, item[0])
		}
		if schema == "$user" {
			schema = s.Role
		}
		schemas = append(schemas, wire.ClipName(schema))
	}
	return schemas
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
