package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A bucket is a part of the system catalog whose rows have one checksum. The rows
// that give objects their names are spread over the lower half by name and schema.
// The triggers, rules and so on of a relation are in the upper half, by its OID.
// The numbers are known to code.sql.
type bucket uint16

const (
	halfOfBuckets = 1 << 14
	// anyName has changed whenever one in the lower half has.
	anyName bucket = 2 * halfOfBuckets
)

func nameBucket(hash int64) bucket { return bucket(hash & (halfOfBuckets - 1)) }

func oidBucket(oid uint32) bucket { return bucket(halfOfBuckets + oid%halfOfBuckets) }

// A bucketSet is a bitmap, as get_bit reads one.
type bucketSet [anyName/8 + 1]byte

func (s *bucketSet) add(b bucket) { s[b/8] |= 1 << (b % 8) }

func (s *bucketSet) hasAny(buckets []bucket) bool {
	return slices.ContainsFunc(buckets, func(b bucket) bool { return s[b/8]&(1<<(b%8)) != 0 })
}

const (
	// rowVersion is a row's xmin as a number. Every change of a row gives it a new one.
	rowVersion = "xmin::text::int8"

	// timePerRow keeps the scans under a fiftieth of a core.
	timePerRow = 60 * time.Microsecond
	// fewRows take a few milliseconds to scan, which every look-up can afford.
	fewRows = 20_000
)

// scanned are the rows that facts are drawn from. Those without a bucket only
// bear on what is known of the database as a whole. Temporary objects are left out
// where that is cheap.
var scanned = []struct{ rows, bucket, content string }{
	{"pg_class where oid >= 16384 and relpersistence <> 't'", "case when relkind not in ('i', 'I', 't') then (hashname(relname) # relnamespace::int) & 16383 end",
		"hashtext(concat(oid, relkind, relpersistence, relrowsecurity, relnatts))"}, // TRUNCATE and GRANT change none of these
	{"pg_proc where oid >= 16384", "(hashname(proname) # pronamespace::int) & 16383", rowVersion},
	{"pg_namespace where nspname !~ '^pg_(toast_)?temp_'", "hashname(nspname) & 16383", "oid::int8"},
	{"pg_trigger", "16384 + (tgrelid::int & 16383)", rowVersion},
	{"pg_rewrite where oid >= 16384", "16384 + (ev_class::int & 16383)", rowVersion},
	{"pg_policy", "16384 + (polrelid::int & 16383)", rowVersion},
	{"pg_constraint where oid >= 16384", "16384 + (conrelid::int & 16383)", rowVersion},
	{"pg_attrdef", "16384 + (adrelid::int & 16383)", rowVersion},
	{"pg_inherits", "16384 + (inhparent::int & 16383)", rowVersion},
	{"pg_type where oid >= 16384 and typtype in ('d', 'r')", "16384 + (oid::int & 16383)", rowVersion},
	{"pg_depend where refclassid = 'pg_type'::regclass and objsubid > 0 and refobjid = any (array(select oid from pg_type where typdefaultbin is not null))",
		"16384 + (objid::int & 16383)", rowVersion}, // columns that take a default from their domain
	{rows: "pg_cast where oid >= 16384"},
	{rows: "pg_operator where oid >= 16384"},
	{rows: "pg_amproc where oid >= 16384"},
	{rows: "pg_statistic_ext"},
	{rows: "pg_foreign_data_wrapper"},
	{rows: "pg_extension"},
	{rows: "pg_event_trigger"},
}

// identitiesSQL puts the sequence of an identity column into its table's bucket. The
// total can do without, since it has the sequence's row of pg_class.
const identitiesSQL = `select 16384 + (refobjid::int & 16383), seqrelid::int8 from pg_sequence, lateral (
	select refobjid from pg_depend where classid = 'pg_class'::regclass and objid = seqrelid and deptype = 'i' offset 0) d`

// totalSQL gives one checksum for everything, and bucketsSQL one for each bucket.
var totalSQL, bucketsSQL = func() (string, string) {
	var totals []string
	buckets := []string{identitiesSQL}
	for _, s := range scanned {
		totals = append(totals, fmt.Sprintf("select count(*), sum(%s) from %s", rowVersion, s.rows))
		if s.bucket != "" {
			buckets = append(buckets, fmt.Sprintf("select %s, %s from %s", s.bucket, s.content, s.rows))
		}
	}
	return "select sum(count), sum(sum) from (" + strings.Join(totals, " union all ") + ") t",
		"select bucket, sum(content) + count(*) from (" + strings.Join(buckets, " union all ") + ") t (bucket, content) where bucket is not null group by 1"
}()

// A fingerprint is the checksums of one scan.
type fingerprint struct {
	rows, total int64
	buckets     map[bucket]int64 // nil before the first scan
}

// scan returns the present fingerprint, and the buckets in which it differs from
// old. That is nil if nothing at all has changed.
func (s *source) scan(ctx context.Context, old fingerprint) (now fingerprint, changed *bucketSet, err error) {
	err = s.query(ctx, totalSQL, nil, func(r row) { now.rows, now.total = r.number(0), r.number(1) })
	if err != nil || old.buckets != nil && now.rows == old.rows && now.total == old.total {
		return old, nil, err
	}
	now.buckets = map[bucket]int64{}
	if err := s.query(ctx, bucketsSQL, nil, func(r row) { now.buckets[bucket(r.number(0))] = r.number(1) }); err != nil {
		return old, nil, err
	}
	changed = new(bucketSet)
	for _, buckets := range []map[bucket]int64{old.buckets, now.buckets} {
		for b := range buckets {
			if old.buckets[b] == now.buckets[b] {
				continue
			}
			changed.add(b)
			if b < halfOfBuckets {
				changed.add(anyName)
			}
		}
	}
	return now, changed, nil
}
