package topology

// Role is what a node is to its cluster.
type Role uint8

// The roles of a node.
const (
	Down    Role = iota // does not answer, or has not been judged yet
	Primary             // accepts writes
	Replica             // is in recovery
	Refused             // answers, but must get no traffic
)

// String returns the role's name in lower case.
func (r Role) String() string {
	return [...]string{"down", "primary", "replica", "refused"}[r]
}

// NodeState is the verdict on one node.
type NodeState struct {
	Role Role
	// Readable means a replica whose identity, timeline and lag check out.
	// Its weight plays no part.
	Readable bool
	// Behind means a replica that is not Readable only because it lags, or may.
	Behind bool
	// Problem tells people why the node is down, refused, unreadable or
	// not properly watched.
	Problem string
	// Full means that the node is down for lack of room for the monitor's connection.
	Full bool
}

// View is an immutable picture of a cluster.
type View struct {
	// Primary indexes Nodes. It is -1 unless exactly one node has that role.
	Primary int
	// Nodes is in the order of the configuration.
	Nodes []NodeState
	// Settled means that every node has been probed once.
	Settled bool
	// Peers means that the primary shows another appliance's monitor, or did
	// so recently.
	Peers bool
}

// routesLike reports whether v and w differ in nothing but their problems.
func (v *View) routesLike(w *View) bool {
	for i, n := range v.Nodes {
		if i >= len(w.Nodes) || n.Role != w.Nodes[i].Role || n.Readable != w.Nodes[i].Readable || n.Behind != w.Nodes[i].Behind {
			return false
		}
	}
	return v.Primary == w.Primary && v.Settled == w.Settled && v.Peers == w.Peers
}
