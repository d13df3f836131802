package catalog

import "strings"

// replicaSafe are the compiled volatile functions that a replica answers as well
// as the primary does. The effect of set_config is judged where it is called.
// Before PostgreSQL 15, one timezone function is volatile because it reads the clock.
var replicaSafe = words(`random random_normal array_sample array_shuffle clock_timestamp timeofday set_config
	gen_random_uuid uuidv4 uuidv7 uuid_generate_v4 gen_random_bytes gen_salt pg_sleep pg_sleep_for pg_sleep_until
	pg_partition_tree pg_partition_ancestors current_query timezone`)

// seesStatement are the functions that can tell how a statement was sent.
var seesStatement = words(`current_query statement_timestamp pg_stat_get_activity pg_stat_get_backend_activity pg_cursor pg_prepared_statement`)

// seesTransaction are the functions that tell when their transaction began.
var seesTransaction = words(`now transaction_timestamp age`)

// newSyntax is what the parser takes for a function, and later servers for syntax.
var newSyntax = words(`json_exists json_query json_value json_scalar json_serialize merge_action`)

// laterBuiltIn are the functions in pg_catalog that the parser puts in place of syntax,
// and that PostgreSQL 12 or 13 has under another name: EXTRACT and SIMILAR TO.
var laterBuiltIn = words(`extract similar_to_escape`)

// knownExtensions are those whose compiled functions run no SQL of the user's in
// the session, and keep no state there but what classify.Builtin says. That rules
// out tablefunc and xml2, for instance.
var knownExtensions = words(`address_standardizer amcheck bloom btree_gin btree_gist citext cube dblink dict_int dict_xsyn
	earthdistance file_fdw fuzzystrmatch h3 hll hstore hypopg insert_username intarray ip4r isn ltree moddatetime pageinspect
	pg_buffercache pg_freespacemap pg_prewarm pg_stat_statements pg_trgm pg_uuidv7 pg_visibility pgcrypto pgrowlocks
	pgstattuple postgis postgis_raster postgis_sfcgal postgres_fdw rum seg sslinfo tsm_system_rows tsm_system_time
	unaccent uuid-ossp vector`)

func words(list string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
}

// functionSet reads a list of the configuration. A schema in a name is ignored.
func functionSet(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		name = name[strings.LastIndexByte(name, '.')+1:]
		set[name], set[strings.ToLower(name)] = true, true
	}
	return set
}
