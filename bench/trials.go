package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pgtandem/bench/internal/driver"
	"pgtandem/bench/internal/rig"
)

const (
	// patience multiplies -deadline for a fixed amount of work.
	patience = 20
	// bystanders is the number of running clients beside the logins.
	bystanders = 20
)

var errNoTransaction = errors.New("hung: no transaction ended in the measured time")

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }
func microseconds(d time.Duration) float64 { return d.Seconds() * 1e6 }

// throughput measures clients that repeat a transaction.
func (b *bench) throughput(ctx context.Context, w workload, e *endpoint) (sample, error) {
	if !w.transfers {
		s, _, err := b.timed(ctx, w, e)
		return s, err
	}
	before, err := b.tables.takeStock(ctx)
	if err != nil {
		return nil, err
	}
	s, transactions, err := b.timed(ctx, w, e)
	if err != nil {
		return nil, err
	}
	after, err := b.tables.takeStock(ctx)
	if err != nil {
		return nil, err
	}
	return s, after.checkTransfersSince(before, transactions)
}

// timed also returns the number of transactions, measured or not.
func (b *bench) timed(ctx context.Context, w workload, e *endpoint) (_ sample, _ int, err error) {
	var l load
	if w.args != nil {
		l, err = b.startPgbench(ctx, w, e.dsn)
	} else {
		l, err = b.startDriver(ctx, e.target, w.clients, w.script(w, b.scale))
	}
	if err != nil {
		return nil, 0, err
	}
	defer l.abort()
	proxies, err := processesIn(e.groups)
	if err != nil {
		return nil, 0, err
	}
	if err := keepRunning(ctx, l, b.warmup); err != nil {
		return nil, 0, err
	}
	var proxyCPU, driverCPU, elapsed time.Duration
	proxyCPU, elapsed, err = proxies.cpuDuring(func() (err error) {
		l.startRecording()
		defer l.stopRecording()
		driverCPU, _, err = processes{l.pid()}.cpuDuring(func() error { return keepRunning(ctx, l, b.duration) })
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	memory, err := proxies.memory()
	if err != nil {
		return nil, 0, err
	}
	latencies, total, err := b.drain(ctx, l)
	if err != nil {
		return nil, 0, err
	}
	n := float64(latencies.Count())
	if n == 0 {
		return nil, 0, errNoTransaction
	}
	s := sample{
		tps: n / elapsed.Seconds(), p50: milliseconds(latencies.Quantile(0.5)), p99: milliseconds(latencies.Quantile(0.99)),
		loadCPU: microseconds(driverCPU) / n,
	}
	if len(proxies) > 0 {
		s[cpu], s[resident] = microseconds(proxyCPU)/n, float64(memory)/(1<<20)
	}
	return s, total, nil
}

// warm opens the proxy's server connections, so that they count for no client.
func (b *bench) warm(ctx context.Context, e *endpoint, clients int) error {
	ctx, cancel := within(ctx, b.deadline)
	defer cancel()
	script := driver.Select(driver.Simple, b.scale)
	crowd, err := e.target.Gather(ctx, clients, script)
	if err != nil {
		return err
	}
	defer crowd.Close()
	return crowd.Run(ctx, script, 10)
}

// watchMemory adds to a trial's figures the growth of the proxies' peak memory.
func (b *bench) watchMemory(ctx context.Context, w workload, e *endpoint, trial func() (sample, error)) (sample, error) {
	if err := b.warm(ctx, e, w.clients); err != nil {
		return nil, err
	}
	proxies, err := processesIn(e.groups)
	if err != nil {
		return nil, err
	}
	before, err := proxies.resetPeak()
	if err != nil {
		return nil, err
	}
	s, err := trial()
	if err != nil || len(proxies) == 0 {
		return s, err
	}
	after, err := proxies.peak()
	s[growth] = float64(max(0, after-before)) / 1e6
	return s, err
}

// complete times clients that each run a script so many times.
func (b *bench) complete(ctx context.Context, w workload, e *endpoint, script driver.Script, times int) (time.Duration, error) {
	ctx, cancel := within(ctx, patience*b.deadline)
	defer cancel()
	crowd, err := e.target.Gather(ctx, w.clients, script)
	if err != nil {
		return 0, err
	}
	defer crowd.Close()
	start := time.Now()
	err = crowd.Run(ctx, script, times)
	return time.Since(start), err
}

func (b *bench) bulk(ctx context.Context, w workload, e *endpoint) (sample, error) {
	return b.watchMemory(ctx, w, e, func() (sample, error) {
		elapsed, err := b.complete(ctx, w, e, w.script(w, b.scale), 1)
		return sample{rate: float64(w.size) / 1e6 / elapsed.Seconds()}, err
	})
}

func (b *bench) shapes(ctx context.Context, w workload, e *endpoint) (sample, error) {
	const pipelined = 50
	return b.watchMemory(ctx, w, e, func() (sample, error) {
		elapsed, err := b.complete(ctx, w, e, driver.Shapes(pipelined), w.size/pipelined/w.clients)
		if err != nil {
			return nil, err
		}
		s := sample{tps: float64(w.size) / elapsed.Seconds()}
		return s, e.addShapeCache(ctx, s)
	})
}

func (b *bench) inLists(ctx context.Context, w workload, e *endpoint) (sample, error) {
	return b.watchMemory(ctx, w, e, func() (sample, error) {
		s, _, err := b.timed(ctx, w, e)
		if err != nil {
			return nil, err
		}
		s[tupleTime] = s[p50] * 1e3 / float64(w.size)
		if used, ok := s[cpu]; ok {
			s[tupleCPU] = used / float64(w.size)
		}
		return s, e.addShapeCache(ctx, s)
	})
}

func (e *endpoint) addShapeCache(ctx context.Context, s sample) error {
	if e.adminPort == 0 {
		return nil
	}
	bytes, err := rig.Metric(ctx, e.adminPort, "pgtandem_shape_cache_bytes")
	s[shapeCache] = bytes / (1 << 20)
	return err
}

// idle measures what clients cost once each has run a query.
func (b *bench) idle(ctx context.Context, w workload, e *endpoint) (sample, error) {
	if err := b.warm(ctx, e, min(w.clients, 3*b.poolSize)); err != nil {
		return nil, err
	}
	settling := 3 * b.duration // for a proxy to give back what the logins took
	ctx, cancel := within(ctx, 2*b.deadline+settling+b.duration)
	defer cancel()
	proxies, err := processesIn(e.groups)
	if err != nil {
		return nil, err
	}
	before, err := proxies.memory()
	if err != nil {
		return nil, err
	}
	script := driver.Select(driver.Simple, b.scale)
	crowd, err := e.target.Gather(ctx, w.clients, script)
	if err != nil {
		return nil, err
	}
	defer crowd.Close()
	if err := crowd.Run(ctx, script, 1); err != nil {
		return nil, err
	}
	if err := sleep(ctx, settling); err != nil {
		return nil, err
	}
	used, elapsed, err := proxies.cpuDuring(func() error { return sleep(ctx, b.duration) })
	if err != nil {
		return nil, err
	}
	after, err := proxies.memory()
	if err != nil {
		return nil, err
	}
	s := sample{
		perClient: float64(after-before) / 1024 / float64(w.clients), resident: float64(after) / (1 << 20),
		idleCPU: 100 * used.Seconds() / elapsed.Seconds(),
	}
	return s, crowd.Run(ctx, script, 1) // none may have been dropped
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// logins times clients that all log in at once and run a query.
func (b *bench) logins(ctx context.Context, w workload, e *endpoint) (sample, error) {
	script := driver.Select(driver.Simple, b.scale)
	l, err := b.startDriver(ctx, e.target, bystanders, script)
	if err != nil {
		return nil, err
	}
	defer l.abort()
	if err := keepRunning(ctx, l, b.warmup); err != nil {
		return nil, err
	}
	stormCtx, cancel := within(ctx, b.deadline)
	defer cancel()
	l.startRecording() // to the very end, or a pause that outlasts the logins would be missed
	start := time.Now()
	crowd, refusals := e.target.Storm(stormCtx, w.clients, script)
	elapsed := time.Since(start)
	defer crowd.Close()
	latencies, _, err := b.drain(ctx, l)
	if err != nil {
		return nil, fmt.Errorf("a running client: %w", err)
	}
	if len(refusals) > 0 {
		fmt.Fprintf(b.progress, "(%v) ", refusals[0])
	}
	return sample{
		refused: float64(len(refusals)), loginTime: milliseconds(elapsed),
		pause: milliseconds(latencies.Quantile(1)), p99: milliseconds(latencies.Quantile(0.99)),
	}, nil
}
