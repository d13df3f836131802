package conf

import (
	"path/filepath"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestTLS(t *testing.T) {
	dir := t.TempDir()
	certs, err := sandbox.WriteCertificates(dir, "app")
	testkit.Must(t, err)
	expand := strings.NewReplacer(
		"CERT", certs.CertFile, "OTHERKEY", certs.Clients["app"].KeyFile, "KEY", certs.KeyFile, "CA", certs.CAFile, ";", "\n").Replace

	t.Run("paths are relative to the file", func(t *testing.T) {
		files := strings.ReplaceAll(expand(`cert_file = "CERT"; key_file = "KEY"; ca_file = "CA";`), dir+"/", "")
		cfg, err := overlay(filepath.Join(dir, "over.hcl"),
			"front {\nauth = \"cert\"\ntls {\n"+files+"}\n}\n"+inCluster("tls {\n"+files+"}"))
		testkit.Must(t, err)
		front, back := cfg.Front.TLS, cfg.Clusters["main"].TLS
		if front.Mode != SSLAllow || len(front.Config.Certificates) != 1 || front.Config.ClientCAs == nil {
			t.Errorf("front: %+v", front)
		}
		if back.Mode != SSLPrefer || len(back.Config.Certificates) != 1 || back.Config.RootCAs == nil {
			t.Errorf("cluster: %+v", back)
		}
	})

	t.Run("disable reads no files", func(t *testing.T) {
		cfg := mustOverlay(t, expand(`front {; tls {; mode = "disable"; cert_file = "absent"; }; }`))
		equal(t, cfg.Front.TLS, nil)
	})

	t.Run("mistakes", func(t *testing.T) {
		for keys, want := range map[string]string{
			``:                   "cert_file is required",
			`cert_file = "CERT"`: "key_file is required",
			`key_file = "KEY"`:   "cert_file is required",
			`cert_file = "CERT"; key_file = "absent"`:                    `key_file "absent" cannot be read: no such file`,
			`cert_file = "CERT"; key_file = file("KEY")`:                 "key_file (value not shown) cannot be read",
			`cert_file = "CERT"; key_file = "OTHERKEY"`:                  "does not match",
			`cert_file = "CERT"; key_file = "KEY"; ca_file = "KEY"`:      "holds no certificate",
			`cert_file = "CERT"; key_file = "KEY"; mode = "verify-full"`: "ca_file is required",
		} {
			wantMistake(t, expand("front {; tls {; "+keys+"; }; }"), want)
		}
		wantMistake(t, inCluster(`tls { mode = "verify-ca" }`), "ca_file is required")
	})
}
