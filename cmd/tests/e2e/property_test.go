package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

var (
	plotSeed     = flag.Int("property.seed", 1, "seed of the first random sequence")
	plotCount    = flag.Int("property.count", 18, "number of random sequences")
	plotPatience = flag.Duration("property.patience", testkit.Patience, "how long a random sequence waits for an answer")
)

// TestRandomSequences plays random messages of several clients directly and
// through a pool with fewer connections than clients, and compares the answers.
func TestRandomSequences(t *testing.T) {
	for i, policy := range []string{"read_only", "until_write", "each_read"} {
		t.Run(policy, func(t *testing.T) { playPlots(t, policy, i) })
	}
}

// playPlots plays every third seed.
func playPlots(t *testing.T, policy string, remainder int) {
	t.Helper()
	p := start(t, database("pool_size = 2", "max_pinned = 2", fmt.Sprintf("replica_transactions = %q", policy)))
	p.setup(plotSchema)
	stage := plotStage{proxy: p, keeper: p.connect(), mayRefuse: policy != "each_read"}
	var scenes, moves int
	for seed := *plotSeed; seed < *plotSeed+*plotCount; seed++ {
		if seed%3 != remainder {
			continue
		}
		plot := plots.Example(seed)
		result := stage.compare(plot)
		if result.difference != "" {
			t.Errorf("-property.seed=%d: %s", seed, stage.shrink(plot, result))
		}
		scenes, moves = scenes+result.scenes, moves+result.moves
	}
	reads := p.metric("pgtandem_routes_total", `target="replica"`)
	t.Logf("%d scenes, %d changes of server seen, %d replays of settings, %d requests on replicas",
		scenes, moves, p.metric("pgtandem_setting_replays_total"), reads)
	if *plotCount >= 10 && (moves == 0 || reads == 0) {
		t.Error("the clients must change servers and use replicas")
	}
}

// A plotStage plays plots.
type plotStage struct {
	*proxy
	mayRefuse bool    // a statement may fail because its transaction is on a replica
	keeper    *client // empties the tables, through the proxy so that later reads wait for that
}

type plotResult struct {
	scenes     int // that were compared
	moves      int // times that a client was seen on another server
	difference string
}

func (s plotStage) compare(p plot) (result plotResult) {
	var want []transcript
	s.play(p, s.direct, func(lines transcript) bool {
		// The server's own faults: an EXECUTE of a parsed SAVEPOINT, and in
		// PostgreSQL 18 a Query between an Execute and its Sync.
		if len(lines.with("FATAL XX000"))+len(lines.with("ERROR XX000")) > 0 {
			p.scenes = p.scenes[:len(want)]
			return false
		}
		want = append(want, lines)
		if slices.Contains(lines, plotSilence) {
			s.t.Fatalf("the server itself fell silent after:\n%v", slices.Concat(want[max(0, len(want)-3):]...))
		}
		return true
	})
	story := transcript{fmt.Sprintf("options %q", p.options)}
	pids := map[int]string{}
	s.play(p, s.connect, func(got transcript) bool {
		scene, want := p.scenes[result.scenes], want[result.scenes]
		result.scenes++
		for i, line := range got {
			if i < len(want) && plotEssence(line) == plotEssence(want[i]) {
				story = append(story, line)
				if pid, ok := strings.CutPrefix(line, "Row pid|"); ok {
					if last := pids[scene.client]; last != "" && last != pid {
						result.moves++
					}
					pids[scene.client] = pid
				}
				continue
			}
			if i >= len(want) || !s.tolerates(line, want[i]) {
				result.difference = fmt.Sprintf("after\n%v\nthrough the proxy:\n%v\ndirect:\n%v", story, got[i:], want[min(i, len(want)):])
			}
			return false
		}
		return true
	})
	return result
}

// tolerates knows the deliberate differences. Nothing behind one is compared.
func (s plotStage) tolerates(got, want string) bool {
	switch {
	case strings.HasPrefix(got, "ERROR 0A000"):
		return s.mayRefuse && strings.Contains(got, "cannot leave a replica")
	case strings.HasPrefix(got, "ERROR 25P02"): // a statement cannot be prepared again in a failed transaction
		return strings.HasPrefix(want, "Types") || strings.HasPrefix(want, "ERROR 08P01 bind message")
	case strings.HasPrefix(got, "ERROR 42P01"): // nor once its table is gone, so the error comes without the parameter types
		return strings.HasPrefix(want, "Types")
	case got == `ERROR 34000 portal "" does not exist`: // a finished portal does not follow its transaction to its next server
		return strings.HasPrefix(want, "ERROR 55000") || want == "NoData" || want == "Complete SELECT 0" || strings.HasPrefix(want, "Columns")
	}
	return false
}

// plotEssence leaves out the wording of errors and the process id.
func plotEssence(line string) string {
	switch words := strings.Fields(line); {
	case words[0] == "ERROR" || words[0] == "WARNING":
		return words[0] + words[1]
	case strings.HasPrefix(line, "Row pid|"):
		return "Row pid"
	}
	return line
}

// shrink drops from a failing plot what it can, and returns the difference that is left.
func (s plotStage) shrink(p plot, result plotResult) string {
	try := func(q plot) bool {
		r := s.compare(q)
		if r.difference != "" {
			p, result = plot{q.options, q.scenes[:r.scenes]}, r
		}
		return r.difference != ""
	}
	p.scenes = p.scenes[:result.scenes]
	for i := range plotClients {
		try(plot{p.options, slices.DeleteFunc(slices.Clone(p.scenes), func(s plotScene) bool { return s.client == i })})
	}
	for n := len(p.scenes) / 2; n > 1; n /= 2 {
		for i := 0; i+n < len(p.scenes); {
			if !try(plot{p.options, slices.Concat(p.scenes[:i], p.scenes[i+n:])}) {
				i += n
			}
		}
	}
	for i := 0; i < len(p.scenes); {
		if !slices.ContainsFunc(p.simpler(i), try) {
			i++
		}
	}
	return result.difference
}

// play reports what was sent and received in each scene, until seen returns false.
func (s plotStage) play(p plot, connect func(...string) *client, seen func(transcript) bool) {
	s.keeper.value("DELETE FROM own0; DELETE FROM own1; DELETE FROM own2; DROP TABLE IF EXISTS public.own0_new, public.own1_new, public.own2_new")
	var actors [plotClients]*plotActor
	first := len(s.clients)
	defer func() {
		for _, c := range s.clients[first:] {
			if slices.ContainsFunc(actors[:], func(a *plotActor) bool { return a != nil && a.client == c && a.lost }) {
				c.drop()
			}
			c.close()
		}
		s.clients = s.clients[:first]
	}()
	for _, scene := range p.scenes {
		var lines transcript
		// Client 0 may be pinned and one other in a transaction, which leaves no server for the third.
		if other := actors[(plotClients-scene.client)%plotClients]; scene.client != 0 && other != nil && other.open && actors[0] != nil {
			lines = other.perform([]plotStep{{msgs: messages{query("COMMIT")}}})
		} else if scene.client == 0 && actors[1] != nil && actors[1].open && actors[2] != nil && actors[2].open {
			lines = actors[1].perform([]plotStep{{msgs: messages{query("COMMIT")}}})
		}
		a := actors[scene.client]
		if a != nil && scene.reconnect {
			a.close()
		}
		if a == nil || scene.reconnect {
			a = &plotActor{client: connect("options=" + strings.NewReplacer(" ", "%20", "=", "%3D").Replace(p.options[scene.client])), number: scene.client}
			actors[scene.client] = a
			lines = append(lines, fmt.Sprintf("%d> connects", a.number))
		}
		if a.failed && scene.recovers {
			lines = append(lines, a.perform([]plotStep{{msgs: messages{query("ROLLBACK")}}})...)
		}
		if !seen(append(lines, a.perform(scene.steps)...)) {
			return
		}
	}
}

const plotSilence = "no answer"

// A plotActor is a client that knows which of its messages get an answer.
type plotActor struct {
	*client
	number   int
	open     bool // it is in a transaction block
	skipping bool // the server ignores all up to a Sync
	failed   bool // which has failed
	wrecked  bool // a Query has failed in that block
	lost     bool // an answer did not come
	lines    transcript
}

func (a *plotActor) perform(steps []plotStep) transcript {
	a.lines = nil
	var pending messages
	synced, queried := true, false
	for _, step := range steps {
		// PostgreSQL 15 can crash on an Execute of the portal that a failed Query left behind.
		if e, ok := step.msgs[0].(*pgproto3.Execute); ok && e.Portal == "" && (a.wrecked || queried) {
			continue
		}
		pending = append(pending, step.msgs...)
		_, simple := step.msgs[0].(*pgproto3.Query)
		last := step.msgs[len(step.msgs)-1]
		synced, queried = synced && simple || last == syncMsg, queried || simple
		if step.wait && (simple || last == syncMsg || last == flushMsg) {
			a.exchange(pending)
			pending, queried = nil, false
		}
	}
	if !synced {
		pending = append(pending, syncMsg)
	}
	a.exchange(pending)
	return a.lines
}

// exchange sends messages in one write, and reads their answers.
func (a *plotActor) exchange(msgs messages) {
	if a.lost || len(msgs) == 0 {
		return
	}
	var shown []string
	for _, m := range msgs {
		shown = append(shown, plotLine(m))
	}
	a.lines = append(a.lines, fmt.Sprintf("%d> %s", a.number, strings.Join(shown, ", ")))
	a.send(msgs...)
	for _, m := range msgs {
		if a.skipping = a.skipping && m != syncMsg; a.skipping {
			continue
		}
		switch m.(type) {
		case *pgproto3.Query, *pgproto3.Sync:
			last := a.receive("Ready")
			a.open, a.failed = last != "Ready I", last == "Ready E"
			a.wrecked = a.open && (a.wrecked || m != syncMsg && last == "Ready E")
		case *pgproto3.Parse, *pgproto3.Bind, *pgproto3.Close, *pgproto3.Describe, *pgproto3.Execute:
			last := a.receive("ERROR", "ParseComplete", "BindComplete", "CloseComplete", "Columns", "NoData", "Complete", "PortalSuspended", "EmptyQuery", "Ready")
			a.skipping = strings.HasPrefix(last, "ERROR")
		}
	}
}

// receive reads up to a line with one of the prefixes, and returns that.
func (a *plotActor) receive(prefixes ...string) string {
	testkit.Must(a.t, a.conn.SetReadDeadline(time.Now().Add(*plotPatience)))
	for !a.lost {
		line := plotSilence
		m, err := a.login.Frontend.Receive()
		if a.lost = err != nil; !a.lost {
			parameters, held := a.asFrom14(m)
			if held {
				continue
			}
			a.lines = append(a.lines, parameters...)
			line = render(m)
		}
		a.lines = a.lines.add(line)
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) }) {
			return line
		}
	}
	return ""
}
