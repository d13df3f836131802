package catalog

import (
	"regexp"
	"strconv"
	"strings"

	"pgtandem/router/classify"
)

type objectKey struct {
	kind kind
	oid  uint32
}

// An object is what is true of one relation or function by itself, in one use.
type object struct {
	Verdict
	name    string // empty if it has gone
	buckets []bucket
	uses    []objectKey
	// These are for a Cause: what it is, and the trigger or policy through which it uses an OID.
	noun    string
	through map[uint32]string

	// The rest is about a function.
	names           *classify.Names // in its source
	searchPath      string          // that it sets for itself
	owner           string          // if it is SECURITY DEFINER
	immutable       bool            // as a user has declared it
	readsSession    bool
	changesByItself bool // from one call to the next
	vouchedFor      bool // by the operator, together with all that it calls
}

// sessionWords are what an IMMUTABLE function must not depend on.
var sessionWords = regexp.MustCompile(`(?i)\b(current_(setting|user|role|schemas?|date|timestamp)|session_user|user|now)\b`)

// clockLiteral is turned into a constant when a function's statement is planned.
var clockLiteral = regexp.MustCompile(`(?i)'(now|today|tomorrow|yesterday)'`)

// clockWords give the time of the transaction without a call.
var clockWords = regexp.MustCompile(`(?i)\b(current_(date|time|timestamp)|localtime(stamp)?)\b`)

func newObject(k objectKey) *object {
	o := &object{noun: "function"}
	if k.kind != function {
		o.noun, o.buckets = "table", []bucket{oidBucket(k.oid)}
	}
	return o
}

// note takes one row of facts.sql, from its third column on.
func (o *object) note(k objectKey, r row, listed *listedFunctions) {
	switch fact := r.text(0); fact {
	case "relation": // name, hash, whether only the primary has it
		o.name, o.buckets = r.text(1), append(o.buckets, nameBucket(r.number(2)))
		o.Proof.reach = reachOf(o.name)
		if k.kind == readRelation && k.oid < firstUserOID {
			o.because(classify.SystemRelation(o.name), 0)
		}
		if k.kind == readRelation && r.text(3) == "true" {
			o.because(classify.PrimaryRelation, 0)
		}
	case "function": // name, hash, volatility, language, and source or extension
		o.name, o.buckets = r.text(1), append(o.buckets, nameBucket(r.number(2)))
		o.noteFunction(r.text(3), r.text(4), r.text(5), listed)
	case "is":
		o.noun = r.text(1)
	case "through":
		if o.through == nil {
			o.through = map[uint32]string{}
		}
		o.through[uint32(r.number(1))] = r.text(2)
	case "owner":
		o.owner = r.text(1)
	case "declares": // whether a variable's type depends on the search_path of the session's first call
		o.buckets = append(o.buckets, anyName)
		if r.text(1) == "true" {
			o.because(classify.Read, classify.BindsSession)
		}
	case "configures": // a setting and its value, until the function returns
		switch r.text(1) {
		case "search_path":
			o.searchPath = r.text(2)
		case "role", "session_authorization", "standard_conforming_strings":
			o.because(classify.Read, classify.Unproved) // they change what its source means
		}
	case "column": // its type, and whether it is an identity
		o.buckets = append(o.buckets, oidBucket(uint32(r.number(1))))
		if r.text(2) != "" {
			o.because(classify.Read, classify.AdvancesSequence)
		}
	case "uses":
		o.uses = append(o.uses, objectKey{kind(r.number(1)), uint32(r.number(2))})
	case "draws": // the OID of a sequence, or none for any
		o.Effects.Add(classify.Effects{Sequences: []string{r.text(1)}})
	case "clock":
		o.SeesTransaction = true
	case "writes":
		o.because(classify.Write, 0)
	case "sets", "shows": // the first argument, if that is a constant
		call := classify.SettingCall(fact == "sets", constantText(r.text(1)))
		o.add(&Verdict{Reason: call.Reason, Effects: call.Effects, SeesTransaction: call.SeesTransaction})
	}
}

// firstUserOID is above those of all that initdb makes.
const firstUserOID = 16384

// listedFunctions are the configuration's session_functions and harmless_functions.
type listedFunctions struct{ session, harmless map[string]bool }

func (o *object) noteFunction(volatility, language, source string, listed *listedFunctions) {
	builtin, effects := classify.Builtin(o.name)
	o.because(builtin, effects)
	if listed.session[o.name] {
		o.because(classify.SessionState, classify.Opaque)
	}
	o.vouchedFor = listed.harmless[o.name]
	volatile := volatility == "v"
	o.AsSent = seesStatement[o.name] || volatility == "i" && language != "built in" && !knownExtensions[source]
	o.SeesTransaction = o.SeesTransaction || seesTransaction[o.name]
	o.changesByItself = volatile || o.name == "now" || o.name == "transaction_timestamp" || o.name == "statement_timestamp"
	if setting := classify.SettingOf(o.name); setting != "" {
		o.Effects.Add(classify.Effects{Settings: []string{setting}})
	}

	if language == "aggregate" { // which is no more than the functions that it uses
		o.UserCode = true
		return
	}
	if language == "built in" || language == "internal" || language == "c" {
		if language != "built in" && !knownExtensions[source] && !listed.session[o.name] {
			o.UserCode = true
			o.because(classify.Read, classify.Unproved)
		}
		if volatile && !replicaSafe[o.name] && builtin != classify.SessionState && effects == 0 {
			o.because(classify.Read, classify.WritesUnflushed)
		}
		if volatile && !replicaSafe[o.name] && builtin != classify.NodeLocal {
			o.because(classify.VolatileFunction, 0)
		}
		return
	}

	o.UserCode, o.immutable, o.readsSession = true, volatility == "i", sessionWords.MatchString(source)
	code := classify.Code(language, source)
	if code.Reason == classify.Write || code.Reason == classify.Utility {
		code.Reason = classify.VolatileFunction // the write may be in a branch that is not taken
	}
	hasClockLiteral := clockLiteral.MatchString(source)
	o.add(&Verdict{Reason: code.Reason, Effects: code.Effects, SeesTransaction: code.SeesTransaction || hasClockLiteral || clockWords.MatchString(source)})
	if code.Effects.Flags&classify.AdvancesSequence != 0 {
		o.Effects.Add(classify.Effects{Sequences: []string{""}})
	}
	if hasClockLiteral {
		o.because(classify.Read, classify.FreezesValues)
	}
	o.names = &code.Names
	if language == "sql" || language == "plpgsql" {
		o.declaredVolatile = volatile
	} else if volatile {
		o.because(classify.VolatileFunction, 0)
	}
}

// constantText decodes a stored text constant, which is a list of bytes that
// begins with a header of four.
func constantText(datum string) string {
	const header = 4
	fields := strings.Fields(datum)
	var text []byte
	for _, field := range fields[min(header, len(fields)):] {
		b, err := strconv.ParseInt(field, 10, 16) // signed or not, as the server's char is
		if err != nil {
			return ""
		}
		text = append(text, byte(b&0xff))
	}
	return string(text)
}
