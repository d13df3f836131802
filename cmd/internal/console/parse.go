package console

import (
	"regexp"
	"slices"
	"strings"

	"pgtandem/pipeline/wire"
)

// A call is a command as a client gave it. The command is nil for an empty query.
type call struct {
	*command
	arguments []string
}

// A word is a keyword or a name. A name keeps its case, quoted or not, as it does
// in a connection string.
type word struct {
	text   string
	quoted bool
}

// lexeme matches what starts a string: space or a comment (the first group), a
// semicolon, a quoted word or a bare one.
var lexeme = regexp.MustCompile(`^(?s:(\s+|--[^\r\n]*|/\*.*?\*/)|;|"(?:[^"]|"")*"|'(?:[^']|'')*'|[^\s;"'/]+)`)

// parseCalls returns at least one call.
func parseCalls(text string) (calls []call, err error) {
	statements, err := split(text)
	if err != nil {
		return nil, err
	}
	for _, words := range statements {
		c, err := parseCall(words)
		if err != nil {
			return nil, err
		}
		calls = append(calls, c)
	}
	if calls == nil {
		return []call{{}}, nil
	}
	return calls, nil
}

// split cuts text into statements, and leaves out the empty ones.
func split(text string) (statements [][]word, err error) {
	var words []word
	for text != "" {
		match := lexeme.FindStringSubmatch(text)
		if match == nil {
			return nil, wire.Errorf("42601", "syntax error at or near %.20q", text).
				WithHint("Close each quote and comment, and quote a name that has a slash.")
		}
		found := match[0]
		text = text[len(found):]
		switch first := found[:1]; {
		case match[1] != "":
		case first == ";":
			statements, words = append(statements, words), nil
		case first == `"` || first == "'":
			words = append(words, word{strings.ReplaceAll(found[1:len(found)-1], first+first, first), true})
		default:
			words = append(words, word{text: found})
		}
	}
	return slices.DeleteFunc(append(statements, words), func(words []word) bool { return words == nil }), nil
}

func parseCall(words []word) (call, error) {
	if len(words) > 1 && words[0].is(fleetWord) && !words[1].is(fleetWord) {
		c, err := parseCall(words[1:])
		if err == nil {
			c.command, err = c.forFleet()
		}
		return c, err
	}
	for _, c := range commands() {
		keywords := strings.Fields(c.name)
		if len(words) < len(keywords) || !slices.EqualFunc(words[:len(keywords)], keywords, word.is) {
			continue
		}
		var arguments []string
		for _, w := range words[len(keywords):] {
			arguments = append(arguments, w.text)
		}
		if c.accepts(arguments) {
			return call{c, arguments}, nil
		}
		return call{}, wire.Errorf("42601", "wrong arguments for %s", c.name).WithHint("Write " + c.usage() + ".")
	}
	name := words[0].text
	if words[0].is("SHOW") && len(words) > 1 {
		name += " " + words[1].text
	}
	return call{}, wire.Errorf("42601", "unknown console command %.40q", name).WithHint("SHOW HELP lists the commands.")
}

func (w word) is(keyword string) bool { return !w.quoted && strings.EqualFold(w.text, keyword) }
