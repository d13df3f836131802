package migrate

import (
	"slices"
	"strings"
)

// tlsVersions translates a list of PgBouncer's protocols. A name after "!" is
// taken away, from all of them if it comes first.
func (im *importer) tlsVersions(tls *block, s *setting) {
	var v12, v13 bool
	items := strings.FieldsFunc(s.word(""), func(r rune) bool { return r == ',' || r == ':' })
	for i, item := range items {
		name, without := strings.CutPrefix(strings.TrimSpace(item), "!")
		if without && i == 0 {
			v12, v13 = true, true
		}
		switch name {
		case "all", "legacy", "secure", "default":
			v12, v13 = !without, !without
		case "tlsv1.2":
			v12 = !without
		case "tlsv1.3":
			v13 = !without
		case "tlsv1.0", "tlsv1.1":
		default:
			im.invalid(s, "a list of tlsv1.0, tlsv1.1, tlsv1.2, tlsv1.3, secure and all")
		}
	}
	switch {
	case len(items) == 0:
	case v12 && v13:
		tls.set("min_version", str("1.2"), s)
	case v13:
		tls.set("min_version", str("1.3"), s)
	case v12:
		tls.set("max_version", str("1.2"), s)
	default:
		s.decide(unsupported, "TLS is 1.2 or later")
		im.lock("%s allows neither TLS 1.2 nor 1.3, and pgtandem has no other. Add one in a copy.", s.label)
	}
}

// warnOfCiphers names the settings that choose ciphers or curves, unless they have a stock value.
func (im *importer) warnOfCiphers(settings ...*setting) {
	for _, s := range settings {
		if !slices.Contains([]string{"", "default", "fast", "auto", "high:medium:+3des:!anull"}, s.word("")) {
			im.warn("%s is not applied, so a client may agree on any of Go's default ciphers and curves. "+
				`With min_version = "1.3" in front.tls, all of them have forward secrecy and authenticated encryption.`, s.label)
		}
	}
}
