#!/bin/sh
# Runs the tests that use servers, once for each major version of PostgreSQL:
#
#   sh deploy/test-versions.sh '12 18' [FLAGS FOR go test]
#
# micromamba installs each version from conda-forge into .cache/postgresql-VERSION.
# The output of each run is kept in .cache/test-postgresql-VERSION.log.
set -eu
cd "$(dirname "$0")/.."
versions=$1
shift

# An installation that was interrupted lacks the file "installed", and is begun again.
install_version() {
	[ ! -e "$prefix/installed" ] || return 0
	if ! command -v micromamba >/dev/null; then
		echo "micromamba is missing. Install it, and try again." >&2
		return 1
	fi
	echo "Installing PostgreSQL $version from conda-forge into $prefix"
	rm -rf "$prefix"
	# Some builds read the time zones of tzdata, and do not ask for it.
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$version" tzdata &&
		touch "$prefix/installed"
}

run_tests() {
	rm -f "$log.passed"
	# shellcheck disable=SC2086 # a list of packages
	{ PG_BINDIR=$prefix/bin go test -count=1 -timeout 20m $packages "$@" 2>&1 && touch "$log.passed"; } | tee "$log"
	rm "$log.passed" 2>/dev/null
}

packages=$(go list -test -f '{{range .Deps}}{{if eq . "pgtandem/deploy/sandbox"}}{{$.ImportPath}}{{end}}{{end}}' ./... | sed -n 's/\.test$//p')
mkdir -p .cache
summary='' status=0
for version in $versions; do
	prefix=$PWD/.cache/postgresql-$version log=.cache/test-postgresql-$version.log began=$(date +%s)
	echo "PostgreSQL $version"
	if ! install_version; then
		outcome='FAIL  could not be installed' status=1
	elif run_tests "$@"; then
		outcome="ok    $(($(date +%s) - began)) s"
	else
		outcome="FAIL  $(($(date +%s) - began)) s; see $log" status=1
	fi
	summary="$summary
PostgreSQL $version  $outcome"
done
echo "$summary"
exit $status
