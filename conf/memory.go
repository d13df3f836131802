package conf

import (
	"strconv"
	"strings"
)

// memory reads the size of a process, for which "auto", the default, gives 0.
func (b *block) memory(key string) int {
	return scalar(b, key, 0, `"auto", or a size from "64MB" to "1024GB", such as "2GB"`, func(s string) (int, bool) {
		digits := strings.TrimRight(s, "mMgGiB b")
		units := map[string]int{"mb": mB, "mib": mB, "gb": gB, "gib": gB}
		unit := units[strings.ToLower(strings.TrimSpace(s[len(digits):]))]
		n, err := strconv.Atoi(digits)
		return n * unit, s == "auto" || err == nil && n > 0 && unit > 0 && n <= 1024*gB/unit && n*unit >= 64*mB
	})
}
