package conf

import (
	"crypto/tls"
	"crypto/x509"
	"os"
)

func decodeClientTLS(b *block) *ClientTLS {
	mode := sslMode(b, SSLAllow)
	files, config := decodeTLSFiles(b), decodeTLSVersions(b)
	if !b.written || mode == SSLDisable {
		return nil
	}
	if mode == SSLPrefer { // the client chooses either way
		mode = SSLAllow
	}
	if files.cert == "" && files.key == "" {
		b.fail("cert_file", `is required, with key_file; name the PEM files of the certificate that clients see, or set mode = "disable"`)
	}
	if files.ca == "" && (mode == SSLVerifyCA || mode == SSLVerifyFull) {
		b.fail("ca_file", "is required with mode %q; name the PEM file of the CA that signs the clients' certificates", mode)
	}
	config.Certificates, config.ClientCAs = files.certificates(), readAuthorities(b, "ca_file")
	if revocations := files.revocations(); revocations != nil {
		// Unlike VerifyPeerCertificate, this also runs for a resumed session.
		config.VerifyConnection = func(state tls.ConnectionState) error { return revocations.Check(state.VerifiedChains) }
	}
	return &ClientTLS{Mode: mode, Config: config}
}

func decodeTLSVersions(b *block) *tls.Config {
	versions := map[string]uint16{"1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}
	config := &tls.Config{
		MinVersion: versions[choice(b, "min_version", "1.2", "1.2", "1.3")],
		MaxVersion: versions[choice(b, "max_version", "1.3", "1.2", "1.3")],
	}
	if config.MinVersion > config.MaxVersion {
		b.fail("max_version", "is below min_version; remove one of them")
	}
	return config
}

func decodeServerTLS(b *block) ServerTLS {
	t := ServerTLS{Mode: sslMode(b, SSLPrefer), Config: decodeTLSVersions(b)}
	files := decodeTLSFiles(b)
	if t.Mode == SSLDisable {
		return t
	}
	// Anyone can get a certificate from the system's CAs, so it proves nothing
	// unless its name is checked too.
	if files.ca == "" && t.Mode == SSLVerifyCA {
		b.fail("ca_file", `is required with mode "verify-ca"; name the servers' CA, or use "verify-full" with the system's CAs`)
	}
	t.Config.Certificates = files.certificates()
	t.Config.RootCAs = readAuthorities(b, "ca_file")
	if files.crl != "" && (t.Mode == SSLAllow || t.Mode == SSLPrefer) {
		b.fail("crl_file", `has no effect with mode %q, which falls back to plain text; use "verify-full", "verify-ca" or "require"`, t.Mode)
	}
	t.Revocations = files.revocations()
	return t
}

func sslMode(b *block, def SSLMode) SSLMode {
	return choice(b, "mode", def, SSLDisable, SSLAllow, SSLPrefer, SSLRequire, SSLVerifyCA, SSLVerifyFull)
}

// tlsFiles are the paths in a tls block, as written. Empty means not set.
type tlsFiles struct {
	b                  *block
	cert, key, ca, crl string
}

func decodeTLSFiles(b *block) tlsFiles {
	return tlsFiles{b, b.text("cert_file", ""), b.text("key_file", ""), b.text("ca_file", ""), b.text("crl_file", "")}
}

func (f tlsFiles) certificates() []tls.Certificate {
	switch {
	case f.cert == "" && f.key == "":
		return nil
	case f.cert == "":
		f.b.fail("cert_file", "is required with key_file; name the certificate's PEM file")
		return nil
	case f.key == "":
		f.b.fail("key_file", "is required with cert_file; name the private key's PEM file")
		return nil
	}
	cert, certOK := f.read("cert_file", f.cert)
	key, keyOK := f.read("key_file", f.key)
	if !certOK || !keyOK {
		return nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		f.b.fail("cert_file", "and key_file must be a PEM certificate and its unencrypted key: %v", err)
		return nil
	}
	return []tls.Certificate{pair}
}

// readAuthorities returns nil only if the key is not set.
func readAuthorities(b *block, key string) *x509.CertPool {
	path := b.text(key, "")
	if path == "" {
		return nil
	}
	pool := x509.NewCertPool()
	if data, ok := (tlsFiles{b: b}).read(key, path); ok && !pool.AppendCertsFromPEM(data) {
		b.fail(key, `holds no certificate; it must be PEM, with a "BEGIN CERTIFICATE" line`)
	}
	return pool
}

func (f tlsFiles) read(key, path string) ([]byte, bool) {
	path = beside(f.b.attr(key).SrcRange.Filename, path)
	data, err := os.ReadFile(path)
	if err != nil {
		f.b.fail(key, "%s cannot be read: %v; give a path, absolute or relative to this file", f.b.quote(key, path), withoutPath(err))
	}
	return toUTF8(data), err == nil
}
