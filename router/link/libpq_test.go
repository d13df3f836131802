package link_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline/secret"
	"pgtandem/router/link"
)

func TestPasswordsArePreparedAsByTheServer(t *testing.T) {
	testkit.Must(t, node.Exec(t.Context(), "postgres", "CREATE ROLE unusual"))
	defer func() { testkit.Must(t, node.Exec(t.Context(), "postgres", "DROP ROLE unusual")) }()
	for _, password := range []string{
		"a\u200bb", "\u200b", "a\u00adb", "\u00ad", "a\u1806b", "a\u00a0b", "a\u0340", "\u2168\U0001f130", "\u2168\u2150", "\u05d0\u2122\u05d0", "\ufb1d", "a\u2135",
	} {
		testkit.Must(t, node.Exec(t.Context(), "postgres", "ALTER ROLE unusual PASSWORD '"+password+"'"))
		v, _ := secret.ParseVerifier(stored(t, "unusual"))
		_, key, err := secret.Derive(conf.Secret(password), v.Salt, v.Iterations)
		testkit.Must(t, err)
		testkit.WantEqual(t, fmt.Sprintf("%+q matches", password), v.Matches(key), true)
	}
	_, _, err := secret.Derive("password", "salt", 1<<31-1)
	testkit.WantError(t, err, "iterations")
}

func TestHostIsVerifiedAsByLibpq(t *testing.T) {
	plain := new(x509.Certificate)
	constrained := &x509.Certificate{Extensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 30}}}}
	ip := []net.IP{net.IPv4(10, 0, 0, 9)}
	for i, c := range []struct {
		host        string
		common, dns []string
		ips         []net.IP
		ca          *x509.Certificate
		ok          bool
	}{
		{"db.example", []string{"DB.example"}, nil, nil, plain, true},
		{"db.example", []string{"other.example"}, nil, nil, plain, false},
		{"db.example", nil, nil, nil, plain, false},
		{"db.example", []string{"db.example", "other"}, nil, nil, plain, true},
		{"db.example", []string{"other", "db.example"}, nil, nil, plain, false},
		{"db.example", []string{"*.example"}, nil, nil, plain, true},
		{"a.db.example", []string{"*.example"}, nil, nil, plain, false},
		{"db.example", []string{"db.example"}, []string{"other"}, nil, plain, false},
		{"db.example", []string{"db.example"}, nil, ip, plain, true},
		{"db.example", []string{"db.example"}, nil, nil, constrained, false},
		{"db.example", nil, []string{"db.example"}, nil, constrained, true},
		{"10.0.0.1", []string{"10.0.0.1"}, []string{"other"}, nil, plain, true},
		{"10.0.0.1", []string{"10.0.0.1"}, nil, ip, plain, false},
		{"10.0.0.1", nil, []string{"10.0.0.1"}, ip, plain, true},
	} {
		leaf := &x509.Certificate{DNSNames: c.dns, IPAddresses: c.ips}
		for _, name := range c.common {
			leaf.Subject.Names = append(leaf.Subject.Names, pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: name})
		}
		testkit.WantEqual(t, fmt.Sprint("row ", i), link.VerifyHost([][]*x509.Certificate{{leaf, c.ca}}, c.host) == nil, c.ok)
	}
}

// The certificate has no alternative name, and a signature that crypto/x509 does not know.
func TestServerWithACommonNameAndAPSSSignature(t *testing.T) {
	testkit.SkipBefore(t, cluster.Version, 13, "channel binding with such a signature in its early releases")
	ctx := t.Context()
	cert, key := filepath.Join(cluster.Dir, "pss.crt"), filepath.Join(cluster.Dir, "pss.key")
	out, err := exec.CommandContext(ctx, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1", "-sha384",
		"-sigopt", "rsa_padding_mode:pss", "-sigopt", "rsa_pss_saltlen:100", "-out", cert, "-keyout", key).CombinedOutput()
	if err != nil {
		t.Fatalf("openssl: %v: %s", err, out)
	}
	account, err := sandbox.ServerAccount()
	testkit.Must(t, err)
	testkit.Must(t, account.Own(cert, key))
	own, err := sandbox.Start(ctx, sandbox.Options{Settings: map[string]string{"ssl": "on", "ssl_cert_file": cert, "ssl_key_file": key}})
	testkit.Must(t, err)
	defer own.Close()
	block, _ := pem.Decode([]byte(testkit.ReadFile(t, cert)))
	leaf, err := x509.ParseCertificate(block.Bytes)
	testkit.Must(t, err)
	if _, ok := secret.ChannelBinding(leaf); !ok { // if there is one, the server checks it below
		t.Error("no channel binding")
	}

	to := target(sandbox.AppUser, sandbox.AppPassword, conf.SSLVerifyFull)
	to.Address, to.TLS.Config.RootCAs = own.Nodes[0].Address(), x509.NewCertPool()
	to.TLS.Config.RootCAs.AddCert(leaf)
	testkit.MustEqual(t, "user", value(t, dial(t, to), "SELECT current_user"), sandbox.AppUser)
	to.TLS.Config.ServerName = "elsewhere"
	_, err = link.Dial(ctx, to)
	testkit.WantError(t, err, "elsewhere")
}
