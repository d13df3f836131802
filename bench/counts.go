package main

import (
	"context"
	"fmt"
)

// counts runs a fixed number of transactions through a counting relay. The
// clients are at rest when it starts and stops counting, so that no transaction
// is counted in part. As many go before, to fill the pools and the caches.
func (b *bench) counts(ctx context.Context, w workload, e *endpoint) (sample, error) {
	ctx, cancel := within(ctx, patience*b.deadline)
	defer cancel()
	script, times := w.script(w, b.scale), max(1, w.size/w.clients)
	crowd, err := e.target.Gather(ctx, w.clients, script)
	if err != nil {
		return nil, err
	}
	defer crowd.Close()
	if err := crowd.Run(ctx, script, times); err != nil {
		return nil, err
	}
	proxies, err := processesIn(e.groups)
	if err != nil {
		return nil, err
	}
	calls, err := proxies.countSystemCalls()
	if err != nil {
		fmt.Fprintf(b.progress, "(no count of system calls: %v) ", err)
	}
	defer calls.close()
	askedBefore := crowd.Statements()
	pooledBefore, otherBefore := e.relay.Counts()
	if err := crowd.Run(ctx, script, times); err != nil {
		return nil, err
	}
	pooled, other := e.relay.Counts()
	pooled, other = pooled.Since(pooledBefore), other.Since(otherBefore)
	each := func(count int64) float64 { return float64(count) / float64(times*w.clients) }
	s := sample{
		statements: each(pooled.Statements), added: each(pooled.Statements - (crowd.Statements() - askedBefore)),
		serverWrites: each(pooled.Writes), probes: each(other.Statements),
	}
	if len(calls) == 0 {
		return s, nil
	}
	total, err := calls.total()
	s[systemCalls] = each(total)
	return s, err
}
