package classify

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"
)

// Encoding is what the lexer must know of a client encoding. Zero is UTF8.
type Encoding uint8

// trailing says which characters of an encoding may end in a byte that looks like ASCII.
type trailing uint8

const (
	asciiSafe trailing = iota
	doubleByte
	shiftJIS
	johab
)

var encodings = [...]struct {
	name     string
	trailing trailing
	charset  encoding.Encoding // nil leaves names as they are
}{
	{"UTF8", asciiSafe, nil},
	{"SJIS", shiftJIS, japanese.ShiftJIS},
	{"SHIFT_JIS_2004", shiftJIS, japanese.ShiftJIS},
	{"BIG5", doubleByte, traditionalchinese.Big5},
	{"GBK", doubleByte, simplifiedchinese.GBK},
	{"GB18030", doubleByte, simplifiedchinese.GB18030},
	{"UHC", doubleByte, korean.EUCKR},
	{"JOHAB", johab, nil},
	{"EUC_JP", asciiSafe, japanese.EUCJP},
	{"EUC_JIS_2004", asciiSafe, japanese.EUCJP},
	{"EUC_CN", asciiSafe, simplifiedchinese.GBK},
	{"EUC_KR", asciiSafe, korean.EUCKR},
	{"LATIN1", asciiSafe, charmap.ISO8859_1},
	{"LATIN2", asciiSafe, charmap.ISO8859_2},
	{"LATIN3", asciiSafe, charmap.ISO8859_3},
	{"LATIN4", asciiSafe, charmap.ISO8859_4},
	{"LATIN5", asciiSafe, charmap.ISO8859_9},
	{"LATIN6", asciiSafe, charmap.ISO8859_10},
	{"LATIN7", asciiSafe, charmap.ISO8859_13},
	{"LATIN8", asciiSafe, charmap.ISO8859_14},
	{"LATIN9", asciiSafe, charmap.ISO8859_15},
	{"LATIN10", asciiSafe, charmap.ISO8859_16},
	{"ISO_8859_5", asciiSafe, charmap.ISO8859_5},
	{"ISO_8859_6", asciiSafe, charmap.ISO8859_6},
	{"ISO_8859_7", asciiSafe, charmap.ISO8859_7},
	{"ISO_8859_8", asciiSafe, charmap.ISO8859_8},
	{"KOI8R", asciiSafe, charmap.KOI8R},
	{"KOI8U", asciiSafe, charmap.KOI8U},
	{"WIN866", asciiSafe, charmap.CodePage866},
	{"WIN874", asciiSafe, charmap.Windows874},
	{"WIN1250", asciiSafe, charmap.Windows1250},
	{"WIN1251", asciiSafe, charmap.Windows1251},
	{"WIN1252", asciiSafe, charmap.Windows1252},
	{"WIN1253", asciiSafe, charmap.Windows1253},
	{"WIN1254", asciiSafe, charmap.Windows1254},
	{"WIN1255", asciiSafe, charmap.Windows1255},
	{"WIN1256", asciiSafe, charmap.Windows1256},
	{"WIN1257", asciiSafe, charmap.Windows1257},
	{"WIN1258", asciiSafe, charmap.Windows1258},
}

// EncodingOf takes a value of client_encoding as the server reports it.
func EncodingOf(name string) Encoding {
	for e := range Encoding(len(encodings)) {
		if strings.EqualFold(name, encodings[e].name) {
			return e
		}
	}
	return 0
}

// width is how many bytes to step over at the start of b, so that no later
// byte of a character is taken for ASCII. A GB18030 character of four bytes
// takes two steps.
func (e Encoding) width(b []byte) int {
	const leastTrailing = '0'
	if b[0] < utf8.RuneSelf || len(b) < 2 || b[1] < leastTrailing {
		return 1
	}
	switch t := encodings[e].trailing; {
	case t == asciiSafe, t == shiftJIS && b[0] >= 0xa1 && b[0] <= 0xdf:
		return 1
	case t == johab && b[0] == 0x8f && len(b) > 2 && b[2] >= utf8.RuneSelf:
		return 3 // the server measures JOHAB as it does EUC
	}
	return 2
}

// appendLower folds the ASCII letters of b.
func (e Encoding) appendLower(dst, b []byte) []byte {
	at := len(dst)
	dst = append(dst, b...)
	for b = dst[at:]; len(b) > 0; {
		if b[0] >= utf8.RuneSelf {
			b = b[e.width(b):]
			continue
		}
		if b[0]-'A' < 26 {
			b[0] += 'a' - 'A'
		}
		b = b[1:]
	}
	return dst
}

func (e Encoding) lower(s string) string { return string(e.appendLower(nil, []byte(s))) }

// toUTF8 converts s if it can.
func (e Encoding) toUTF8(s string) string {
	if charset := encodings[e].charset; charset != nil {
		if out, err := charset.NewDecoder().String(s); err == nil {
			return out
		}
	}
	return s
}

// appendRune encodes r, as UTF-8 if the encoding lacks it.
func (e Encoding) appendRune(dst []byte, r rune) []byte {
	if charset := encodings[e].charset; charset != nil {
		if out, err := charset.NewEncoder().String(string(r)); err == nil {
			return append(dst, out...)
		}
	}
	return utf8.AppendRune(dst, r)
}

// clip cuts s to at most limit bytes, between characters.
func (e Encoding) clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	b, n := []byte(s[:min(len(s), limit+utf8.UTFMax)]), 0
	for {
		w := e.width(b[n:])
		if e == 0 {
			_, w = utf8.DecodeRune(b[n:])
		}
		if n+w > limit {
			return s[:n]
		}
		n += w
	}
}

// UTF8 converts text from the client's encoding. What it cannot convert becomes a question mark.
func (d Dialect) UTF8(text []byte) string {
	return strings.ToValidUTF8(d.Encoding.toUTF8(string(text)), "?")
}

// Characters returns the length of text in characters, which is the unit of an error's position.
func (d Dialect) Characters(text []byte) int {
	return utf8.RuneCountInString(d.Encoding.toUTF8(string(text)))
}
