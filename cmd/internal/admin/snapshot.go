package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"pgtandem/conf"
	"pgtandem/router"
	"pgtandem/router/relay"
)

const (
	// snapshotLife bounds how often requests make the router lock every client.
	snapshotLife = time.Second
	topShapes    = 10
)

// A snapshot holds the router's reports. Requests share it, so nothing changes it.
type snapshot struct {
	config    *conf.Config
	nodes     []router.NodeReport
	databases []router.DatabaseReport
	pools     []relay.PoolReport
	shapes    func() []router.ShapeReport // walks the whole cache, which only the page needs
	// holders may ask the nodes who is blocked, and is for the page too.
	holders   func() []relay.Doing
	pausedAll bool
}

type snapshotCache struct {
	mu     sync.Mutex
	latest *snapshot
	taken  time.Time
}

func (s *Server) snapshot() *snapshot {
	c, r, config := &s.cache, s.o.Router, s.o.Config()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil || c.latest.config != config || time.Since(c.taken) >= snapshotLife {
		shapes := sync.OnceValue(func() []router.ShapeReport { return r.Shapes(topShapes) })
		holders := sync.OnceValue(func() []relay.Doing {
			clients, err := r.Holders(context.Background()) // it has deadlines, and several requests share it
			if err != nil {
				s.o.Logger.Debug("the status page lacks some blockers", "error", err)
			}
			return clients
		})
		c.latest = &snapshot{config, r.Nodes(), r.Databases(), r.Pools(), shapes, holders, r.PausedAll()}
		c.taken = time.Now()
	}
	return c.latest
}

// waiting returns how many requests wait for a server, and how long the first has.
func (s *snapshot) waiting() (requests int, longest time.Duration) {
	for _, p := range s.pools {
		requests, longest = requests+p.Waiting, max(longest, p.LongestWait)
	}
	return requests, longest
}

// A block sums up the databases that one database block serves.
type block struct {
	clients, waiting int
	longestWait      time.Duration
	saturation       float64
	paused, disabled bool
}

func (s *snapshot) block(name string) block {
	b := block{paused: s.pausedAll}
	for _, p := range s.pools {
		if s.config.Database(p.Database) == s.config.Databases[name] {
			b.clients += p.Clients
			b.waiting += p.Waiting
			b.longestWait = max(b.longestWait, p.LongestWait)
			b.saturation = max(b.saturation, p.Saturation)
		}
	}
	for _, d := range s.databases {
		if d.Config.Name == name {
			b.paused, b.disabled = b.paused || d.Paused, b.disabled || d.Disabled
		}
	}
	return b
}

// withoutPrimary returns the clusters that need a primary, and in which none of nodes is.
func withoutPrimary(config *conf.Config, nodes []router.NodeReport) (clusters []string) {
	for _, n := range nodes {
		isPrimary := func(m router.NodeReport) bool { return m.Cluster == n.Cluster && m.Role == "primary" }
		if cl := config.Clusters[n.Cluster]; cl != nil && !cl.ReadOnly && !slices.Contains(clusters, n.Cluster) && !slices.ContainsFunc(nodes, isPrimary) {
			clusters = append(clusters, n.Cluster)
		}
	}
	return clusters
}
