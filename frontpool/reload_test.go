package frontpool

import (
	"crypto/tls"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
)

func (r *rig) reload(change func(*conf.Config)) error {
	c := *r.config
	c.Users = maps.Clone(c.Users)
	change(&c)
	return r.Reload(&c)
}

func (r *rig) saltOf(user string) string {
	c := r.raw(hello(user, "app"), wire.Append(nil, &pgproto3.SASLInitialResponse{AuthMechanism: secret.SCRAM, Data: []byte("n,,n=,r=nonce")}))
	return strings.Split(string(next[*pgproto3.AuthenticationSASLContinue](c).Data), ",")[1]
}

func TestReloadTouchesOnlyWhatChanged(t *testing.T) {
	r := start(t, conf.AuthSCRAM, "", func(f *conf.Front) { f.MaxClients = 1 })
	salts, account := r.saltOf("plain")+r.saltOf("nobody"), r.policy.Load().accounts["plain"]
	old := r.connect("user=scram")
	testkit.Must(t, r.reload(func(c *conf.Config) {
		c.Front.MaxClients = 10 // the rig's intake has no room at all
		c.Users["new"], c.Users["md5"] = &conf.User{Password: password}, &conf.User{Password: "changed"}
		delete(c.Users, "scram")
	}))
	r.expect("user=new", "")
	r.expect("user=md5 password=changed", "")
	r.expect("user=md5", "28P01")
	r.expect("user=scram", "28P01")
	testkit.Must(t, ping(t, old))
	if salts != r.saltOf("plain")+r.saltOf("nobody") || account != r.policy.Load().accounts["plain"] {
		t.Error("an unchanged user has a new salt or verifier")
	}

	if r.reload(func(c *conf.Config) { c.Front.Auth = conf.AuthCert }) == nil {
		t.Error("certificates were demanded without a CA")
	}
	r.expect("user=new", "")
}

func TestReloadChangesTheCertificate(t *testing.T) {
	r, other := start(t, conf.AuthSCRAM, conf.SSLRequire), start(t, conf.AuthSCRAM, conf.SSLRequire)
	old := r.connect("sslmode=require")
	testkit.Must(t, r.reload(func(c *conf.Config) { c.Front.TLS = other.config.Front.TLS }))
	conn := r.connect("sslmode=require channel_binding=require")
	if got := conn.Conn().(*tls.Conn).ConnectionState().PeerCertificates[0]; !got.Equal(other.config.Front.TLS.Config.Certificates[0].Leaf) {
		t.Error("the old certificate is still served")
	}
	testkit.Must(t, ping(t, old))
}
