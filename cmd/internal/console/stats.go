package console

import (
	"context"
	"slices"
	"strings"
	"time"

	"pgtandem/router/relay"
)

// statsPeriod is the time between samples. An average runs from the last sample
// but one, so it covers between one period and two.
const statsPeriod = time.Minute

// counts are a database's figures in the order of the columns, with times in microseconds.
type counts [kindsOfCount]uint64

const (
	assignments = iota
	transactions
	queries
	received
	sent
	transactionTime
	queryTime
	waitTime
	clientParses
	serverParses
	binds
	kindsOfCount
)

var (
	// total_requests, the name that total_query_count had before PgBouncer 1.8, is
	// for Debian's exporter, which fails without it.
	statsColumns = slices.Concat(texts("database"), numerics(`total_server_assignment_count total_xact_count total_query_count
		total_received total_sent total_xact_time total_query_time total_wait_time
		total_client_parse_count total_server_parse_count total_bind_count
		avg_server_assignment_count avg_xact_count avg_query_count avg_recv avg_sent avg_xact_time avg_query_time avg_wait_time
		avg_client_parse_count avg_server_parse_count avg_bind_count total_requests`))
	statsTotalsColumns = slices.Concat(texts("database"), numerics(`server_assignment_count xact_count query_count
		bytes_received bytes_sent xact_time query_time wait_time client_parse_count server_parse_count bind_count`))
	statsAveragesColumns = slices.Concat(statsTotalsColumns[:1+clientParses], numerics("avg_client_parse_count avg_server_parse_count avg_bind_count"))
	totalNames           = strings.Fields(`server_assignment_count xact_count query_count client_bytes server_bytes
		xact_time query_time wait_time ps_client_parse_count ps_server_parse_count ps_bind_count`)
)

func countsOf(t relay.Totals) counts {
	micro := func(d time.Duration) uint64 { return uint64(d) / uint64(time.Microsecond) }
	return counts{
		t.Assignments, t.Transactions, t.Queries, t.Received, t.Sent,
		micro(t.TransactionTime), micro(t.QueryTime), micro(t.WaitTime), t.ClientParses, t.ServerParses, t.Binds,
	}
}

// since returns the growth from old. Counts begin again when the router has
// forgotten a database.
func (c counts) since(old counts) (growth counts) {
	for i := range c {
		if c[i] < old[i] {
			return c
		}
		growth[i] = c[i] - old[i]
	}
	return growth
}

// averages returns times per event, and the rest per second.
func (c counts) averages(period time.Duration) (mean counts) {
	for i := range c {
		mean[i] = uint64(float64(c[i]) / period.Seconds())
	}
	for spent, events := range map[int]int{transactionTime: transactions, queryTime: queries, waitTime: assignments} {
		mean[spent] = 0
		if c[events] > 0 {
			mean[spent] = c[spent] / c[events]
		}
	}
	return mean
}

func (c counts) row() (values row) {
	for _, n := range c {
		values = append(values, number(n))
	}
	return values
}

// A sample holds the counts of each database at one moment.
type sample struct {
	at     time.Time
	counts map[string]counts
}

// Run takes the samples that averages need, until ctx ends.
func (c *Console) Run(ctx context.Context) {
	ticker := time.NewTicker(statsPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			now := sample{time.Now(), map[string]counts{}}
			for _, db := range c.router.Databases() {
				now.counts[db.Name] = countsOf(db.Totals)
			}
			c.samples.Store(&[2]sample{c.samples.Load()[1], now})
		case <-ctx.Done():
			return
		}
	}
}

// statsRows returns a row for each database: its name, and what pick makes of its figures.
func (c *Console) statsRows(pick func(total, mean counts) row) (rows []row) {
	old := c.samples.Load()[0]
	for _, db := range c.router.Databases() {
		total := countsOf(db.Totals)
		mean := total.since(old.counts[db.Name]).averages(time.Since(old.at))
		rows = append(rows, append(row{text(db.Name)}, pick(total, mean)...))
	}
	return rows
}

func showStats(c *Console) []row {
	return c.statsRows(func(total, mean counts) row {
		return slices.Concat(total.row(), mean.row(), row{number(total[queries])})
	})
}

func showStatsTotals(c *Console) []row {
	return c.statsRows(func(total, _ counts) row { return total.row() })
}

func showStatsAverages(c *Console) []row {
	return c.statsRows(func(_, mean counts) row { return mean.row() })
}

func showTotals(c *Console) []row {
	old := c.samples.Load()[0]
	var total, recent counts
	for _, db := range c.router.Databases() {
		now := countsOf(db.Totals)
		for i, growth := range now.since(old.counts[db.Name]) {
			total[i] += now[i]
			recent[i] += growth
		}
	}
	rows := make([]row, 2*kindsOfCount)
	for i, mean := range recent.averages(time.Since(old.at)) {
		rows[i] = row{text("total_" + totalNames[i]), number(total[i])}
		rows[kindsOfCount+i] = row{text("avg_" + totalNames[i]), number(mean)}
	}
	return rows
}
