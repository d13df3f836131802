package classify

import (
	"bytes"
	"strings"
	"unicode/utf16"

	"pgtandem/pipeline/wire"
)

// name is the word or quoted name as the server takes it, in the client's encoding.
func (l *lexer) name() string {
	if l.tok == tWord {
		return l.Encoding.clip(string(l.Encoding.appendLower(nil, l.text())), wire.MaxName)
	}
	return l.Encoding.clip(l.value(), wire.MaxName)
}

// value is what the string or quoted name stands for.
func (l *lexer) value() string {
	text := l.text()
	if text[0] == '$' {
		tag := bytes.IndexByte(text[1:], '$') + 2
		return string(text[tag : len(text)-tag])
	}
	bare := *l // without UESCAPE
	bare.end = l.start
	bare.scan()
	out := bare.unquote()
	if !l.unicode() {
		return string(out)
	}
	escape := byte('\\')
	if bare.end < l.end {
		bare.scan()
		bare.scan()
		if v := bare.value(); v != "" {
			escape = v[0]
		}
	}
	return string(l.unescapeUnicode(out, escape))
}

func (l *lexer) unquote() []byte {
	open := l.start + bytes.IndexAny(l.text(), `'"`)
	quote, escapes := l.src[open], l.tok == tString && l.escapes()
	out := make([]byte, 0, l.end-open)
	for i := open + 1; i < l.end-1; {
		switch c := l.src[i]; {
		case c == quote && l.src[i+1] == quote:
			out, i = append(out, c), i+2
		case c == quote:
			i = l.continuation(i + 1)
		case c == '\\' && escapes:
			var n int
			out, n = l.unescape(out, l.src[i+1:l.end-1])
			i += 1 + n
		default:
			w := l.Encoding.width(l.src[i:])
			out, i = append(out, l.src[i:i+w]...), i+w
		}
	}
	return out
}

// unescape decodes the backslash escape whose rest begins b, and says how long that is.
func (l *lexer) unescape(out, b []byte) ([]byte, int) {
	if i := strings.IndexByte("bfnrt", b[0]); i >= 0 {
		return append(out, "\b\f\n\r\t"[i]), 1
	}
	if v, n := number(b, 8, 3); n > 0 {
		return append(out, byte(v&0xff)), n
	}
	switch b[0] {
	case 'x':
		if v, n := number(b[1:], 16, 2); n > 0 {
			return append(out, byte(v&0xff)), 1 + n
		}
	case 'U':
		v, n := number(b[1:], 16, 8)
		return l.Encoding.appendRune(out, v), 1 + n
	case 'u':
		v, n := number(b[1:], 16, 4)
		if rest := b[1+n:]; utf16.IsSurrogate(v) && bytes.HasPrefix(rest, []byte(`\u`)) {
			low, m := number(rest[2:], 16, 4)
			v, n = utf16.DecodeRune(v, low), n+2+m
		}
		return l.Encoding.appendRune(out, v), 1 + n
	}
	w := l.Encoding.width(b)
	return append(out, b[:w]...), w
}

func (l *lexer) unescapeUnicode(b []byte, escape byte) []byte {
	var out []byte
	var high rune // the first half of a surrogate pair
	for len(b) > 0 {
		if b[0] != escape || len(b) == 1 {
			w := l.Encoding.width(b)
			out, b = append(out, b[:w]...), b[w:]
			continue
		}
		if b[1] == escape {
			out, b = append(out, escape), b[2:]
			continue
		}
		digits := 4
		if b = b[1:]; b[0] == '+' {
			b, digits = b[1:], 6
		}
		r, n := number(b, 16, digits)
		switch b = b[n:]; {
		case high != 0:
			out, high = l.Encoding.appendRune(out, utf16.DecodeRune(high, r)), 0
		case utf16.IsSurrogate(r):
			high = r
		default:
			out = l.Encoding.appendRune(out, r)
		}
	}
	return out
}

// number reads at most limit digits.
func number(b []byte, base rune, limit int) (v rune, n int) {
	for ; n < min(limit, len(b)); n++ {
		d := hexDigit(b[n])
		if d < 0 || d >= base {
			break
		}
		v = v*base + d
	}
	return v, n
}

func hexDigit(c byte) rune {
	switch {
	case classes[c] == classDigit:
		return rune(c - '0')
	case c|0x20 >= 'a' && c|0x20 <= 'f':
		return rune(c|0x20-'a') + 10
	}
	return -1
}
