package frontpool

import (
	"crypto/tls"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

func TestPasswords(t *testing.T) {
	for auth, outcomes := range map[conf.Auth]map[string]string{
		conf.AuthSCRAM: {
			"user=plain": "", "user=scram": "", "user=md5": "28P01", "user=nobody": "28P01", "user=empty password=''": "28P01",
			"password=wrong": "28P01", "user=scram password=wrong": "28P01", "user=scram password=" + scramVerifier: "28P01",
		},
		conf.AuthMD5: {
			"user=plain require_auth=md5": "", "user=md5 require_auth=md5": "", "user=scram require_auth=scram-sha-256": "",
			"password=wrong": "28P01", "user=md5 password=" + md5Verifier: "28P01",
			"user=nobody password=''": "28P01", "user=empty password=''": "28P01",
		},
		conf.AuthTrust: {"password=wrong": "", "user=empty": "", "user=nobody": "28P01"},
	} {
		t.Run(string(auth), func(t *testing.T) {
			r := start(t, auth, "")
			for params, want := range outcomes {
				r.expect(params, want)
			}
			if log := r.logged.String(); strings.Contains(log, password) || !strings.Contains(log, "not in the configuration") {
				t.Errorf("log: %s", log)
			}
		})
	}
}

func TestUnknownUserLooksLikeAWrongPassword(t *testing.T) {
	r := start(t, conf.AuthSCRAM, "")
	factors := func(user string) string {
		c := r.raw(hello(user, "app"), wire.Append(nil, &pgproto3.SASLInitialResponse{AuthMechanism: secret.SCRAM, Data: []byte("n,,n=,r=nonce")}))
		_, factors, _ := strings.Cut(string(next[*pgproto3.AuthenticationSASLContinue](c).Data), ",s=")
		return factors
	}
	if first, again, other := factors("nobody"), factors("nobody"), factors("plain"); first != again || first == other || len(first) != len(other) {
		t.Errorf("salts: %s, then %s, and a real one %s", first, again, other)
	}
	refusal := func(user string) pgconn.PgError {
		_, err := r.try("password=wrong dbname=missing user=" + user)
		e, ok := errors.AsType[*pgconn.PgError](err)
		if !ok {
			t.Fatal(err)
		}
		e.Message = strings.ReplaceAll(e.Message, user, "")
		return *e
	}
	if unknown, known := refusal("nobody"), refusal("plain"); unknown != known {
		t.Errorf("%+v differs from %+v", unknown, known)
	}
}

func TestClientKeyIsRecoveredForAVerifier(t *testing.T) {
	r := start(t, conf.AuthSCRAM, conf.SSLAllow)
	v, _ := secret.ParseVerifier(scramVerifier)
	for _, params := range []string{"", "sslmode=require channel_binding=require"} {
		if c := r.session(r.connect("user=scram " + params).PID()).Credential; c.Password != scramVerifier || !v.Matches([]byte(c.ClientKey)) {
			t.Errorf("%q: the credential cannot log in to a server", params)
		}
	}
	if c := r.session(r.connect("").PID()).Credential; c.Password != password || c.ClientKey != "" {
		t.Error("a plain password was not passed on alone")
	}
}

func TestBadAnswersToAChallenge(t *testing.T) {
	r := start(t, conf.AuthSCRAM, "")
	first := func(mechanism, data string) []byte {
		return wire.Append(nil, &pgproto3.SASLInitialResponse{AuthMechanism: mechanism, Data: []byte(data)})
	}
	for _, answer := range [][]byte{
		wire.Append(nil, &pgproto3.Query{String: "ping"}),
		[]byte("p\x7f\xff\xff\xff"), []byte("p\x00\x00\x00\x00"), []byte("p\x00\x00\x00\x04"),
		first("PLAIN", "n,,n=,r=x"), first(secret.SCRAM, "nonsense"), first(secret.SCRAMPlus, "p=tls-server-end-point,,n=,r=x"),
		wire.Append(first(secret.SCRAM, "n,,n=,r=x"), &pgproto3.SASLResponse{Data: []byte("c=biws,r=x,p=")}),
	} {
		r.raw(hello("plain", "app"), answer).expectFatal("08P01")
	}
}

func TestChannelBindingMustMatch(t *testing.T) {
	r := start(t, conf.AuthSCRAM, conf.SSLRequire)
	client, err := scram.SHA256.NewClient("", password, "")
	testkit.Must(t, err)
	for mechanism, conversation := range map[string]*scram.ClientConversation{
		secret.SCRAM:     client.NewConversationAdvertisingChannelBinding(),
		secret.SCRAMPlus: client.NewConversationWithChannelBinding(scram.ChannelBinding{Type: scram.ChannelBindingTLSServerEndpoint, Data: []byte("another certificate")}),
	} {
		c := r.raw(packet(sslCode, ""))
		_, err := io.ReadFull(c, make([]byte, 1))
		testkit.Must(t, err)
		c.Conn = tls.Client(c.Conn, &tls.Config{InsecureSkipVerify: true})
		c.in = pgproto3.NewFrontend(c, c)
		first, err := conversation.Step("")
		testkit.Must(t, err)
		c.send(hello("plain", "app"), wire.Append(nil, &pgproto3.SASLInitialResponse{AuthMechanism: mechanism, Data: []byte(first)}))
		if mechanism == secret.SCRAMPlus {
			final, err := conversation.Step(string(next[*pgproto3.AuthenticationSASLContinue](c).Data))
			testkit.Must(t, err)
			c.send(wire.Append(nil, &pgproto3.SASLResponse{Data: []byte(final)}))
		}
		c.expectFatal("28000")
	}
}

func TestTLSModes(t *testing.T) {
	const no = "28000"
	for _, c := range []struct {
		auth                              conf.Auth
		mode                              conf.SSLMode
		plain, local, bare, stranger, own string
	}{
		{conf.AuthTrust, conf.SSLAllow, "", "", "", "", ""},
		{conf.AuthTrust, conf.SSLRequire, no, "", "", "", ""},
		{conf.AuthTrust, conf.SSLVerifyCA, no, "", no, "", ""},
		{conf.AuthTrust, conf.SSLVerifyFull, no, "", no, no, ""},
		{conf.AuthCert, conf.SSLAllow, no, no, no, no, ""},
	} {
		t.Run(string(c.auth)+"/"+string(c.mode), func(t *testing.T) {
			r := start(t, c.auth, c.mode)
			r.expect("", c.plain)
			r.expect(r.local(), c.local)
			r.expect("sslmode=verify-full sslrootcert="+r.certs.CAFile, c.bare)
			r.expect("sslmode=require sslnegotiation=direct", c.bare)
			r.expect(r.certificate("stranger"), c.stranger)
			r.expect(r.certificate("plain"), c.own)
		})
	}
}

func TestCertificateOfAnotherAuthorityIsRefused(t *testing.T) {
	r, other := start(t, conf.AuthCert, conf.SSLRequire), start(t, conf.AuthCert, conf.SSLRequire)
	if _, err := r.try(other.certificate("plain")); err == nil {
		t.Error("logged in")
	}
	_, err := Listen(Options{Config: &conf.Config{Front: conf.Front{TLS: &conf.ClientTLS{Mode: conf.SSLVerifyCA, Config: new(tls.Config)}}}})
	if err == nil {
		t.Error("certificates would be checked against the system's authorities")
	}
}

func TestPsql(t *testing.T) {
	psql, err := sandbox.Bin("psql")
	testkit.Must(t, err)
	r, old := start(t, conf.AuthSCRAM, conf.SSLAllow), start(t, conf.AuthMD5, "")
	for dsn, want := range map[string]string{
		r.dsn(""): "ping", r.dsn(r.local()): "ping", old.dsn("user=md5 sslmode=prefer"): "ping",
		r.dsn("user=scram sslmode=require channel_binding=require"): "ping",
		r.dsn("password=wrong"):    `password authentication failed for user "plain"`,
		r.dsn("dbname=missing"):    "no such database",
		old.dsn("sslmode=require"): "server does not support SSL",
	} {
		cmd := exec.CommandContext(t.Context(), psql, "-Xw", "-c", "ping", dsn)
		cmd.Env = []string{"LC_ALL=C", "HOME=" + r.dir}
		out, err := cmd.CombinedOutput()
		if strings.Contains(string(out), `invalid connection option "channel_binding"`) {
			continue // it came with psql 13
		}
		if !strings.Contains(string(out), want) || (err == nil) != (want == "ping") {
			t.Errorf("%s: %v: %s", dsn, err, out)
		}
	}
}
