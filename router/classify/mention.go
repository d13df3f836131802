package classify

import (
	"bytes"
	"iter"
	"unicode/utf8"

	"pgtandem/pipeline/wire"
)

// MentionedSettings yields the words in any text that may be names of settings, in
// lower case. Those are the words behind SET, RESET, set_config and current_setting.
// With quoted, they are also the words that have a dot and begin a string or a
// bind parameter.
//
// It ignores all syntax, so it also sees into strings and other languages, and
// most of what it yields from SQL are columns.
func MentionedSettings(text []byte, quoted bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		expected := false
		for i := 0; i < len(text); i++ {
			isLength := quoted && i >= 3 && text[i] != 0 && text[i-1]|text[i-2]|text[i-3] == 0
			if isLength { // of a bind parameter, which could pass for a letter
				i++
			}
			start := i
			for i < len(text) && isSettingByte(text[i]) {
				i++
			}
			word := text[start:i]
			if len(word) == 0 || expected && (equalFold(word, "session") || equalFold(word, "local") || equalFold(word, "e")) {
				continue
			}
			beginsValue := quoted && start > 0 && (isLength || text[start-1] == '\'' || text[start-1] < ' ') && bytes.IndexByte(word, '.') > 0
			if (expected || beginsValue) && classes[word[0]] == classLetter && len(word) <= 2*wire.MaxName && !yield(string(bytes.ToLower(word))) {
				return
			}
			word = word[bytes.LastIndexByte(word, '.')+1:]
			expected = equalFold(word, "set") || equalFold(word, "reset") || equalFold(word, "set_config") || equalFold(word, "current_setting")
		}
	}
}

// Words yields all the words in a text that could be a setting's name or a part of one, in lower case.
func Words(text []byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		for word := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r >= utf8.RuneSelf || !isSettingByte(byte(r&0x7f)) }) {
			if classes[word[0]] == classLetter && len(word) <= wire.MaxName && !yield(string(bytes.ToLower(word))) {
				return
			}
		}
	}
}

func isSettingByte(c byte) bool {
	return c == '.' || c < 0x80 && classes[c]&(classLetter|classDigit) != 0
}

// ReadsClock reports whether sql may hold a literal such as 'now', which a server
// turns into a constant when it parses the statement.
func ReadsClock(sql []byte) bool { return readsClock(sql, false) }

// ValuesReadClock is ReadsClock for the parameters of a Bind.
func ValuesReadClock(values wire.Values) bool { return readsClock(values, true) }

// readsClock looks for such a word from the first quote on, or from the start if quoted is
// set. It does not look for the ends of strings, since those depend on the dialect.
func readsClock(sql []byte, quoted bool) bool {
	for i := 0; i < len(sql); i++ {
		start := i
		for i < len(sql) && 'a' <= sql[i]|0x20 && sql[i]|0x20 <= 'z' {
			i++
		}
		if i == len(sql) {
			break
		}
		word := sql[start:i]
		clock := equalFold(word, "now") || equalFold(word, "today") || equalFold(word, "tomorrow") || equalFold(word, "yesterday")
		if quoted && clock && sql[i] != '(' {
			return true
		}
		quoted = quoted || sql[i] == '\'' || sql[i] == '$' && i+1 < len(sql) && classes[sql[i+1]] != classDigit
	}
	return false
}
