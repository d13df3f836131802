package topology

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestANewSystemIsAcceptedOnceAllNodesHaveIt(t *testing.T) {
	s := steady()
	s.lose(2, faultStopped)
	s.tell(0, foreign(primaryAt(1, 50, 50)))
	s.tell(1, foreign(replicaAt(1, 50, 50)))
	s.acceptUpgrade(s.now)
	s.wantRoles(t, -1, Refused, Refused, Down)
	s.tell(2, foreign(replicaAt(1, 40, 40)))
	s.wantRoles(t, 0, Primary, Replica, Replica)
	s.tell(0, foreign(primaryAt(1, 50, 50)))
	s.wantFresh(t, Mark(s.clock.lastWrite.Load()), 1)
}

func TestTheOldPrimaryIsWithdrawnBeforeANewSystemIsAccepted(t *testing.T) {
	s := steady()
	s.tell(1, foreign(replicaAt(1, 50, 50)))
	s.tell(2, foreign(replicaAt(1, 50, 50)))
	s.tell(0, foreign(primaryAt(1, 50, 50)))
	s.wantRoles(t, -1, Refused, Refused, Refused)
	s.tell(0, foreign(primaryAt(1, 50, 50)))
	s.wantRoles(t, 0, Primary, Replica, Replica)
}

func TestALoneNodeIsNoConsensus(t *testing.T) {
	s := newScript(1)
	s.tell(0, primaryAt(2, 100, 100))
	for range 2 {
		s.tell(0, primaryAt(1, 100, 100)) // its name leads to the old primary
	}
	s.acceptUpgrade(s.now)
	s.wantRoles(t, -1, Refused)
	for range 2 {
		s.tell(0, foreign(primaryAt(1, 50, 50)))
	}
	s.wantRoles(t, -1, Refused)
	s.acceptUpgrade(s.now)
	s.wantRoles(t, 0, Primary)
}

func TestAPromotionIsForgottenWhenItsNodeFollowsAgain(t *testing.T) {
	s := steady()
	s.tell(1, primaryAt(2, 200, 200))
	s.lose(1, faultStopped)
	s.tell(0, primaryAt(1, 100, 100))
	s.wantRoles(t, -1, Refused, Down, Replica)
	s.tell(1, replicaAt(2, 200, 200)) // restarted as a standby, with all that it had
	s.wantRoles(t, -1, Refused, Replica, Replica)
	testkit.WantEqual(t, "accept", s.accept(s.now), errStillBehind)
	s.lose(1, faultStopped)
	s.tell(1, replicaAt(1, 100, 100))
	s.wantRoles(t, 0, Primary, Replica, Replica)
}

func TestAPromotionOutOfSightIsNotForgotten(t *testing.T) {
	s := steady()
	s.tell(1, replicaAt(2, 200, 200))
	s.lose(1, faultStopped)
	s.tell(1, replicaAt(1, 200, 200)) // its control file lags
	s.wantRoles(t, -1, Refused, Replica, Replica)
}

func TestAcceptNeedsOnePrimary(t *testing.T) {
	s := steady()
	s.tell(0, foreign(primaryAt(1, 50, 50)))
	s.tell(1, foreign(primaryAt(1, 50, 50)))
	testkit.WantEqual(t, "of two", s.accept(s.now), errManyCandidates)
	s.lose(0, faultStopped)
	s.lose(1, faultStopped)
	testkit.WantEqual(t, "of none", s.accept(s.now), errNoCandidate)
	s.tell(0, foreign(primaryAt(1, 50, 50)))
	testkit.Must(t, s.accept(s.now))
	s.tell(1, replicaAt(1, 100, 100))
	s.wantRoles(t, 0, Primary, Refused, Refused) // though the old system has the majority
}

func TestANodeThatTurnsTheMonitorAwayKeepsItsRoleUntilAConnectionDeniesIt(t *testing.T) {
	s := steady()
	s.lose(0, faultRejected)
	s.lose(1, faultRejected)
	s.wantRoles(t, 0, Primary, Replica, Replica)
	s.wantFresh(t, 0, 2)
	testkit.Must(t, s.vet(0, Primary, 0, primaryAt(1, 0, 0)))
	testkit.WantError(t, s.vet(0, Primary, 0, replicaAt(1, 100, 100)), "no longer the primary")
	s.wantRoles(t, -1, Down, Replica, Replica)
}
