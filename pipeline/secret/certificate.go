package secret

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"

	"github.com/xdg-go/scram"
)

var (
	oidCommonName = asn1.ObjectIdentifier{2, 5, 4, 3}
	oidRSAPSS     = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 10}

	// pssAlgorithms is keyed by the OID of the hash.
	pssAlgorithms = map[string]x509.SignatureAlgorithm{
		"":                       x509.SHA1WithRSA, // the default
		"1.3.14.3.2.26":          x509.SHA1WithRSA,
		"2.16.840.1.101.3.4.2.1": x509.SHA256WithRSAPSS,
		"2.16.840.1.101.3.4.2.2": x509.SHA384WithRSAPSS,
		"2.16.840.1.101.3.4.2.3": x509.SHA512WithRSAPSS,
	}
)

// CommonName returns the first common name of a certificate's subject, which is
// the one that PostgreSQL and libpq read. Subject.CommonName is the last.
func CommonName(cert *x509.Certificate) string {
	for _, name := range cert.Subject.Names {
		if name.Type.Equal(oidCommonName) {
			text, _ := name.Value.(string)
			return text
		}
	}
	return ""
}

// ChannelBinding returns the tls-server-end-point binding of a server's
// certificate. There is none if its signature names no hash, as with Ed25519.
func ChannelBinding(cert *x509.Certificate) (_ scram.ChannelBinding, ok bool) {
	known := &x509.Certificate{Raw: cert.Raw, SignatureAlgorithm: cert.SignatureAlgorithm}
	if known.SignatureAlgorithm == x509.UnknownSignatureAlgorithm {
		known.SignatureAlgorithm = pssAlgorithm(cert.Raw)
	}
	binding, err := scram.NewTLSServerEndpointBinding(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{known}})
	return binding, err == nil
}

// pssAlgorithm returns an algorithm with the hash of a certificate's RSA-PSS
// signature. crypto/x509 knows such a signature only if its salt is as long as
// its hash, and OpenSSL often makes a longer one.
func pssAlgorithm(der []byte) x509.SignatureAlgorithm {
	var cert struct {
		Body      asn1.RawValue
		Signature pkix.AlgorithmIdentifier
	}
	var parameters struct {
		Hash pkix.AlgorithmIdentifier `asn1:"optional,explicit,tag:0"`
	}
	if _, err := asn1.Unmarshal(der, &cert); err != nil || !cert.Signature.Algorithm.Equal(oidRSAPSS) {
		return x509.UnknownSignatureAlgorithm
	}
	if _, err := asn1.Unmarshal(cert.Signature.Parameters.FullBytes, &parameters); err != nil {
		return x509.UnknownSignatureAlgorithm
	}
	return pssAlgorithms[parameters.Hash.Algorithm.String()]
}
