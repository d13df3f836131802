package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"strings"

	"pgtandem/conf"
)

var checkCommand = command{
	name:     "check",
	synopsis: configSynopsis,
	summary:  "validate the configuration and exit",
	details: `Loads the configuration as "run" would, with the environment variables, files
and certificates that it names, and lists every mistake. It connects to nothing.
The exit status is 1 if there is a mistake.`,
	setup: func(flags *flag.FlagSet) action {
		files := configFlag(flags)
		return func(_ context.Context, stdout, stderr io.Writer) error {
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
			return nil
		}
	},
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

const configSynopsis = "-config FILE [-config FILE ...]"

// configFiles are the values of -config, in order.
type configFiles []string

func configFlag(flags *flag.FlagSet) *configFiles {
	var files configFiles
	flags.Func("config", "read the HCL `FILE`; a later file overrides an earlier one, key by key", func(path string) error {
		files = append(files, path)
		return nil
	})
	return &files
}

// load prints mistakes with no prefix, so that editors can jump to them.
func (files *configFiles) load(stderr io.Writer) (*conf.Config, error) {
	if len(*files) == 0 {
		return nil, usageError("-config FILE is required")
	}
	cfg, err := conf.Load(*files...)
	if err != nil {
		fmt.Fprintln(stderr, err)
		return nil, errReported
	}
	return cfg, nil
}
