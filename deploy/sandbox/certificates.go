package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// Certificates names the PEM files of a throwaway certificate authority.
type Certificates struct {
	CAFile string
	// CertFile and KeyFile are a server's, for localhost, 127.0.0.1 and ::1.
	CertFile, KeyFile string
	// Clients holds client certificates by common name.
	Clients map[string]KeyPair
}

// KeyPair names a certificate and its private key.
type KeyPair struct {
	CertFile, KeyFile string
}

// WriteCertificates writes a new authority, a server certificate and a client
// certificate for each of users into the existing directory dir, replacing
// those of an earlier call.
func WriteCertificates(dir string, users ...string) (Certificates, error) {
	ca, err := issue(filepath.Join(dir, "ca"), nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "pgtandem sandbox CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	if err != nil {
		return Certificates{}, err
	}
	server, err := issue(filepath.Join(dir, "server"), ca, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return Certificates{}, err
	}
	files := Certificates{CAFile: ca.CertFile, CertFile: server.CertFile, KeyFile: server.KeyFile, Clients: map[string]KeyPair{}}
	for _, user := range users {
		client, err := issue(filepath.Join(dir, "client-"+url.PathEscape(user)), ca, &x509.Certificate{
			Subject:     pkix.Name{CommonName: user},
			KeyUsage:    x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
		if err != nil {
			return Certificates{}, err
		}
		files.Clients[user] = client.KeyPair
	}
	return files, nil
}

type identity struct {
	KeyPair
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// issue writes base.crt and base.key. A nil issuer makes it self-signed.
func issue(base string, issuer *identity, template *x509.Certificate) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	id := &identity{KeyPair{base + ".crt", base + ".key"}, template, key}
	if issuer == nil {
		issuer = id
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(1, 0, 0)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, &key.PublicKey, issuer.key)
	if err != nil {
		return nil, fmt.Errorf("certificate for %s: %w", template.Subject.CommonName, err)
	}
	if id.certificate, err = x509.ParseCertificate(certDER); err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return id, errors.Join(
		os.WriteFile(id.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600),
		os.WriteFile(id.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600),
	)
}
