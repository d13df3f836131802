package relay

import (
	"testing"
	"time"

	"pgtandem/router/topology"
)

const sweepGap = 100 * time.Millisecond

var smallPools = setup{replica: true, rules: "pool_size = 1"}

// divert leaves a read in the queue of the primary, whose one connection is in a transaction.
func divert(r *rig, opened int) (holder, reader *scriptedClient, primary *scriptedServer) {
	holder, reader = r.connect(), r.connect()
	holder.query("BEGIN; DELETE FROM t")
	primary = r.server(opened+1, "a")
	primary.expect("Query BEGIN; DELETE FROM t")
	primary.reply(complete("BEGIN"), complete("DELETE 1"), ready('T'))
	holder.expect("BEGIN", "DELETE 1", "Ready T")
	r.monitor.Wrote(false)
	reader.query("SELECT a FROM t")
	r.pass(scriptedPatience)
	r.pass(sweepGap)
	reader.expect()
	return holder, reader, primary
}

func (r *rig) catchUp() {
	r.monitor.replayed.Store(r.monitor.writes.Load())
	r.pass(sweepGap)
}

func TestAReadThatQueuesForThePrimaryTakesAReplicaThatHasCaughtUp(t *testing.T) {
	for name, idle := range map[string]bool{"an idle connection": true, "a new one": false} {
		t.Run(name, func(t *testing.T) {
			scripted(t, smallPools, func(r *rig) {
				var replica *scriptedServer
				if idle {
					c := r.connect()
					c.query("SELECT b FROM t")
					replica = r.server(1, "b")
					replica.answer(c, "SELECT b FROM t", "SELECT 0", 'I')
				}
				holder, reader, primary := divert(r, len(r.allServers()))
				r.catchUp()
				if !idle {
					replica = r.server(2, "b")
				}
				replica.answer(reader, "SELECT a FROM t", "SELECT 0", 'I')
				holder.query("ROLLBACK")
				primary.answer(holder, "ROLLBACK", "ROLLBACK", 'I')
				primary.expect()
			})
		})
	}
}

func TestAReadKeepsItsPlaceAtThePrimaryWhileTheReplicaIsBusy(t *testing.T) {
	scripted(t, smallPools, func(r *rig) {
		slow := r.connect()
		slow.query("SELECT b FROM t")
		replica := r.server(1, "b")
		holder, reader, primary := divert(r, 1)
		r.catchUp()
		holder.query("ROLLBACK")
		primary.answer(holder, "ROLLBACK", "ROLLBACK", 'I')
		primary.answer(reader, "SELECT a FROM t", "SELECT 0", 'I')
		replica.answer(slow, "SELECT b FROM t", "SELECT 0", 'I')
		replica.expect()
	})
}

func TestAReadThatQueuesForThePrimaryTakesAReplicaThatComesUp(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		_, reader, _ := divert(r, 0)
		r.setRoles(topology.Primary, topology.Replica)
		r.catchUp()
		r.server(2, "b").answer(reader, "SELECT a FROM t", "SELECT 0", 'I')
	})
}

func TestAReadInAReplicasBatchHasLeftThePrimarysQueue(t *testing.T) {
	scripted(t, smallPools, func(r *rig) {
		other := r.connect()
		other.query("SELECT a FROM t")
		replica := r.server(1, "b")
		r.pass(time.Millisecond) // which proves the shape quick
		replica.answer(other, "SELECT a FROM t", "SELECT 0", 'I')
		other.query("SELECT b FROM t")
		replica.expect("Query SELECT b FROM t")
		holder, reader, primary := divert(r, 1)
		r.catchUp()
		second := r.connect()
		second.query("SELECT a FROM t")
		replica.reply(complete("SELECT 0"), ready('I'))
		replica.expect("Query SELECT a FROM t", "Query SELECT a FROM t")

		holder.query("ROLLBACK")
		primary.answer(holder, "ROLLBACK", "ROLLBACK", 'I')
		primary.expect()
		replica.reply(complete("SELECT 0"), ready('I'))
		reader.expect("SELECT 0", "Ready I")
	})
}
