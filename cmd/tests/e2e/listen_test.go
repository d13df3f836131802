package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

const feedBackend = "application_name = 'pgtandem listener'"

func TestAThousandListenersShareOneConnection(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, trusting)
	listeners := make([]*client, 1000)
	for i := range listeners {
		listeners[i] = p.connect().send(query(fmt.Sprintf("LISTEN everyone; LISTEN own%d", i)))
	}
	for _, c := range listeners {
		c.collect(1).value(t)
	}
	p.awaitBackends(1, feedBackend)
	p.awaitBackends(1, "usename = 'app'")
	p.connect().value("NOTIFY everyone, 'first'; SELECT pg_notify('own' || i, 'mine') FROM generate_series(0, 999) i; NOTIFY everyone, 'last'")
	for i, c := range listeners {
		c.until("Notification everyone last").expect(t,
			"Notification everyone first", fmt.Sprintf("Notification own%d mine", i), "Notification everyone last")
		c.drop()
	}
	p.awaitBackends(0, feedBackend)
}

func TestListenKeepsTransactionRules(t *testing.T) {
	t.Parallel()
	// A client's own notifications come before its ReadyForQuery, so they show what it listens to.
	const ring = "NOTIFY x, '1'; NOTIFY y, '2'; NOTIFY z, '3'"
	tellMoving(t, `CREATE FUNCTION hear() RETURNS void LANGUAGE plpgsql AS 'BEGIN LISTEN y; END';
		CREATE TABLE once (id int UNIQUE INITIALLY DEFERRED)`, []tale{
		{"order and duplicates", "", func(a, _ actor) {
			a.say("LISTEN x; LISTEN y; LISTEN x", "BEGIN", "NOTIFY y, 'b'", "NOTIFY x, 'a'", "NOTIFY y, 'b'",
				"SAVEPOINT s; NOTIFY x, 'lost'; ROLLBACK TO s", "COMMIT", "BEGIN; NOTIFY x; ROLLBACK")
			a.call("SELECT pg_notify('x', g::text) FROM generate_series(1, $1::int) g", "200")
		}},
		{"savepoints", "", func(a, _ actor) {
			a.say("BEGIN", "SAVEPOINT s", "LISTEN x", "SAVEPOINT s", "LISTEN y", "ROLLBACK TO s", "RELEASE s", "LISTEN z", "COMMIT", ring)
			a.say("BEGIN", "SAVEPOINT s", "UNLISTEN *", "SELECT 1/0", "ROLLBACK TO s", "UNLISTEN z", "COMMIT", ring)
		}},
		{"failures", "", func(a, _ actor) {
			a.say("LISTEN x; SELECT 1/0", ring, "LISTEN y; COMMIT; LISTEN z; SELECT 1/0", ring, "BEGIN; UNLISTEN y", "SELECT 1/0", "COMMIT", ring)
			a.say("BEGIN; LISTEN x; INSERT INTO once VALUES (1), (1)", "COMMIT", ring)
			a.pipe("LISTEN z", "INSERT INTO once VALUES (1), (1)")
			a.say(ring)
		}},
		{"in the sender's transaction", "", func(a, _ actor) {
			a.say("NOTIFY x, 'early'; LISTEN x", "NOTIFY x, 'late'; UNLISTEN x", ring)
		}},
		{"names", "", func(a, _ actor) {
			long := strings.Repeat("ż", 40)
			a.say(`LISTEN "Q""; x"`, "LISTEN Big", "LISTEN "+long, `SELECT pg_notify('Q"; x', 'ż'), pg_notify('Big', ''), pg_notify('big', '')`, "NOTIFY "+long)
		}},
		{"prepared, and discarded", "", func(a, _ actor) {
			a.step(parse("s", "LISTEN x"), syncMsg)
			a.say(ring)
			a.run("s")
			a.say(ring, "DISCARD ALL", ring)
		}},
		{"LISTEN in a function", "", func(a, _ actor) {
			a.say("SELECT hear()", ring, "LISTEN y", ring, "UNLISTEN y", ring)
		}},
		{"held during a transaction", "", func(a, b actor) {
			a.say("LISTEN x", "BEGIN", "SELECT 1")
			b.say(ring)
			a.say("SELECT 2", "NOTIFY x, 'own'; COMMIT")
		}},
	})
}

func TestANotificationArrivesBeforeTheListenersNextAnswerEnds(t *testing.T) {
	t.Parallel()
	p := start(t)
	listener, notifier := p.connect(), p.direct()
	listener.value("LISTEN news")
	for range 200 {
		notifier.value("NOTIFY news")
		testkit.MustEqual(t, "notifications", len(listener.query("SELECT 1").with("Notification")), 1)
	}
}

func TestCodeThatListensHearsOthers(t *testing.T) {
	t.Parallel()
	p := start(t)
	c := p.connect()
	c.value("DO 'BEGIN LISTEN news; END'")
	p.connect().value("NOTIFY news, 'hello'")
	c.until("Notification").expect(t, "Notification news hello")
}

func TestABrokenFeedDisconnectsItsListeners(t *testing.T) {
	t.Parallel()
	p := start(t)
	idle, busy, former := p.connect(), p.connect(), p.connect()
	for _, c := range []*client{idle, busy, former} {
		c.value("LISTEN news")
	}
	busy.value("BEGIN; SELECT 1")
	former.value("UNLISTEN news")
	p.inspect("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND " + feedBackend)
	for _, c := range []*client{idle, busy} {
		c.until("EOF").expect(t, "FATAL 08006", "EOF")
	}
	former.query("LISTEN news; NOTIFY news, 'again'").expect(t, "Complete LISTEN", "Complete NOTIFY", "Notification news again", "Ready I")
}

func TestAListenerFarBehindIsDisconnected(t *testing.T) {
	t.Parallel()
	p := start(t)
	stuck, keen, sender := p.connect(), p.connect(), p.connect()
	stuck.value("LISTEN news")
	stuck.value("BEGIN; SELECT 1")
	keen.value("LISTEN news")
	for range 9 { // of 1 MB each
		sender.value("SELECT count(pg_notify('news', rpad(i::text, 7000))) FROM generate_series(1, 150) i; NOTIFY news, 'end'")
		testkit.MustEqual(t, "notifications", len(keen.until("Notification news end")), 151)
	}
	stuck.until("EOF").expect(t, "FATAL 54000", "EOF")
	testkit.MustEqual(t, "still served", slices.Contains(keen.query("NOTIFY news, 'more'"), "Notification news more"), true)
}
