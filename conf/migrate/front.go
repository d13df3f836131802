package migrate

import (
	"fmt"
	"math"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const defaultSocketDir = "/tmp" // of both programs, unless a distribution has changed it

// A listener is the settings that say where either program listens.
type listener struct {
	hosts, port, dirs, mode, group *setting
	defaultHost                    string
	defaultPort                    int
}

func (f bouncerFile) listener() listener {
	s := f.main
	return listener{s["listen_addr"], s["listen_port"], s["unix_socket_dir"], s["unix_socket_mode"], s["unix_socket_group"], "", 6432}
}

func (f pgpoolFile) listener() listener {
	s := f.main
	return listener{s["listen_addresses"], s["port"], s["unix_socket_directories"], s["unix_socket_permissions"], s["unix_socket_group"], "localhost", 9999}
}

func address(host string, port int) string {
	if filepath.IsAbs(host) {
		return filepath.Join(host, fmt.Sprint(".s.PGSQL.", port))
	}
	return net.JoinHostPort(strings.Trim(strings.ToLower(host), "[]"), strconv.Itoa(port))
}

var hostName = regexp.MustCompile(`^(/.*|\*|[\w.:%\[\]-]+)$`)

// checkAddress reports a mistake at its source, where conf could only name a line of the output.
func (im *importer) checkAddress(hosts, port *setting) {
	if slices.ContainsFunc(hosts.list(""), func(host string) bool { return !hostName.MatchString(host) }) {
		im.invalid(hosts, "a host name, an IP address or a directory")
	}
	if im.count(port, 0) > math.MaxUint16 {
		im.invalid(port, "65535 or less")
	}
}

func (im *importer) listen(l listener, dir string) {
	im.checkAddress(l.hosts, l.port)
	port := im.count(l.port, l.defaultPort)
	hosts := l.hosts.list(l.defaultHost)
	if slices.Contains(hosts, "*") || slices.Contains(hosts, "0.0.0.0") && slices.Contains(hosts, "::") {
		hosts = []string{"*"}
	}
	mode, err := strconv.ParseUint(l.mode.text("0777"), 8, 32)
	if err != nil {
		im.invalid(l.mode, "an octal number, such as 0770")
	}
	for _, socketDir := range l.dirs.list(defaultSocketDir) {
		switch {
		case mode&0o222 != 0o222:
			l.mode.decide(unsupported, "any local user can reach a Unix socket; protect its directory")
			l.group.decide(unsupported, "any local user can reach a Unix socket; protect its directory")
			im.warn("The Unix socket is left out, since its permissions cannot be kept. Add one to front.listen, in a directory that only its users can enter.")
		case socketDir[0] == '@':
			l.dirs.decide(unsupported, "there are no abstract sockets")
		default:
			hosts = append(hosts, under(dir, socketDir))
			im.warnOfSocket(filepath.Clean(under(dir, socketDir)))
		}
	}
	var addresses []string
	for _, host := range hosts {
		if a := address(host, port); !slices.Contains(addresses, a) {
			addresses = append(addresses, a)
		}
	}
	if len(addresses) == 0 {
		im.lock("no listener could be carried over. Give the original a TCP address.")
		return
	}
	im.front.set("listen", strs(addresses), l.hosts, l.port, l.dirs)
}

// warnOfSocket says what pgtandem.service needs before it can make a socket in dir.
func (im *importer) warnOfSocket(dir string) {
	fix := `let the user pgtandem write there, and add ReadWritePaths=` + dir + ` under [Service] with "systemctl edit pgtandem"`
	switch short := strings.TrimPrefix(dir, "/var") + "/"; {
	case short == "/run/pgtandem/":
		return
	case short == "/run/postgresql/":
		fix = `run "sudo usermod -aG postgres pgtandem", or it cannot start`
	case strings.HasPrefix(short, "/tmp/"):
		fix = `set PrivateTmp=no and ReadWritePaths=` + dir + ` under [Service] with "systemctl edit pgtandem", and let the user pgtandem write there`
	}
	im.warn("For pgtandem.service to serve the Unix socket in %s, %s. Or, in front.listen, move the socket to /run/pgtandem or delete it.", dir, fix)
}

// timeout translates a time, if it is set.
func (im *importer) timeout(b *block, key string, s *setting) {
	if s != nil {
		b.set(key, span(im.duration(s, "s", 0)), s)
	}
}

func (im *importer) bouncerFront() {
	f, s := im.bouncer, im.bouncer.main
	im.listen(f.listener(), f.dir)
	im.front.set("max_clients", num(max(1, im.count(s["max_client_conn"], 100))), s["max_client_conn"])
	im.front.set("queue_timeout", span(im.duration(s["query_wait_timeout"], "s", 2*time.Minute)), s["query_wait_timeout"])
	im.timeout(im.front, "login_timeout", s["client_login_timeout"])
	im.limit(im.front, "max_user_clients", s["max_user_client_connections"])
	im.limit(im.router, "max_user_connections", s["max_user_connections"])
	if im.flag(s["application_name_add_host"], false) {
		im.front.set("application_name_add_host", "true", s["application_name_add_host"])
	}
	im.logConnections(s, true)

	var peers []string
	var from []*setting
	for _, e := range f.peers {
		if host := e.params["host"].text(""); host != "" && host[0] != '/' && host[0] != '@' {
			peers = append(peers, address(host, im.count(e.params["port"], 6432)))
			from = append(from, e.params["host"], e.params["port"])
		}
	}
	if len(peers) > 0 {
		im.front.set("peers", strs(peers), from...)
	}

	if mode := im.sslMode(s["client_tls_sslmode"], "disable"); mode != "disable" {
		if mode == "verify-full" { // towards clients, PgBouncer checks no name
			mode = "verify-ca"
		}
		tls := tlsBlock(f.dir, mode, s["client_tls_sslmode"], s["client_tls_cert_file"], s["client_tls_key_file"], s["client_tls_ca_file"])
		im.tlsVersions(tls, s["client_tls_protocols"])
		im.warnOfCiphers(s["client_tls_ciphers"], s["client_tls13_ciphers"], s["client_tls_ecdhcurve"])
		im.clientTLS(tls, mode != "allow" && mode != "prefer")
	}

	if n := im.count(s["max_prepared_statements"], 0); n > 0 {
		im.router.set("max_server_statements", num(n), s["max_prepared_statements"])
	} else {
		s["max_prepared_statements"].decide(notNeeded, "prepared statements always work")
	}
	if size := s["max_packet_size"]; size != nil {
		im.router.set("max_statement_size", expr(strconv.Itoa(min(max(im.count(size, 0), 1<<10), 1<<30))), size)
	}
	if im.count(s["verbose"], 0) > 0 {
		im.log.set("level", str("debug"), s["verbose"])
	}
}

// logConnections translates two settings that both programs have, with different defaults.
func (im *importer) logConnections(s section, def bool) {
	for _, key := range []string{"connections", "disconnections"} {
		if from := s["log_"+key]; from != nil || def {
			im.log.set(key, expr(strconv.FormatBool(im.flag(from, def))), from)
		}
	}
}

func (im *importer) pgpoolFront() {
	f, s := im.pgpool, im.pgpool.main
	im.listen(f.listener(), f.dir)
	if s["port"] == nil || s["unix_socket_directories"] == nil {
		im.warn("pgpool.conf leaves its port or socket directory to the default, which is taken to be 9999 and /tmp. " +
			"Debian's sample names 5433 and /var/run/postgresql, so compare front.listen with where Pgpool-II listens now.")
	}
	im.timeout(im.front, "login_timeout", s["authentication_timeout"])
	if im.flag(s["ssl"], false) {
		tls := tlsBlock(f.dir, "allow", s["ssl"], s["ssl_cert"], s["ssl_key"], s["ssl_ca_cert"])
		if crl := s["ssl_crl_file"].orNil(); crl != nil && s["ssl_ca_cert"].orNil() != nil {
			tls.set("crl_file", str(locate(f.dir, crl.value)), crl)
		}
		im.warnOfCiphers(s["ssl_ciphers"])
		im.clientTLS(tls, false)
	}
	im.logConnections(s, false)
	if level := s["log_min_messages"]; level != nil {
		name := im.choice(level, "warning", "debug5", "debug4", "debug3", "debug2", "debug1", "info", "notice", "error", "log", "fatal", "panic")
		switch {
		case strings.HasPrefix(name, "debug"):
			name = "debug"
		case name == "fatal" || name == "panic":
			name = "error"
		default: // each of the rest lets Pgpool-II's everyday LOG lines through
			name = "info"
		}
		im.log.set("level", str(name), level)
	}
}

func (im *importer) sslMode(s *setting, def string) string {
	if s.orNil() == nil {
		return def
	}
	return im.choice(s, "disable", "allow", "prefer", "require", "verify-ca", "verify-full")
}

func tlsBlock(dir, mode string, from, cert, key, ca *setting) *block {
	b := newBlock("tls")
	b.set("mode", str(mode), from)
	for i, s := range []*setting{cert, key, ca} {
		if s.orNil() != nil && mode != "disable" {
			b.set([]string{"cert_file", "key_file", "ca_file"}[i], str(locate(dir, s.value)), s)
		}
	}
	return b
}

// refuse records that a block's settings cannot be honoured.
func (b *block) refuse(why string) {
	for _, a := range b.attrs {
		for _, s := range a.from {
			s.decide(unsupported, why)
		}
	}
}

func (im *importer) clientTLS(tls *block, required bool) {
	_, err := probe(&block{header: "front", children: []*block{tls}}, nil)
	switch {
	case err == nil:
		im.front.children = append(im.front.children, tls)
		return
	case required:
		im.lock("clients must use TLS, but %v.", err)
	default:
		im.warn("TLS for clients is left out: %v. Then import again.", err)
	}
	tls.refuse("the TLS files cannot be used")
}

// serverTLS adds a cluster's tls block. Without its files, it never verifies less.
func (im *importer) serverTLS(c *cluster, tls *block, mode string) {
	if _, err := probe(nil, tls); err != nil {
		im.warn("The TLS files for servers are left out, so connections to them may fail: %v. Then import again.", err)
		tls.refuse("the TLS files cannot be used")
		if mode == "verify-ca" {
			mode = "verify-full"
		}
		tls = tlsBlock("", mode, nil, nil, nil, nil)
	}
	c.children = append(c.children, tls)
}
