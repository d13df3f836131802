package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestInstallSaysWhatToDoWhenItCannotWrite(t *testing.T) {
	// Not even root can make a directory under a file.
	const script = `mkdir "$1/deploy"; cp ../../deploy/install.sh "$1/deploy"; cd "$1"; touch pgtandem; chmod +x pgtandem
		DESTDIR=$1/pgtandem sh deploy/install.sh`
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", script, "sh", t.TempDir()).CombinedOutput()
	if text := string(out); err == nil || !strings.Contains(text, "use sudo") || !strings.Contains(text, "PREFIX=") || strings.Contains(text, "mkdir") {
		t.Errorf("%v: %s", err, out)
	}
}
