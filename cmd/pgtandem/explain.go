package main

import (
	"context"
	"flag"
	"fmt"
	"io"

	"pgtandem/router"
	"pgtandem/router/classify"
)

var explainCommand = command{
	name:     "explain",
	synopsis: configSynopsis + " -database NAME [-user NAME] 'SQL'",
	summary:  "say where a statement would go, and why",
	details: `Judges SQL as the first request of a new connection, against the database's
catalog, and runs none of it. The reason is the one that labels
pgtandem_routes_total.`,
	takesArgument: true,
	setup: func(flags *flag.FlagSet) action {
		files := configFlag(flags)
		database := flags.String("database", "", "the database `NAME` that the client would connect to")
		user := flags.String("user", "", "also apply the rules and defaults of the user `NAME`")
		return func(ctx context.Context, stdout, stderr io.Writer) error {
			if *database == "" {
				return usageError("-database NAME is required")
			}
			if flags.NArg() != 1 {
				return usageError("give the SQL as one quoted argument, after the flags")
			}
			cfg, err := files.load(stderr)
			if err != nil {
				return err
			}
			e, err := router.Explain(ctx, cfg, *database, *user, flags.Arg(0))
			if err != nil {
				return err
			}
			target := "primary"
			if e.Reason == classify.Read {
				target = "replica"
			}
			reason, why := e.Reason, e.Reason.Text()
			if e.ReadOnly {
				reason, why = classify.Configured, "this is a read-only endpoint"
			}
			fmt.Fprintf(stdout, "target: %s\nreason: %s (%s)\n", target, reason, why)
			for _, note := range e.Notes {
				fmt.Fprintln(stdout, note)
			}
			return nil
		}
	},
}
