#!/bin/sh
# Prints the checkout's version, in a form that dpkg puts in the right order:
#
#   1.2.0, 1.2.0~rc1                at the tag v1.2.0, v1.2.0-rc1
#   1.2.0+3.g1a2b3c4                three commits after it
#   0.0.0+20260131120000.g1a2b3c4   without a tag: the commit's time in UTC
#   0.0.0                           without git
#
# Uncommitted changes add "+dirty".
set -eu
cd "$(dirname "$0")/.."

# Sources unpacked inside another repository must not take that one's version.
if [ ! -e .git ] || ! git rev-parse -q --verify HEAD >/dev/null 2>&1; then
	echo 0.0.0
	exit
fi
if tag=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
	version=$(echo "${tag#v}" | sed -E 's/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/; s/-/~/g; s/[^0-9A-Za-z.+~]/./g')
else
	version=0.0.0+$(TZ=UTC git log -1 --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=%cd.g%h)
fi
[ -z "$(git --no-optional-locks status --porcelain --untracked-files=no)" ] || version=$version+dirty
echo "$version"
