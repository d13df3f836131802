package topology

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pgtandem/conf"
)

var testGeometry = geometry{align: 8, page: 8192, segment: 16 << 20}

// A script feeds a state with made-up readings on a made-up clock.
type script struct {
	*state
	now time.Time
}

func newScript(nodes int) *script {
	config := &conf.Cluster{MaxLag: 5 * time.Second, Monitor: conf.Monitor{Interval: time.Second, Timeout: time.Second}}
	for range nodes {
		config.Nodes = append(config.Nodes, &conf.Node{Weight: 1})
	}
	return &script{newState(config, new(clock)), time.Unix(1e9, 0)}
}

// steady returns a primary and two replicas that are all at position 100.
func steady() *script {
	s := newScript(3)
	s.tell(0, primaryAt(1, 100, 100))
	s.tell(1, replicaAt(1, 100, 100))
	s.tell(2, replicaAt(1, 100, 100))
	s.tell(0, primaryAt(1, 100, 100))
	return s
}

func primaryAt(timeline uint32, flush, insert lsn) reading {
	return reading{system: "ours", timeline: timeline, flush: flush, insert: insert}
}

func replicaAt(timeline uint32, replay, receive lsn) reading {
	return reading{system: "ours", standby: true, timeline: timeline, replay: replay, receive: receive}
}

func foreign(r reading) reading {
	r.system = "theirs"
	return r
}

func (s *script) pass(d time.Duration) time.Time {
	s.now = s.now.Add(d)
	return s.now
}

func (s *script) tell(i int, r reading) {
	r.began, r.ended = s.pass(10*time.Microsecond), s.pass(10*time.Microsecond)
	r.stamp, r.geometry, r.probe = s.clock.stamp(), testGeometry, true
	r.first = r.first || !s.nodes[i].up
	s.nodes[i].pace.begin(taskProbe, r.began)
	s.nodes[i].pace.busy = false
	s.observe(i, r)
}

func (s *script) lose(i int, f fault) { s.fail(i, f, "gone", s.pass(time.Microsecond)) }

func (s *script) waitFor(need Mark) time.Duration {
	patience, _ := s.await(wait{need: need, node: -1, since: s.now})
	return patience
}

func (s *script) wantFresh(t *testing.T, need Mark, want ...int) {
	t.Helper()
	var got []int
	for i := range s.nodes {
		if need < s.nodes[i].fresh {
			got = append(got, i)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("fresh for %d: nodes %v, want %v", need, got, want)
	}
}

func (s *script) wantRoles(t *testing.T, primary int, want ...Role) {
	t.Helper()
	var got []Role
	for i := range s.nodes {
		got = append(got, s.nodes[i].verdict.Role)
	}
	if s.primary != primary || !slices.Equal(got, want) {
		t.Fatalf("primary %d and roles %v, want %d and %v", s.primary, got, primary, want)
	}
}

func TestRecordEnd(t *testing.T) {
	const page, segment = 8192, 16 << 20
	for _, c := range []struct{ align, insert, want lsn }{
		{8, page + 24, page},
		{8, page + 32, page + 32},
		{8, page + 40, page + 40},
		{8, segment + 40, segment},
		{8, segment + 48, segment + 48},
		{4, page + 20, page},
		{4, page + 24, page + 24},
		{4, segment + 36, segment},
	} {
		if got := (geometry{c.align, page, segment}).recordEnd(c.insert); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestElection(t *testing.T) {
	one, two, standby := primaryAt(1, 100, 100), primaryAt(2, 90, 90), replicaAt(1, 100, 100)
	for name, c := range map[string]struct {
		readings []reading
		primary  int
		roles    []Role
	}{
		"the later timeline wins":    {[]reading{one, two, standby}, 1, []Role{Refused, Primary, Replica}},
		"a tie holds writes":         {[]reading{two, two, standby}, -1, []Role{Primary, Primary, Replica}},
		"a replica reveals a winner": {[]reading{one, replicaAt(2, 90, 90)}, -1, []Role{Refused, Replica}},
		"a stranger is outvoted":     {[]reading{foreign(two), one, standby}, 1, []Role{Refused, Primary, Replica}},
		"a primary breaks a draw":    {[]reading{foreign(standby), one}, 1, []Role{Refused, Primary}},
		"two clusters, no majority":  {[]reading{foreign(one), one}, -1, []Role{Refused, Refused}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(len(c.readings))
			for i, r := range c.readings {
				if s.primary >= 0 {
					t.Fatal("a primary was chosen before all had answered")
				}
				s.tell(i, r)
			}
			s.wantRoles(t, c.primary, c.roles...)
		})
	}
}

func TestSilentNodeDelaysTheStartOnlyBriefly(t *testing.T) {
	s := newScript(2)
	s.tell(0, primaryAt(1, 100, 100))
	s.pass(startGrace)
	s.tell(0, primaryAt(1, 100, 100))
	s.wantRoles(t, 0, Primary, Down)
}

func TestIdentityIsFinalOnlyWithAMajority(t *testing.T) {
	s := newScript(3)
	s.tell(0, foreign(primaryAt(7, 100, 100)))
	s.lose(1, faultStopped)
	s.lose(2, faultStopped)
	s.tell(1, primaryAt(1, 100, 100))
	s.tell(2, replicaAt(1, 100, 100))
	s.wantRoles(t, 1, Refused, Primary, Replica)
	s.tell(1, foreign(replicaAt(7, 100, 100)))
	s.wantRoles(t, -1, Refused, Refused, Replica)
}

func TestPositionsOfAnOldTimelineDoNotCount(t *testing.T) {
	s := steady()
	before := Mark(s.clock.lastWrite.Load())
	s.tell(2, replicaAt(1, 900, 900))
	s.tell(1, primaryAt(2, 200, 200))
	s.wantRoles(t, 1, Refused, Primary, Replica)
	s.wantFresh(t, 0)

	s.tell(2, replicaAt(2, 200, 200))
	need := Mark(s.clock.lastWrite.Load())
	if need <= before {
		t.Fatal("a new primary did not raise the last write")
	}
	s.wantFresh(t, need)
	s.tell(1, primaryAt(2, 200, 200))
	s.wantFresh(t, need, 2)

	s.lose(1, faultStopped)
	s.tell(0, primaryAt(1, 999, 999))
	s.wantRoles(t, -1, Refused, Down, Replica)
}

func TestReplicaAheadOfThePrimaryHasDiverged(t *testing.T) {
	s := steady()
	s.tell(1, replicaAt(1, 500, 500))
	s.wantFresh(t, 0, 1, 2)
	s.tell(0, primaryAt(1, 100, 100))
	s.wantFresh(t, 0, 2)
}

func TestCrowdedNodeKeepsItsRole(t *testing.T) {
	s := steady()
	s.lose(0, faultCrowded)
	s.lose(1, faultCrowded)
	s.wantRoles(t, 0, Primary, Replica, Replica)
	s.wantFresh(t, 0, 2)
	s.pass(time.Minute)
	s.tell(2, replicaAt(1, 100, 100))
	s.wantFresh(t, 0) // without samples the lag is unknown
}

func TestLag(t *testing.T) {
	s := steady()
	for range 5000 {
		s.pass(time.Second)
		s.tell(0, primaryAt(1, 100, 100))
		s.tell(1, replicaAt(1, 100, 100))
	}
	s.wantFresh(t, 0, 1, 2)

	// Replication to node 1 is cut, for long enough to thin out the samples.
	for i := range lsn(5000) {
		s.pass(time.Second)
		s.tell(0, primaryAt(1, 101+i, 101+i))
		s.tell(1, replicaAt(1, 100, 100))
		s.tell(2, replicaAt(1, max(100, 99+i), 101+i))
		if i < 5 {
			s.wantFresh(t, 0, 1, 2)
		} else {
			s.wantFresh(t, 0, 2)
		}
	}
	if lag, known := s.lag(2, s.now); !known || lag.Round(time.Second) != time.Second {
		t.Errorf("lag %v, %v; want 1s", lag, known)
	}
	if len(s.trail.flushes) > maxSamples {
		t.Errorf("%d samples are kept", len(s.trail.flushes))
	}

	s.tell(2, replicaAt(1, 99, 99))
	if lag, known := s.lag(2, s.now); known {
		t.Errorf("lag %v for a replica behind the oldest sample", lag)
	}
}

func TestReplacingEveryNodeMayChangeTheCluster(t *testing.T) {
	s := steady()
	config := *s.config
	config.Nodes = []*conf.Node{nil, nil, nil, {Weight: 1}}
	s.reconfigure(&config, s.now)
	s.tell(3, foreign(primaryAt(1, 10, 10)))
	s.wantRoles(t, 3, Down, Down, Down, Primary)
}

func TestWithoutAPrimary(t *testing.T) {
	const anything = 1 << 40
	t.Run("the most advanced serves once all are compared", func(t *testing.T) {
		s := steady()
		s.lose(0, faultStopped)
		s.tell(1, replicaAt(1, 100, 100))
		s.wantFresh(t, 0, 1, 2)
		s.wantFresh(t, anything)
		s.tell(2, replicaAt(1, 100, 200))
		s.wantFresh(t, 0)
		s.tell(2, replicaAt(1, 200, 200))
		s.wantFresh(t, anything, 2)
		s.tell(0, primaryAt(1, 200, 200))
		s.wantFresh(t, anything)
	})
	t.Run("a silent replica is not waited for", func(t *testing.T) {
		s := steady()
		s.lose(0, faultStopped)
		s.pass(lossGrace)
		s.tell(1, replicaAt(1, 100, 100))
		s.wantFresh(t, anything, 1)
	})
	t.Run("a primary that only replicas see stops global reads", func(t *testing.T) {
		s := steady()
		s.lose(0, faultSilent)
		s.pass(2 * lossGrace)
		s.tell(1, replicaAt(1, 100, 100))
		s.tell(1, replicaAt(1, 200, 200))
		s.wantFresh(t, Mark(s.clock.lastWrite.Load()), 1)
		s.wantFresh(t, s.clock.now())
	})
	t.Run("half a record does not count", func(t *testing.T) {
		s := steady()
		s.lose(0, faultStopped)
		s.lose(2, faultStopped)
		r := replicaAt(1, 8000, 8192)
		r.starved = true
		s.tell(1, r)
		s.wantFresh(t, 0)
		s.tell(1, r)
		s.wantFresh(t, anything, 1)
	})
	for name, c := range map[string]struct {
		flush lsn
		fault fault
		want  []int
	}{
		"a flushed write is missing":        {200, faultStopped, nil},
		"an unflushed write may still come": {100, faultSilent, nil},
		"an unflushed write is gone":        {100, faultStopped, []int{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			s := steady()
			need := s.clock.wrote(true)
			s.tell(0, primaryAt(1, c.flush, 200))
			s.lose(0, c.fault)
			s.tell(1, replicaAt(1, 100, 100))
			s.tell(2, replicaAt(1, 100, 100))
			s.wantFresh(t, need, c.want...)
		})
	}
}

func TestVetOutranksOlderReadings(t *testing.T) {
	s := steady()
	need := s.clock.wrote(false)
	s.tell(0, primaryAt(1, 200, 200))
	s.tell(1, replicaAt(1, 200, 200))
	s.wantFresh(t, need, 1)

	delayed := s.nodes[1].last
	restarted := replicaAt(1, 150, 0)
	evidence := s.evidence(1, s.pass(time.Millisecond))
	restarted.ended = s.pass(time.Millisecond)
	if s.vet(1, Replica, evidence, restarted) == nil {
		t.Fatal("a replica that went backwards passed")
	}
	s.wantFresh(t, need)
	s.observe(1, delayed)
	s.wantFresh(t, need)
	s.tell(1, restarted)
	s.wantFresh(t, need-1, 1, 2)
	s.wantFresh(t, need)

	if s.vet(2, Replica, 0, foreign(restarted)) == nil || s.vet(0, Primary, 0, primaryAt(2, 1, 1)) == nil {
		t.Fatal("another cluster or timeline passed")
	}
}

func TestPatienceAdapts(t *testing.T) {
	s := steady()
	pos := lsn(100)
	catchUpIn := func(d time.Duration) time.Duration {
		pos++
		patience := s.waitFor(s.clock.wrote(false))
		s.tell(0, primaryAt(1, pos, pos))
		s.pass(d)
		s.tell(1, replicaAt(1, pos, pos))
		if woken := s.release(nil, s.now); len(woken) != 1 {
			t.Fatalf("%d waits were released", len(woken))
		}
		return patience
	}
	for range 3 {
		if got := catchUpIn(150 * time.Millisecond); got != minPatience {
			t.Fatalf("patience %v though no wait could succeed", got)
		}
	}
	catchUpIn(30 * time.Millisecond)
	if got := catchUpIn(30 * time.Millisecond); got < 30*time.Millisecond || got > maxPatience {
		t.Fatalf("patience %v for a delay of 30ms", got)
	}
	s.pass(2 * delayMemory)
	if got := catchUpIn(0); got != minPatience {
		t.Fatalf("patience %v after a quiet time", got)
	}
}

func TestPollsFollowDemand(t *testing.T) {
	s := steady()
	s.lose(2, faultStopped)
	s.tell(1, replicaAt(1, 100, 100))
	wantNext := func(i int, want task, within time.Duration) {
		t.Helper()
		if got, due := s.next(i, s.now); got != want || due.Sub(s.now) > within || want == taskProbe && due.Sub(s.now) < within/2 {
			t.Fatalf("node %d: task %d in %v, want %d within %v", i, got, due.Sub(s.now), want, within)
		}
	}
	need := s.clock.wrote(false)
	wantNext(0, taskProbe, time.Second)
	s.waitFor(need)
	wantNext(0, taskPoll, 0)
	wantNext(1, taskProbe, time.Second)
	s.tell(0, primaryAt(1, 200, 200))
	wantNext(0, taskProbe, time.Second)
	wantNext(1, taskPoll, 0)

	s.pass(2 * maxPatience)
	s.tell(1, replicaAt(1, 100, 100))
	if patience := s.waitFor(need); patience != 0 {
		t.Fatalf("patience %v for a stalled replica", patience)
	}
	wantNext(1, taskPoll, maxPollGap)

	s.pass(2 * waitLifetime)
	wantNext(1, taskProbe, time.Second-2*waitLifetime)
	if s.release(nil, s.now); len(s.waits.pending) != 0 {
		t.Fatal("an old wait was kept")
	}
}

func TestNudgeNeedsDemandAndTime(t *testing.T) {
	s := steady()
	need := s.clock.now()
	s.tell(0, primaryAt(1, 100, 150))
	s.waitFor(need)
	if s.needsNudge(0, s.now) || s.needsNudge(0, s.pass(time.Second)) {
		t.Fatal("a nudge too early, or that nobody wants")
	}
	s.waitFor(need)
	if !s.needsNudge(0, s.now) {
		t.Fatal("no nudge")
	}
	s.trail.nudgedAt = s.now
	if s.needsNudge(0, s.now) {
		t.Fatal("two nudges in a row")
	}
}

// The model has a primary that commits and flushes, a replica that replays and
// restarts, and samples that take time.
func TestFreshMeansReplayed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := steady()
		flush, insert, replay := lsn(100), lsn(100), lsn(100)
		entitled := map[Mark]lsn{}
		var committed lsn
		var inFlight *reading
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) { insert += 8 },
			"flush": func(*rapid.T) { flush = insert },
			"commit": func(t *rapid.T) {
				insert += 8
				async := rapid.Bool().Draw(t, "async")
				if !async {
					flush = insert
				}
				committed = insert
				entitled[s.clock.wrote(async)] = committed
			},
			"write nothing": func(*rapid.T) { entitled[s.clock.wrote(false)] = committed },
			"commit elsewhere, then read globally": func(*rapid.T) {
				insert += 8
				committed = insert
				entitled[s.clock.now()] = committed
			},
			"sample": func(*rapid.T) {
				if inFlight != nil {
					inFlight.ended = s.pass(time.Millisecond)
					s.observe(0, *inFlight)
				}
				r := primaryAt(1, flush, insert)
				r.began, r.stamp, r.geometry = s.pass(time.Millisecond), s.clock.stamp(), testGeometry
				inFlight = &r
			},
			"replay or restart": func(t *rapid.T) {
				to := lsn(rapid.Uint64Range(100, uint64(flush)).Draw(t, "to"))
				r := replicaAt(1, to, to)
				r.first, replay = to < replay, to
				s.tell(1, r)
			},
			"": func(t *rapid.T) {
				for mark, pos := range entitled {
					if mark < s.nodes[1].fresh && replay < pos {
						t.Fatalf("fresh for mark %d at %d, short of %d", mark, replay, pos)
					}
				}
			},
		})
		need := s.clock.now()
		s.tell(0, primaryAt(1, insert, insert))
		s.tell(1, replicaAt(1, insert, insert))
		if need >= s.nodes[1].fresh {
			t.Fatal("a replica that has everything is not fresh")
		}
	})
}
