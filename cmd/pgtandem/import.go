package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"pgtandem/conf/migrate"
)

var importCommand = command{
	name:     "import",
	synopsis: "[-pgbouncer FILE] [-pgpool FILE] [-replica HOST[:PORT] ...] [-hba FILE] [-output FILE]",
	summary:  "translate PgBouncer's and Pgpool-II's files into HCL",
	details: `Reads either file or both, with those that they name, and writes commented HCL
that passes "check". A PgBouncer that points at the local Pgpool-II becomes one
appliance with it. Every setting is translated, or listed at the end of the HCL.
A summary goes to standard error. It connects to nothing, so it cannot tell
which of PgBouncer's hosts are standbys. Name each of them with -replica.

The HCL can hold passwords. Where the original's limits on access cannot be
kept, it admits fewer clients or none, and says so.`,
	setup: func(flags *flag.FlagSet) action {
		var sources migrate.Sources
		flags.StringVar(&sources.PgBouncer, "pgbouncer", "", "read the pgbouncer.ini `FILE`")
		flags.StringVar(&sources.Pgpool, "pgpool", "", "read the pgpool.conf `FILE`")
		flags.StringVar(&sources.HBA, "hba", "", "check clients against `FILE`, in place of the original's hba file")
		flags.Func("replica", "make PgBouncer's databases on the standby `HOST[:PORT]` read-only endpoints; it repeats", func(server string) error {
			sources.Replicas = append(sources.Replicas, server)
			return nil
		})
		output := flags.String("output", "", "write to the new `FILE`, for its owner only, instead of standard output")
		return func(_ context.Context, stdout, stderr io.Writer) error {
			if sources.PgBouncer == "" && sources.Pgpool == "" {
				return usageError("-pgbouncer FILE or -pgpool FILE is required")
			}
			result, err := migrate.Import(sources)
			if err != nil {
				return err
			}
			if *output == "" {
				_, err = stdout.Write(result.HCL)
			} else {
				err = writeNew(*output, result.HCL)
			}
			if err == nil {
				summarize(stderr, result)
			}
			return err
		}
	},
}

// writeNew never replaces a file, and leaves no part of one behind.
func writeNew(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists, and may hold your edits; remove it, or give -output another name", path)
	}
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func summarize(w io.Writer, r *migrate.Result) {
	fmt.Fprintf(w, "Settings: %d translated, %d not needed, %d not supported, %d unknown. The result passes \"check\".\n",
		r.Translated, r.NotNeeded, len(r.Unsupported), len(r.Unknown))
	if len(r.Unsupported) > 0 {
		fmt.Fprintln(w, "Not supported:", strings.Join(r.Unsupported, ", "))
	}
	if len(r.Unknown) > 0 {
		fmt.Fprintln(w, "Unknown:", strings.Join(r.Unknown, ", "))
	}
	if len(r.Warnings) > 0 {
		fmt.Fprintln(w, "Before you switch:\n  -", strings.Join(r.Warnings, "\n  - "))
	}
}
