package main

// A workload is one pgbench command line.
type workload struct {
	name    string
	clients int
	args    []string
	// transfers marks TPC-B, whose balances are checked after each run.
	transfers bool
}

var workloads = []workload{
	{name: "select-simple", clients: 1000, args: []string{"-S", "-M", "simple"}},
	{name: "select-extended", clients: 1000, args: []string{"-S", "-M", "extended"}},
	{name: "select-prepared", clients: 1000, args: []string{"-S", "-M", "prepared"}},
	{name: "tpcb-simple-64", clients: 64, args: []string{"-M", "simple"}, transfers: true},
	{name: "tpcb-simple-512", clients: 512, args: []string{"-M", "simple"}, transfers: true},
	{name: "tpcb-prepared-64", clients: 64, args: []string{"-M", "prepared"}, transfers: true},
	{name: "tpcb-prepared-512", clients: 512, args: []string{"-M", "prepared"}, transfers: true},
}
