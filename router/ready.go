package router

import (
	"fmt"
	"time"

	"pgtandem/pipeline"
)

// ClusterReady says why the router cannot serve the cluster of that name, or returns nil.
func (r *Router) ClusterReady(name string) error {
	for _, cl := range r.configuredClusters() {
		if cl.Name == name {
			return cl.ready(r.config().Front.QueueTimeout)
		}
	}
	return fmt.Errorf("cluster %q is not in the configuration", name)
}

// ready counts a cluster without a primary as ready while it has a replica, and
// for the queue timeout even without: every appliance would lose the primary
// together, and each can still hold its clients' requests.
func (cl *runningCluster) ready(queueTimeout time.Duration) error {
	usableAt := time.Duration(cl.usableAt.Load())
	if cl.AnyNode() == nil && (usableAt == 0 || pipeline.Now()-usableAt >= queueTimeout) {
		return fmt.Errorf("cluster %q has no usable node: %s", cl.Name, cl.Problems())
	}
	return nil
}
