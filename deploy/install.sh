#!/bin/sh
# Installs pgtandem from a built checkout or an unpacked tarball, or removes it:
#
#   [PREFIX=/usr/local] [SYSCONFDIR=/etc] [DESTDIR=] sh deploy/install.sh [uninstall]
#
# SYSCONFDIR is PREFIX/etc unless PREFIX is /usr or /usr/local. Only root's
# installation into /etc, without DESTDIR, creates the service user. Nothing is
# started or restarted, and a configuration is never replaced or removed.
set -eu
umask 022
PATH=$PATH:/usr/sbin:/sbin

fail() {
	echo "$0: $1" >&2
	exit 1
}

source=$(dirname "$0")/..
prefix=${PREFIX:-/usr/local}
prefix=${prefix%/}
case $prefix in
'' | /usr | /usr/local) etc=${SYSCONFDIR:-/etc}/pgtandem ;;
*) etc=${SYSCONFDIR:-$prefix/etc}/pgtandem ;;
esac
for path in "$prefix/" "$etc"; do
	case $path in [!/]* | *[!A-Za-z0-9/._+@-]*)
		fail "PREFIX and SYSCONFDIR go into the unit, so they must be absolute, of letters, digits and /._+@-: $path"
		;;
	esac
done
root=${DESTDIR:-}
bin=$root$prefix/bin
units=$root$prefix/lib/systemd/system
manual=$root$prefix/share/doc/pgtandem

is_system() {
	[ -z "$root" ] && [ "$etc" = /etc/pgtandem ] && [ "$(id -u)" = 0 ]
}

has_systemd() {
	is_system && [ -d /run/systemd/system ]
}

install_files() {
	[ -x "$source/pgtandem" ] || fail 'there is no binary; run "make build" first'
	for dir in "$bin" "$units" "$root$etc" "$manual"; do
		if ! mkdir -p "$dir" 2>/dev/null || [ ! -w "$dir" ]; then
			fail "cannot write to $dir; use sudo, or install elsewhere, as with PREFIX=\$HOME/.local"
		fi
	done
	install -m 755 "$source/pgtandem" "$bin/pgtandem"
	for unit in pgtandem.service pgtandem@.service; do
		sed "s|=/usr/local/bin/|=$prefix/bin/|; s|/etc/pgtandem|$etc|g" "$source/deploy/pgtandem.service" >"$units/$unit"
	done
	[ -e "$root$etc/pgtandem.hcl" ] || install -m 644 "$source/deploy/pgtandem.hcl" "$root$etc/"

	# The checkout's layout keeps the manual's links working.
	rm -rf "$manual/docs" "$manual/deploy"
	(cd "$source" && find README.md docs deploy -path deploy/sandbox -prune -o -path deploy/debian -prune -o \
		-type f ! -name '*.sh' ! -name '*.go' -print) | while read -r file; do
		mkdir -p "$(dirname "$manual/$file")"
		install -m 644 "$source/$file" "$manual/$file"
	done
}

case ${1:-install} in
install)
	install_files
	if is_system; then sh "$source/deploy/debian/postinst" configure; fi
	[ -n "$root" ] || echo "Installed $bin/pgtandem. Next: edit $etc/pgtandem.hcl, and see $manual/docs/operations.md."
	;;
uninstall)
	if has_systemd && [ -e "$units/pgtandem.service" ]; then
		systemctl stop pgtandem.service 'pgtandem@*.service'
		systemctl disable pgtandem.service pgtandem@.service
	fi
	rm -rf "$bin/pgtandem" "$units/pgtandem.service" "$units/pgtandem@.service" "$manual"
	if has_systemd; then systemctl daemon-reload; fi
	echo "Removed pgtandem, and kept $root$etc."
	;;
*) fail "unknown action '$1'" ;;
esac
