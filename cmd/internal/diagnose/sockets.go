package diagnose

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// judgeSockets says whether this user could make each Unix socket that clients connect to.
func judgeSockets(listen []string) (findings []Finding) {
	for _, address := range listen {
		if filepath.IsAbs(address) {
			dir := filepath.Dir(address)
			level, text := judgeSocketDir(dir, unix.Access(dir+"/", unix.W_OK|unix.X_OK), os.Getuid() == 0)
			findings = append(findings, Finding{level, "socket " + address, text})
		}
	}
	return findings
}

func judgeSocketDir(dir string, access error, root bool) (Level, string) {
	short := strings.TrimPrefix(dir, "/var")
	switch {
	case short == "/run/pgtandem" && errors.Is(access, fs.ErrNotExist):
		return Note, "its directory does not exist yet; pgtandem.service creates it"
	case access != nil:
		return Fix, fmt.Sprintf("cannot write to %s: %v; let this user write there, as through the directory's group, or move the socket in front.listen", dir, access)
	case short != "/run/pgtandem" && short != "/run/postgresql":
		return Note, "this user can write to its directory, but pgtandem.service would need ReadWritePaths=" + dir + ", and under /tmp PrivateTmp=no"
	case root:
		return Note, "root can write to any directory; run this check as the user that runs pgtandem"
	}
	return OK, "this user can write to its directory"
}
