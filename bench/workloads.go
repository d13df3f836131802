package main

// A workload is one pgbench command line.
type workload struct {
	name    string
	clients int
	args    []string
	// transfers marks TPC-B, whose balances are checked after each run.
	transfers bool
	// updates makes one transaction in ten an UPDATE of one account.
	updates bool
}

const updateScript = `\set aid random(1, 100000 * :scale)
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
`

var workloads = []workload{
	{name: "select-simple", clients: 1000, args: []string{"-S", "-M", "simple"}},
	{name: "select-extended", clients: 1000, args: []string{"-S", "-M", "extended"}},
	{name: "select-prepared", clients: 1000, args: []string{"-S", "-M", "prepared"}},
	{name: "mixed", clients: 1000, args: []string{"-b", "select-only@9"}, updates: true},
	{name: "tpcb-simple-64", clients: 64, args: []string{"-M", "simple"}, transfers: true},
	{name: "tpcb-simple-512", clients: 512, args: []string{"-M", "simple"}, transfers: true},
	{name: "tpcb-prepared-64", clients: 64, args: []string{"-M", "prepared"}, transfers: true},
	{name: "tpcb-prepared-512", clients: 512, args: []string{"-M", "prepared"}, transfers: true},
}
