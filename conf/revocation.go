package conf

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"
)

// Revocations are the lists in a crl_file. They are safe for concurrent use.
type Revocations struct {
	lists       []*revocationList
	authorities []*x509.Certificate // of ca_file

	mu       sync.Mutex
	byIssuer map[string][]*revocationList // by the issuer's DER; checking a long list's signature is slow
}

// A revocationList uses the older type of crypto/x509, because the newer one refuses
// the lists of version 1 that "openssl ca -gencrl" writes unless it has a crlnumber.
type revocationList struct {
	signed  *pkix.CertificateList
	serials map[string]bool
}

// Check returns nil if one of the verified chains is free of revoked certificates.
// As in PostgreSQL, each CA of that chain must have a list that has not expired.
// Without a crl_file, r is nil and accepts all.
func (r *Revocations) Check(chains [][]*x509.Certificate) (err error) {
	if r == nil {
		return nil
	}
	for _, chain := range chains {
		if err = r.checkChain(r.upToRoot(chain)); err == nil {
			break
		}
	}
	return err
}

// upToRoot extends a chain that ends at an intermediate CA in ca_file, since that CA may be revoked too.
func (r *Revocations) upToRoot(chain []*x509.Certificate) []*x509.Certificate {
	for {
		last := chain[len(chain)-1]
		i := slices.IndexFunc(r.authorities, func(ca *x509.Certificate) bool {
			return bytes.Equal(ca.RawSubject, last.RawIssuer) && !slices.ContainsFunc(chain, ca.Equal) && last.CheckSignatureFrom(ca) == nil
		})
		if i < 0 {
			return chain
		}
		chain = append(slices.Clip(chain), r.authorities[i])
	}
}

func (r *Revocations) checkChain(chain []*x509.Certificate) error {
	for i, issuer := range chain[1:] {
		cert, current := chain[i], false
		for _, list := range r.signedBy(issuer) {
			if list.serials[cert.SerialNumber.String()] {
				return fmt.Errorf("the certificate of %q is revoked by crl_file", cert.Subject)
			}
			next := list.signed.TBSCertList.NextUpdate
			current = current || next.IsZero() || time.Now().Before(next)
		}
		if !current {
			return fmt.Errorf("crl_file has no list from the CA %q, or only an expired one", issuer.Subject)
		}
	}
	return nil
}

func (r *Revocations) signedBy(issuer *x509.Certificate) []*revocationList {
	r.mu.Lock()
	defer r.mu.Unlock()
	lists, known := r.byIssuer[string(issuer.Raw)]
	if !known {
		lists = slices.DeleteFunc(slices.Clone(r.lists), func(l *revocationList) bool {
			return issuer.CheckCRLSignature(l.signed) != nil //nolint:staticcheck // see revocationList
		})
		r.byIssuer[string(issuer.Raw)] = lists
	}
	return lists
}

// revocations returns nil if no crl_file is set.
func (f tlsFiles) revocations() *Revocations {
	if f.crl == "" {
		return nil
	} else if f.ca == "" {
		f.b.fail("crl_file", "needs ca_file, with the CAs that sign the lists")
		return nil
	}
	data, ok := f.read("crl_file", f.crl)
	if !ok {
		return nil
	}
	r := &Revocations{byIssuer: map[string][]*revocationList{}}
	encoded := pemBlocks(data, "X509 CRL")
	if len(encoded) < bytes.Count(data, []byte("-----BEGIN X509 CRL")) {
		f.b.fail("crl_file", "has a list that is damaged or cut short; fetch it again")
	} else if encoded == nil {
		encoded = [][]byte{data}
	}
	for _, der := range encoded {
		list, err := parseRevocationList(der)
		if err != nil {
			f.b.fail("crl_file", "%v", err)
		}
		r.lists = append(r.lists, list)
	}
	data, _ = os.ReadFile(f.b.path("ca_file")) // readAuthorities reports its mistakes
	for _, der := range pemBlocks(toUTF8(data), "CERTIFICATE") {
		if ca, err := x509.ParseCertificate(der); err == nil {
			r.authorities = append(r.authorities, ca)
		}
	}
	return r
}

func parseRevocationList(der []byte) (*revocationList, error) {
	signed, err := x509.ParseDERCRL(der) //nolint:staticcheck // see revocationList
	if err != nil {
		return nil, errors.New(`must hold revocation lists in PEM, with a "BEGIN X509 CRL" line, or one list in DER`)
	}
	if slices.ContainsFunc(signed.TBSCertList.Extensions, func(e pkix.Extension) bool { return e.Critical }) {
		return nil, errors.New("has a list with a critical extension, such as a delta or partial list; use the CA's complete list")
	}
	list := &revocationList{signed, map[string]bool{}}
	for _, entry := range signed.TBSCertList.RevokedCertificates {
		list.serials[entry.SerialNumber.String()] = true
	}
	return list, nil
}

func pemBlocks(data []byte, kind string) (contents [][]byte) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			contents = append(contents, block.Bytes)
		}
	}
	return contents
}
