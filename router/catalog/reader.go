package catalog

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/router/classify"
)

var (
	//go:embed resolve.sql
	resolveSQL string
	//go:embed facts.sql
	factsSQL string
	//go:embed untraced.sql
	untracedSQL string
	//go:embed code.sql
	codeSQL string
)

const (
	eventTriggersSQL = `select from pg_event_trigger where evtenabled <> 'D' limit 1`
	// settingsSQL leaves out what names files, and what ends with the transaction.
	settingsSQL = `select lower(name), context from pg_settings where context in ('user', 'superuser') and name !~ '^transaction_|_preload_libraries$'
		and name not in ('dynamic_library_path', 'extension_control_path')`
)

// A reader keeps a graph in line with the system catalog.
type reader struct {
	source
	graph
	listed      listedFunctions
	fingerprint fingerprint
	builtIn     map[string]bool // names of settings
}

func newReader(o *Options) reader {
	return reader{
		source: source{connect: o.Connect},
		graph:  graph{meanings: map[meaningKey]*meaning{}, objects: map[objectKey]*object{}},
		listed: listedFunctions{functionSet(o.SessionFunctions), functionSet(o.HarmlessFunctions)},
	}
}

// complete repeats walks until the graph has all that they want. That takes a round
// trip or two for each level of indirection.
func (r *reader) complete(ctx context.Context, walks func(wanted)) error {
	for {
		w := newWanted()
		walks(w)
		if w.empty() {
			return nil
		}
		if err := r.resolve(ctx, slices.Collect(maps.Keys(w.meanings))); err != nil {
			return fmt.Errorf("look up names: %w", err)
		}
		if err := r.readObjects(ctx, slices.Collect(maps.Keys(w.objects))); err != nil {
			return fmt.Errorf("look up objects: %w", err)
		}
	}
}

// resolve finds out what names mean. A name that the database's encoding lacks fails
// the query, and is singled out so that it fails no other.
func (r *reader) resolve(ctx context.Context, keys []meaningKey) error {
	keys = slices.DeleteFunc(keys, func(k meaningKey) bool {
		text := k.Schema + "." + k.Name.Name
		unsendable := !utf8.ValidString(text) || strings.Contains(text, "\x00")
		if unsendable {
			r.meanings[k] = &meaning{unclear: true}
		}
		return unsendable
	})
	if len(keys) == 0 {
		return nil
	}
	found := make([]meaning, len(keys))
	err := r.query(ctx, resolveSQL, [][]byte{
		array(keys, func(k meaningKey) string { return strconv.FormatBool(k.function) }),
		array(keys, func(k meaningKey) string { return k.Schema }),
		array(keys, func(k meaningKey) string { return k.Name.Name }),
	}, func(row row) {
		if m := &found[row.number(0)-1]; row.text(1) == "object" {
			m.oids = append(m.oids, uint32(row.number(2)))
		} else {
			m.buckets = append(m.buckets, nameBucket(row.number(2)))
		}
	})
	const dataException = "22"
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch badName := refused && strings.HasPrefix(refusal.Code, dataException); {
	case badName && len(keys) > 1:
		return errors.Join(r.resolve(ctx, keys[:len(keys)/2]), r.resolve(ctx, keys[len(keys)/2:]))
	case badName:
		found[0].unclear = true
	case err != nil:
		return err
	}
	for i, m := range found {
		if len(m.oids) > maxMeanings {
			m.oids, m.unclear = nil, true
		}
		if keys[i].Schema == anySchema {
			m.buckets = []bucket{anyName}
		}
		r.meanings[keys[i]] = &m
	}
	return nil
}

func (r *reader) readObjects(ctx context.Context, keys []objectKey) error {
	if len(keys) == 0 {
		return nil
	}
	found := map[objectKey]*object{}
	for _, k := range keys {
		found[k] = newObject(k)
	}
	err := r.query(ctx, factsSQL, [][]byte{
		array(keys, func(k objectKey) string { return strconv.Itoa(int(k.kind)) }),
		array(keys, func(k objectKey) string { return strconv.FormatUint(uint64(k.oid), 10) }),
	}, func(row row) {
		k := objectKey{kind(row.number(0)), uint32(row.number(1))}
		found[k].note(k, row[2:], &r.listed)
	})
	if err == nil {
		maps.Copy(r.objects, found)
	}
	return err
}

// readCode adds to g and to names what the code in the changed buckets says.
func (r *reader) readCode(ctx context.Context, changed *bucketSet, g *general, names *settingNames) error {
	if r.builtIn == nil {
		builtIn := map[string]bool{}
		if err := r.query(ctx, settingsSQL, nil, func(row row) { builtIn[row.text(0)] = row.text(1) == "user" }); err != nil {
			return err
		}
		r.builtIn = builtIn
	}
	var sources []string
	unary := map[string]bool{}
	err := r.query(ctx, codeSQL, [][]byte{hex.AppendEncode([]byte(`\x`), changed[:])}, func(row row) {
		switch text := row.text(1); row.text(0) {
		case "unary":
			if !g.unary[text] {
				unary[text] = true
			}
		case "constant":
			sources = append(sources, "set "+constantText(text))
		case "immutable":
			g.harmlessPlans = g.harmlessPlans && !sessionWords.MatchString(text)
			sources = append(sources, text)
		case "folded":
			g.foldsCode = true
		default:
			sources = append(sources, text)
		}
	})
	if err != nil {
		return err
	}
	if len(unary) > 0 { // Judge is reading the old map
		maps.Copy(unary, g.unary)
		g.unary = unary
	}
	names.addFromCode(sources, r.builtIn)
	return nil
}

// readUntraced returns the verdict on the code that any statement may reach unseen,
// and the name of a function in it that is not harmless, if there is one.
func (r *reader) readUntraced(ctx context.Context, g *general) (all Verdict, culprit string, err error) {
	functions := map[objectKey]bool{} // with whether a domain checks with it
	err = r.query(ctx, untracedSQL, nil, func(row row) {
		k := objectKey{function, uint32(row.number(0))}
		functions[k] = functions[k] || row.text(1) == "t"
	})
	if err != nil {
		return all, "", err
	}
	err = r.complete(ctx, func(wanted wanted) {
		all, culprit = Verdict{}, ""
		for k, inDomain := range functions {
			e := r.walkFrom(AnySchema, g, wanted, func(w *walk) {
				w.visit(k, step{})
				if k.oid == setConfigOID { // nothing has judged its arguments
					w.because(classify.Read, classify.Unproved)
				}
			})
			if k.oid >= firstUserOID && !e.UserCode && e.Reason == classify.VolatileFunction {
				e.Reason = classify.Read // the handlers of known extensions are volatile only by default
			}
			if inDomain && e.Effects.Flags&classify.FreezesValues != 0 {
				e.because(classify.Read, classify.BindsSession)
			}
			v := forEveryStatement(&e.Verdict)
			if o := r.objects[k]; o != nil && v.Effects.Flags&classify.Unproved != 0 {
				culprit = o.name
			}
			all.add(&v)
		}
	})
	return all, culprit, err
}

const setConfigOID = 2078

func (r *reader) hasEventTriggers(ctx context.Context) (found bool, err error) {
	err = r.query(ctx, eventTriggersSQL, nil, func(row) { found = true })
	return found, err
}

// forgetInGraph drops what depends on the changed buckets or is within the reach.
func (g *graph) forgetInGraph(changed *bucketSet, reach Reach) {
	maps.DeleteFunc(g.meanings, func(k meaningKey, m *meaning) bool {
		return changed.hasAny(m.buckets) || !k.function && reach != Reach{} && reachOf(k.Name.Name).meets(reach)
	})
	maps.DeleteFunc(g.objects, func(_ objectKey, o *object) bool {
		return o.name == "" || changed.hasAny(o.buckets) || o.Proof.reach.meets(reach)
	})
}

// usesOwnIDSQL looks for pg_backend_pid, which is function 2026, in what users have stored.
const usesOwnIDSQL = `select from pg_proc p where oid >= 16384 and prolang not in (12, 13) and prosrc ilike '%pg\_backend\_pid%'
	and not exists (select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'e')
union all select from (
	select prosqlbody::text from pg_proc where oid >= 16384
	union all select ev_action::text from pg_rewrite r where oid >= 16384
		and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = r.ev_class and deptype = 'e')
	union all select concat(polqual, polwithcheck) from pg_policy
	union all select adbin::text from pg_attrdef
	union all select conbin::text from pg_constraint where conbin is not null
	union all select tgqual::text from pg_trigger where tgqual is not null
) t (tree) where tree like '%:funcid 2026 %'
limit 1`

func (r *reader) callsBackendPID(ctx context.Context) (found bool, err error) {
	err = r.query(ctx, usesOwnIDSQL, nil, func(row) { found = true })
	return found, err
}
