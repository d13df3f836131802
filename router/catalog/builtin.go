package catalog

import (
	"strings"

	"pgtandem/router/classify"
)

// harmless are the compiled volatile functions that a replica answers as well
// as the primary does. The effect of set_config is judged where it is called.
var harmless = words(`random random_normal array_sample array_shuffle clock_timestamp timeofday set_config
	gen_random_uuid uuidv4 uuidv7 uuid_generate_v4 gen_random_bytes gen_salt pg_sleep pg_sleep_for pg_sleep_until
	pg_partition_tree pg_partition_ancestors current_query`)

// newSyntax is what the parser takes for a function, and later servers for syntax.
var newSyntax = words(`json_exists json_query json_value json_scalar json_serialize merge_action`)

// common are built-in functions that are taken to leave the session alone even
// while the catalog cannot be read.
var common = words(`abs age array_agg array_length array_position array_to_string avg bool_and bool_or btrim
	cardinality ceil char_length chr col_description concat concat_ws count current_database current_schema
	current_schemas current_setting date date_part date_trunc decode dense_rank encode extract first_value floor
	format format_type generate_series hashtext inet_server_addr inet_server_port json_agg json_build_array
	json_build_object json_object_agg jsonb_agg jsonb_array_elements jsonb_build_array jsonb_build_object
	jsonb_object_agg jsonb_set lag last_value lead left length like_escape lower lpad ltrim max md5 min mod now
	obj_description position power quote_ident quote_literal rank regexp_match regexp_replace repeat replace right
	round row_number row_to_json rpad rtrim split_part sqrt statement_timestamp string_agg string_to_array strpos
	substr substring sum timezone to_char to_date to_json to_jsonb to_regclass to_regtype to_timestamp to_tsquery
	to_tsvector transaction_timestamp trunc unnest upper version`)

// unseen is what must be feared of a name that could not be looked up.
func unseen(k key) classify.Effect {
	switch k.kind {
	case insertRelation:
		return classify.AdvancesSequence
	case function:
		reason, _ := classify.Builtin(k.name)
		if reason == classify.Read && !common[k.name] && !harmless[k.name] && !strings.HasPrefix(k.name, "pg_") {
			return classify.Opaque
		}
	default:
	}
	return 0
}

func words(list string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
}
