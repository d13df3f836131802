package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
)

// version is set for a release: -ldflags "-X main.version=1.2.3".
var version string

var versionCommand = command{
	name:    "version",
	summary: "print the version",
	details: "Prints the version of pgtandem, and the Go release and platform it was built for.",
	setup: func(*flag.FlagSet) action {
		return func(_ context.Context, stdout, _ io.Writer) error {
			fmt.Fprintf(stdout, "pgtandem %s (%s, %s/%s)\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return nil
		}
	},
}

// buildVersion falls back on what the toolchain derived from the commit.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
