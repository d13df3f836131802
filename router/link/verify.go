package link

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net"
	"slices"
	"strings"

	"pgtandem/conf"
	"pgtandem/pipeline/secret"
)

var oidNameConstraints = asn1.ObjectIdentifier{2, 5, 29, 30}

// tlsConfig checks what libpq checks: the host name under verify-full, and the
// chain under that, under verify-ca, or whenever root certificates are configured.
func tlsConfig(t *Target) *tls.Config {
	config := t.TLS.Config.Clone()
	if config == nil {
		config = new(tls.Config)
	}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(t.Address) // the dial reports a bad address
	}
	config.InsecureSkipVerify = true // crypto/tls's own check of the name is not libpq's
	full := t.TLS.Mode == conf.SSLVerifyFull
	if !full && t.TLS.Mode != conf.SSLVerifyCA && config.RootCAs == nil {
		return config
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(cert)
		}
		chains, err := state.PeerCertificates[0].Verify(options)
		if err == nil {
			err = t.TLS.Revocations.Check(chains)
		}
		if err != nil || !full {
			return err
		}
		return verifyHost(chains, config.ServerName)
	}
	return config
}

// verifyHost falls back on the common name if the certificate has no alternative
// name of the host's kind. It also finds an IP address among the DNS names.
func verifyHost(chains [][]*x509.Certificate, host string) error {
	leaf := chains[0][0]
	err := leaf.VerifyHostname(host)
	// A CA's name constraints have not been applied to the names below.
	if err == nil || slices.ContainsFunc(slices.Concat(chains...), constrainsNames) {
		return err
	}
	isIP := net.ParseIP(host) != nil
	names := slices.Clone(leaf.DNSNames)
	if isIP && len(leaf.IPAddresses) == 0 || !isIP && len(leaf.DNSNames) == 0 {
		names = append(names, secret.CommonName(leaf))
	}
	if isIP && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, host) }) ||
		!isIP && (&x509.Certificate{DNSNames: names}).VerifyHostname(host) == nil {
		return nil
	}
	return err
}

func constrainsNames(cert *x509.Certificate) bool {
	return slices.ContainsFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(oidNameConstraints) })
}
