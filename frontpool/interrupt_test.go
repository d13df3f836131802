package frontpool

import (
	"net"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

// Logins are limited in number only if one that gives way stops waiting too.
func TestLoginThatGivesWayStopsWaitingForAPeer(t *testing.T) {
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer frozen.Close()
	r := start(t, conf.AuthTrust, "", func(f *conf.Front) { f.Peers = []string{frozen.Addr().String()} })
	sent := time.Now()
	c := r.raw(packet(cancelCode, "12345678"))
	asked, err := frozen.Accept()
	testkit.Must(t, err)
	defer asked.Close()

	r.roster.mu.Lock()
	r.roster.interruptOldestLocked(errTooManyLogins)
	r.roster.mu.Unlock()
	testkit.Must(t, c.SetReadDeadline(sent.Add(cancelTimeout-time.Second)))
	c.rest()
}
