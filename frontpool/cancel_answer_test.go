package frontpool

import (
	"net"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

func TestOnlyAnApplianceIsToldThatACancelLanded(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	conn := r.connect("")
	testkit.Must(t, ping(t, conn))
	request := packet(forwardedCode, string(cancelRequest(conn)[8:]))
	tcp, local := r.Addrs()[0], r.Addrs()[1]
	for _, c := range []struct {
		name   string
		to     net.Addr
		peers  []string
		header string
		want   string
	}{
		{name: "no peers", to: tcp},
		{name: "not a peer", to: tcp, peers: []string{"127.0.0.2:1"}},
		{name: "on the clients' socket", to: local, peers: []string{"127.0.0.1:1"}},
		{name: "through a balancer on a peer's machine", to: tcp, peers: []string{"127.0.0.1:1"}, header: proxyV1},
		{name: "a peer", to: tcp, peers: []string{"127.0.0.2:1", "127.0.0.1:1"}, want: "Y"},
		{name: "a peer by name", to: tcp, peers: []string{"localhost:1"}, want: "Y"},
		{name: "a sibling", to: r.fromSiblings.Addr(), want: "Y"},
	} {
		testkit.Must(t, r.reload(func(config *conf.Config) {
			config.Front.Peers = c.peers
			behindBalancer(&config.Front)
		}))
		socket, err := net.Dial(c.to.Network(), c.to.String())
		testkit.Must(t, err)
		sender := &rawClient{Conn: socket, t: t}
		sender.send([]byte(c.header), request)
		close(testkit.Await(t, r.cancels))
		testkit.WantEqual(t, c.name, sender.rest(), c.want)
		testkit.Must(t, socket.Close())
	}
}
