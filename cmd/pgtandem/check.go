package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"strings"

	"pgtandem/cmd/internal/diagnose"
	"pgtandem/conf"
)

var checkCommand = command{
	name:     "check",
	synopsis: "[-connect] " + configSynopsis,
	summary:  "validate the configuration, and with -connect try the servers",
	details: `Loads the configuration as "run" would, with the environment variables, files
and certificates that it names, and lists every mistake and warning.

Only with -connect does it connect to anything. It then tries every node and
login, and says what to fix. It changes nothing, and prints no password.

The exit status is 1 if there is a mistake or something to fix. Warnings and
notes do not change it.`,
	setup: func(flags *flag.FlagSet) action {
		files := configFlag(flags)
		connect := flags.Bool("connect", false, fmt.Sprintf("try the nodes, and up to %d logins in each cluster", diagnose.MaxLogins))
		return func(ctx context.Context, stdout, stderr io.Writer) error {
			cfg, err := files.load(stderr)
			if err != nil {
				return err
			}
			nodes := 0
			for _, cluster := range cfg.Clusters {
				nodes += len(cluster.Nodes)
			}
			fmt.Fprintf(stdout, "The configuration is valid: %s, %s, %s, %s; clients connect to %s.\n",
				plural(len(cfg.Clusters), "cluster"), plural(nodes, "node"), plural(len(cfg.Databases), "database"),
				plural(len(cfg.Users), "user"), strings.Join(cfg.Front.Listen, ", "))
			for _, warning := range cfg.Warnings() {
				fmt.Fprintln(stderr, "warning:", warning)
			}
			if !*connect {
				return nil
			}
			return checkServers(ctx, cfg, stdout)
		}
	},
}

func checkServers(ctx context.Context, cfg *conf.Config, stdout io.Writer) error {
	findings := diagnose.Run(ctx, cfg)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	problems := 0
	for _, f := range findings {
		fmt.Fprintln(stdout, f)
		if f.Level == diagnose.Fix {
			problems++
		}
	}
	if problems > 0 {
		return fmt.Errorf("%s to fix", plural(problems, "problem"))
	}
	fmt.Fprintln(stdout, "Nothing to fix.")
	return nil
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
