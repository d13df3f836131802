package conf

import (
	"path/filepath"
	"strings"
)

// A Command is a program that prints a password, with its arguments. Empty means none.
// It is one string, with a zero byte after each word but the last, so that it can be compared.
type Command string

// Words returns the program and then its arguments.
func (c Command) Words() []string { return strings.Split(string(c), "\x00") }

// String names only the program, since an argument may be a secret.
func (c Command) String() string { return c.Words()[0] }

// GoString is String.
func (c Command) GoString() string { return c.String() }

// program reads a program's absolute path and its arguments.
func (b *block) program(key, example string) []string {
	words := b.list(key)
	if len(words) > 0 && !filepath.IsAbs(words[0]) || len(words) == 1 && strings.Contains(words[0], " -") {
		b.fail(key, "must be a program's absolute path and then its arguments, such as %s; no shell is used", example)
	}
	return words
}

// passwordCommand reads a command. Unless instead is empty, it is a key that must not be set as well.
func (b *block) passwordCommand(key, instead string) Command {
	words := b.program(key, `["/usr/local/bin/token", "--region", "eu-west-1"]`)
	if len(words) > 0 && instead != "" && b.text(instead, "") != "" {
		b.fail(key, "cannot be combined with %s; remove one of them", instead)
	}
	return Command(strings.Join(words, "\x00"))
}
