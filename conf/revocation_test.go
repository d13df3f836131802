package conf

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

func TestARevokedIntermediateInCAFileIsFound(t *testing.T) {
	var chain []*x509.Certificate // the root first
	var keys []ed25519.PrivateKey
	for i, name := range []string{"root", "intermediate", "leaf"} {
		public, key, err := ed25519.GenerateKey(nil)
		testkit.Must(t, err)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign}
		chain, keys = append(chain, template), append(keys, key)
		der, err := x509.CreateCertificate(rand.Reader, template, chain[max(0, i-1)], public, keys[max(0, i-1)])
		testkit.Must(t, err)
		chain[i], err = x509.ParseCertificate(der)
		testkit.Must(t, err)
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	list := func(issuer int, serial *big.Int) string {
		entries := []x509.RevocationListEntry{{SerialNumber: serial, RevocationTime: time.Now()}}
		der, err := x509.CreateRevocationList(rand.Reader,
			&x509.RevocationList{Number: serial, NextUpdate: time.Now().Add(time.Hour), RevokedCertificateEntries: entries}, chain[issuer], keys[issuer])
		testkit.Must(t, err)
		return encode("X509 CRL", der)
	}
	check := func(lists string) error {
		cfg, err := withFiles(t, inCluster("tls {\nmode = \"verify-ca\"\nca_file = \"ca\"\ncrl_file = \"crl\"\n}"),
			map[string]string{"ca": encode("CERTIFICATE", chain[0].Raw) + encode("CERTIFICATE", chain[1].Raw), "crl": lists})
		if err != nil {
			return err
		}
		return cfg.Clusters["main"].TLS.Revocations.Check([][]*x509.Certificate{{chain[2], chain[1]}})
	}
	unused := big.NewInt(1)
	testkit.Must(t, check(list(0, unused)+list(1, unused)))
	testkit.WantError(t, check(list(0, chain[1].SerialNumber)+list(1, unused)), `"CN=intermediate" is revoked`)
	testkit.WantError(t, check(list(1, unused)), `no list from the CA "CN=root"`)
	testkit.WantError(t, check(list(0, unused)+list(1, unused)[:90]), "cut short")
	testkit.WantError(t, check(""), "must hold revocation lists")
}
