package pipeline

import "strings"

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Series returns the name of a metric with its labels, which are given as pairs
// of name and value. A value may be any text.
func Series(metric string, pairs ...string) string {
	if len(pairs) == 0 {
		return metric
	}
	var labels []string
	for i := 0; i < len(pairs); i += 2 {
		labels = append(labels, pairs[i]+`="`+labelEscaper.Replace(pairs[i+1])+`"`)
	}
	return metric + "{" + strings.Join(labels, ",") + "}"
}
