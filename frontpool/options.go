package frontpool

import (
	"strings"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// planMethods are the settings that -f turns off.
var planMethods = map[string]string{
	"s": "enable_seqscan", "i": "enable_indexscan", "o": "enable_indexonlyscan", "b": "enable_bitmapscan",
	"t": "enable_tidscan", "n": "enable_nestloop", "m": "enable_mergejoin", "h": "enable_hashjoin",
}

// parseOptions turns the server switches in the "options" parameter into settings.
func parseOptions(options string) ([]pipeline.Setting, error) {
	var settings []pipeline.Setting
	for args := splitOptions(options); len(args) > 0; {
		arg := args[0]
		args = args[1:]
		if arg == "--" && len(args) == 0 {
			break
		}
		if len(arg) < 2 || arg[0] != '-' || arg == "--" {
			return nil, invalidSwitch(arg)
		}
		rest := arg[1:]
		if rest[0] == 'e' { // takes no value, so other switches may follow in the same word
			settings = append(settings, pipeline.Setting{Name: "datestyle", Value: "euro"})
			if rest = strings.TrimLeft(rest, "e"); rest == "" {
				continue
			}
		}
		letter, value := rest[0], rest[1:]
		if value == "" {
			if len(args) == 0 {
				return nil, invalidSwitch(arg)
			}
			value, args = args[0], args[1:]
		}
		s, err := parseSwitch(arg, letter, value)
		if err != nil {
			return nil, err
		}
		settings = append(settings, s)
	}
	return settings, nil
}

func parseSwitch(arg string, letter byte, value string) (pipeline.Setting, error) {
	switch {
	case letter == 'S':
		return pipeline.Setting{Name: "work_mem", Value: value}, nil
	case letter == 'f' && planMethods[value] != "":
		return pipeline.Setting{Name: planMethods[value], Value: "off"}, nil
	case letter != 'c' && letter != '-':
		return pipeline.Setting{}, invalidSwitch(arg)
	}
	name, value, ok := strings.Cut(value, "=")
	switch {
	case !ok && letter == 'c':
		return pipeline.Setting{}, wire.Errorf("42601", "-c %s requires a value", name)
	case !ok:
		return pipeline.Setting{}, wire.Errorf("42601", "--%s requires a value", name)
	case name == "":
		return pipeline.Setting{}, wire.Errorf("42704", `unrecognized configuration parameter ""`)
	}
	name = strings.ReplaceAll(name, "-", "_")
	return pipeline.Setting{Name: name, Value: value}, checkSettingName(name)
}

// checkSettingName refuses the names that no setting has, and that would mean
// something else in a server's startup packet, such as whom to log in. It ignores
// case, since the router folds names before it sends them on.
func checkSettingName(name string) error {
	folded := strings.ToLower(name)
	if folded == "user" || folded == "database" || folded == "options" || folded == "replication" || strings.HasPrefix(folded, "_pq_.") {
		return wire.Errorf("42704", `unrecognized configuration parameter "%s"`, name)
	}
	return nil
}

func invalidSwitch(arg string) error {
	return wire.Errorf("42601", "invalid command-line argument for server process: %s", arg).
		WithHint(`In "options", pgtandem takes -c name=value, --name=value, -e, -f and -S. Write a space in a value as "\ ".`)
}

// splitOptions splits at white space. A backslash makes the next byte literal.
func splitOptions(options string) (args []string) {
	var word []byte
	inWord, escaped := false, false
	for _, b := range []byte(options) {
		switch {
		case !escaped && b == '\\':
			inWord, escaped = true, true
		case escaped || b != ' ' && (b < '\t' || b > '\r'):
			word, inWord, escaped = append(word, b), true, false
		case inWord:
			args, word, inWord = append(args, string(word)), word[:0], false
		}
	}
	if inWord {
		args = append(args, string(word))
	}
	return args
}
