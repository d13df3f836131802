package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"

	"pgtandem/conf"
)

const configSynopsis = "[-config FILE ...]"

// defaultConfig is where the packages and deploy/install.sh put the configuration.
const defaultConfig = "/etc/pgtandem/pgtandem.hcl"

// configFiles are the values of -config, in order.
type configFiles []string

func configFlag(flags *flag.FlagSet) *configFiles {
	var files configFiles
	usage := "read the HCL `FILE`; a later file overrides an earlier one, key by key (default " + defaultConfig + ")"
	flags.Func("config", usage, func(path string) error {
		files = append(files, path)
		return nil
	})
	return &files
}

// defaultTo makes path the only file, unless -config has named some.
func (files *configFiles) defaultTo(path string) error {
	if len(*files) > 0 {
		return nil
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return usageError("there is no configuration at " + path + "; create that file, or name another with -config FILE")
	}
	*files = configFiles{path}
	return nil
}

// load fills in the default, so that a reload and an upgrade read the same file.
// It prints mistakes with no prefix, so that editors can jump to them.
func (files *configFiles) load(stderr io.Writer) (*conf.Config, error) {
	if err := files.defaultTo(defaultConfig); err != nil {
		return nil, err
	}
	cfg, err := conf.Load(*files...)
	if err != nil {
		fmt.Fprintln(stderr, err)
		return nil, errReported
	}
	return cfg, nil
}
