#!/bin/sh
# Makes sure that the named prerequisites are present:
#
#   sh deploy/setup.sh go cc postgresql pgbouncer pgpool2 haproxy make python node java maven
#   sh deploy/setup.sh chromium promtool prometheus-pgbouncer-exporter dpkg-deb slapd
#
# On Debian and Ubuntu it says which packages are missing and installs them,
# through sudo if need be, without starting or enabling their services.
# Elsewhere it says what to install and fails. Go is only checked for.
set -eu

PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

has() {
	command -v "$1" >/dev/null 2>&1
}

has_server_in() {
	for program in postgres initdb pg_basebackup psql pgbench; do
		[ -x "$1/$program" ] || return 1
	done
}

# Looks where the sandbox does.
has_postgresql() {
	if [ -n "${PG_BINDIR:-}" ]; then
		has_server_in "$PG_BINDIR" ||
			fail "PG_BINDIR ($PG_BINDIR) must hold postgres, initdb, pg_basebackup, psql and pgbench."
		return
	fi
	for dir in /usr/lib/postgresql/*/bin "$(pg_config --bindir 2>/dev/null)" "$(dirname "$(command -v initdb)")"; do
		has_server_in "$dir" && return
	done
	return 1
}

# Runs as root. Two files, there only meanwhile, keep the packages from creating
# a cluster and from starting services. An existing policy is left to decide.
install_packages() {
	policy=/usr/sbin/policy-rc.d
	no_cluster=/etc/postgresql-common/createcluster.d/pgtandem-setup.conf
	temporary=
	trap 'rm -f $temporary' EXIT
	trap 'exit 1' HUP INT TERM
	umask 022
	export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1

	# One unreachable source need not stop the installation.
	apt-get -qq update || true

	if [ ! -e $policy ] && [ ! -L $policy ]; then
		temporary=$policy
		printf '#!/bin/sh\nexit 101\n' >$policy
		chmod +x $policy
	fi
	case " $* " in *" postgresql "*)
		temporary="$temporary $no_cluster"
		mkdir -p "${no_cluster%/*}"
		echo 'create_main_cluster = false' >$no_cluster
		;;
	esac

	# Before Debian 13, promtool comes only with the Prometheus server.
	for package; do
		shift
		if [ "$package" = promtool ] && ! apt-cache show promtool 2>/dev/null | grep -q '^Version:'; then
			package=prometheus
		fi
		set -- "$@" "$package"
	done

	apt-get -q -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "$@"

	# PostgreSQL's own unit starts nothing while there is no cluster.
	for package; do
		case $package in pgbouncer | pgpool2 | haproxy | prometheus | prometheus-pgbouncer-exporter | slapd)
			if has systemctl; then systemctl -q disable "$package" || true; fi
			;;
		esac
	done
}

if [ "${1:-}" = --install ]; then
	shift
	install_packages "$@"
	exit
fi

debian='' fedora='' brew=''
missing() {
	debian="$debian $1" fedora="$fedora${2:+ $2}" brew="$brew${3:+ $3}"
}

for need; do
	case $need in
	go) has go || fail "Go is missing. Install Go 1.26 or later: https://go.dev/doc/install" ;;
	cc) has "${CC:-cc}" || has gcc || has clang || missing "gcc libc6-dev" gcc gcc ;;
	make) has make || missing make make make ;;
	postgresql) has_postgresql || missing postgresql "postgresql-server postgresql-contrib" postgresql ;;
	pgbouncer) has pgbouncer || missing pgbouncer pgbouncer pgbouncer ;;
	pgpool2) has pgpool || missing pgpool2 postgresql-pgpool-II pgpool-ii ;;
	haproxy) has haproxy || missing haproxy haproxy haproxy ;;
	python) python3 -c 'import ensurepip, venv' 2>/dev/null || missing "python3 python3-venv" python3 python ;;
	node) { has node && has npm; } || missing "nodejs npm" "nodejs npm" node ;;
	java) has javac || missing default-jdk-headless java-latest-openjdk-devel openjdk ;;
	maven) has mvn || missing maven maven maven ;;
	chromium) has chromium || missing chromium chromium chromium ;;
	promtool) has promtool || missing promtool golang-github-prometheus prometheus ;;
	prometheus-pgbouncer-exporter) has "$need" || missing "$need" "" "" ;;
	dpkg-deb) has dpkg-deb || missing dpkg dpkg dpkg ;;
	slapd) has slapd || missing slapd openldap-servers openldap ;;
	*) fail "$0: unknown prerequisite '$need'" ;;
	esac
done
[ -n "$debian" ] || exit 0

if ! has apt-get || ! has dpkg; then
	fail "Missing:$debian. Install what is missing and try again:" \
		"  Fedora, RHEL:  sudo dnf install$fedora" \
		"  macOS:         brew install$brew" \
		"If PostgreSQL's initdb is then not on PATH, set PG_BINDIR to its directory."
fi

sudo=
if [ "$(id -u)" != 0 ]; then
	has sudo || fail "Missing:$debian. Run this as root and try again:" "  apt-get update && apt-get install$debian"
	sudo=sudo
fi
echo "Installing from the system's packages${sudo:+, with sudo}:$debian. Their services will not be started."
# shellcheck disable=SC2086 # a list of package names
$sudo sh "$0" --install $debian ||
	fail "The installation failed. Run this as root and try again:" "  apt-get update && apt-get install$debian"
