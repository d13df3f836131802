package session

import (
	"crypto/sha256"
	"unique"
)

// withoutLongText returns what stands for a statement's source in its key. Servers
// keep keys after all clients have closed the statement, when its text no longer
// counts against the memory limit.
func withoutLongText(s unique.Handle[source], sql []byte) unique.Handle[source] {
	const long = 1 << 10
	if len(sql)+len(s.Value().types) < long {
		return s
	}
	text, types := sha256.Sum256(sql), sha256.Sum256([]byte(s.Value().types))
	return unique.Make(source{"\x00" + string(text[:]), string(types[:])}) // no SQL has a zero byte
}
