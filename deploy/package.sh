#!/bin/sh
# Packs a binary built for this machine as a tarball and a .deb:
#
#   sh deploy/package.sh BINARY VERSION DIRECTORY
#
# The .deb's maintainer is whoever builds it: DEBFULLNAME and DEBEMAIL, or the login name.
set -eu
umask 022

fail() {
	echo "$0: $1" >&2
	exit 1
}

[ $# = 3 ] || fail "usage: BINARY VERSION DIRECTORY"
binary=$1 version=$2 out=$3
source=$(dirname "$0")/..
[ "$(uname -s)" = Linux ] || fail "packages are built on Linux; elsewhere use \"make install\""
dpkg --validate-version "$version" || fail "'$version' is not a version such as 1.2.0"
arch=$(dpkg --print-architecture)
headers=$(objdump -p "$binary")
glibc=$(echo "$headers" | sed -n 's/.* GLIBC_\([0-9][0-9.]*\)$/\1/p' | sort -V | tail -n 1)
foreign=$(echo "$headers" | awk '$1 == "NEEDED" && $2 !~ /^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so/ { print $2 }')
[ -z "$foreign" ] || fail "the binary needs $foreign, which the package would not depend on"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "$out"

# The tarball is the part of a checkout that install.sh reads.
name=pgtandem-$version-linux-$arch
tree=$work/$name
mkdir "$tree"
tar -C "$source" --exclude=deploy/sandbox --exclude='*.go' --exclude=package.sh --exclude=setup.sh --exclude=version.sh \
	-cf "$work/files.tar" README.md docs deploy
tar -C "$tree" -xf "$work/files.tar"
install -m 755 "$binary" "$tree/pgtandem"
objcopy --strip-debug "$tree/pgtandem"
tar -C "$work" --owner=0 --group=0 --numeric-owner --sort=name --mode=u+rw,go=rX -czf "$out/$name.tar.gz" "$name"

deb=$work/deb
PREFIX=/usr SYSCONFDIR=/etc DESTDIR=$deb sh "$tree/deploy/install.sh"
size=$(du -sk "$deb" | cut -f 1)
mkdir "$deb/DEBIAN"
install -m 755 "$source/deploy/debian/postinst" "$source/deploy/debian/prerm" "$source/deploy/debian/postrm" "$deb/DEBIAN"
echo /etc/pgtandem/pgtandem.hcl >"$deb/DEBIAN/conffiles"
(cd "$deb" && find usr -type f -exec md5sum {} +) >"$deb/DEBIAN/md5sums"
# passwd has useradd, and procps has the unit's kill.
cat >"$deb/DEBIAN/control" <<EOF
Package: pgtandem
Version: $version
Architecture: $arch
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $size
Depends: ${glibc:+libc6 (>= $glibc), }passwd, procps
Section: database
Priority: optional
Description: PostgreSQL proxy that pools connections and sends reads to replicas
 pgtandem does the work of PgBouncer and Pgpool-II in one process, in front of
 a primary and its streaming replicas.
EOF
dpkg-deb --root-owner-group -Zgzip --build "$deb" "$out/pgtandem_${version}_$arch.deb" >/dev/null
printf '%s\n' "$out/$name.tar.gz" "$out/pgtandem_${version}_$arch.deb"
