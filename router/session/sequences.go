package session

import (
	"maps"
	"slices"
	"strings"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// A client's currval and lastval cannot be copied to another server. So they are read at the end
// of a turn that may have changed them, and statements that ask for them are rewritten.

// SequenceValues are a client's currval by the OID of its sequence, and its lastval under
// lastValue. One that is missing is left to the server.
type SequenceValues map[string]string

const (
	lastValue  = "last"
	drawnNames = "drawn"
	// maxSequences is how many values a client keeps, and how many sequences a turn asks about.
	maxSequences = 32
)

// SequenceSQL reads lastval, and currval of the sequences in a list. It fails if one is not
// defined. It does not wait for DDL, which may in turn wait for this client. A cast would not take an OID.
const SequenceSQL = `SELECT pg_catalog.concat(pg_catalog.set_config('lock_timeout', '10ms', true), ' last=', pg_catalog.lastval(), ` +
	`(SELECT pg_catalog.string_agg(pg_catalog.concat(' ', s::pg_catalog.oid, '=', pg_catalog.currval(s)), '') ` +
	`FROM pg_catalog.unnest(pg_catalog.string_to_array($1, ',')) n, pg_catalog.regclassin(pg_catalog.textout(n)) s))`

// OneSequenceSQL is SequenceSQL for a list of one, which is the usual case. It spares the server two scans.
const OneSequenceSQL = `SELECT pg_catalog.concat(pg_catalog.set_config('lock_timeout', '10ms', true), ' last=', pg_catalog.lastval(), ` +
	`' ', $1::pg_catalog.regclass::pg_catalog.oid, '=', pg_catalog.currval($1))`

// CarefulSequenceSQL gives the same answer in its last row, and leaves out what is not defined. It
// costs several times as much, but puts no error into the server's log.
func CarefulSequenceSQL(list string) string {
	return `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '10ms';` +
		`SET LOCAL pgtandem.sequences = ` + wire.Literal(strings.TrimSuffix(lastValue+","+list, ",")) + `;
DO $$DECLARE r pg_catalog.text; s pg_catalog.text; c pg_catalog.oid; BEGIN
FOREACH s IN ARRAY pg_catalog.string_to_array(pg_catalog.current_setting('pgtandem.sequences'), ',') LOOP BEGIN
IF r IS NULL THEN r := ' '; r := pg_catalog.concat('last=', pg_catalog.lastval());
ELSE c := pg_catalog.regclassin(pg_catalog.textout(s)); r := pg_catalog.concat(r, ' ', c, '=', pg_catalog.currval(c)); END IF;
EXCEPTION WHEN object_not_in_prerequisite_state THEN NULL; WHEN OTHERS THEN r := pg_catalog.concat(r, ' lost');
END; END LOOP; PERFORM pg_catalog.set_config('pgtandem.sequences', r, true); END$$;
SELECT pg_catalog.current_setting('pgtandem.sequences')`
}

// Draw takes sequences that a statement may draw from, as OIDs or names. An empty one stands for any.
func (t *Turn) Draw(sequences []string) {
	for _, name := range sequences {
		if strings.ContainsFunc(name, func(r rune) bool { return r == ',' || r > '~' }) || len(t.noted().sequences) >= maxSequences {
			name = ""
		}
		if !slices.Contains(t.noted().sequences, name) {
			t.edit().sequences = append(t.edit().sequences, name)
		}
	}
}

func isOID(sequence string) bool { return sequence != "" && strings.Trim(sequence, "0123456789") == "" }

// drewFromAny reports whether the turn may have drawn from a sequence that its list does not lead to.
func (t *Turn) drewFromAny() bool {
	named := t.noted().sequences
	unnamed := slices.Contains(named, "") || t.Effects&classify.AdvancesSequence != 0 && len(named) == 0
	ambiguous := t.pathChanged && slices.ContainsFunc(named, func(s string) bool { return !isOID(s) })
	return t.Effects&(classify.Unproved|classify.Opaque) != 0 || unnamed || ambiguous
}

// KnownSequences returns the values that the turn so far cannot have changed. Sequences that it has
// drawn from by name are listed under drawnNames, since only a server can tell their OIDs.
func (s *State) KnownSequences() SequenceValues {
	t := &s.Turn
	if t.drewFromAny() {
		return nil
	}
	known := s.sequenceValues()
	var names []string
	for _, sequence := range t.noted().sequences {
		delete(known, lastValue)
		if isOID(sequence) {
			delete(known, sequence)
		} else {
			names = append(names, sequence)
		}
	}
	if len(known) > 0 && names != nil {
		known[drawnNames] = strings.Join(names, ",")
	}
	return known
}

// SequenceQuestion returns the list to ask about at the end of the turn, and whether there is any
// need to. With careful, some of them are likely not to be defined.
func (s *State) SequenceQuestion() (list string, careful, needed bool) {
	t := &s.Turn
	careful = t.drewFromAny() && s.sequences != ""
	if !careful && t.Effects&classify.AdvancesSequence == 0 {
		return "", false, false
	}
	names := slices.DeleteFunc(slices.Clone(t.noted().sequences), func(name string) bool { return name == "" })
	if careful {
		names = append(names, slices.DeleteFunc(slices.Sorted(maps.Keys(s.sequenceValues())), func(key string) bool { return key == lastValue })...)
	}
	return strings.Join(names, ","), careful, true
}

// LearnSequences takes the answer to that question.
func (s *State) LearnSequences(answer string) {
	if strings.Contains(answer, "lost") {
		s.ForgetSequences()
	}
	var kept []string
	// A setval, which leaves only a currval, may have changed the sequence that lastval reads.
	onlySet := strings.Contains(answer, "=") && !strings.Contains(answer, lastValue+"=")
	for field := range strings.FieldsSeq(answer + " " + s.sequences) {
		key, _, ok := strings.Cut(field, "=")
		if !ok || key == lastValue && onlySet {
			continue
		}
		hasNewer := slices.ContainsFunc(kept, func(newer string) bool { return strings.HasPrefix(newer, field[:len(key)+1]) })
		if !hasNewer && len(kept) < maxSequences {
			kept = append(kept, field)
		}
	}
	s.sequences = strings.Join(kept, " ")
}

// ForgetSequences drops the client's currval and lastval, when they may be out of date.
func (s *State) ForgetSequences() { s.sequences = "" }

func (s *State) sequenceValues() SequenceValues {
	values := SequenceValues{}
	for field := range strings.FieldsSeq(s.sequences) {
		key, value, _ := strings.Cut(field, "=")
		values[key] = value
	}
	return values
}
