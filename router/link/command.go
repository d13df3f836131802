package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
)

const (
	commandTimeout = 30 * time.Second
	// maxPassword is the most that PostgreSQL reads of one. A token of RDS can take several kB.
	maxPassword = 65535
)

// An invocation is a password command with all that its output may depend on.
type invocation struct {
	command       conf.Command
	address, user string
}

// run returns the one line that the command prints. Its errors hold nothing that the
// command has written, on either stream, and none of its arguments.
func (i invocation) run(ctx context.Context) (conf.Secret, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var output cappedBuffer
	err := pipeline.RunProgram(ctx, i.command.Words(), i.environment(), &output, nil)
	password := strings.TrimRight(string(bytes.TrimPrefix(output, []byte("\ufeff"))), "\r\n")
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return "", i.failure("was killed after " + commandTimeout.String())
	case len(output) > maxPassword:
		return "", i.failure("printed more than 64kB")
	case err != nil:
		return "", i.failure("failed: " + err.Error())
	case password == "" || strings.ContainsAny(password, "\r\n\x00"):
		return "", i.failure("must print one line, with the password")
	}
	return conf.Secret(password), nil
}

func (i invocation) failure(what string) error {
	return credentialError(fmt.Sprintf("the password command %s %s", i.command, what))
}

func (i invocation) environment() []string {
	host, port, _ := net.SplitHostPort(i.address) // the dial reports a bad address
	if filepath.IsAbs(i.address) {
		host, port = filepath.Dir(i.address), strings.TrimPrefix(filepath.Ext(i.address), ".")
	}
	return []string{"PGTANDEM_HOST=" + host, "PGTANDEM_PORT=" + port, "PGTANDEM_USER=" + i.user}
}

// A cappedBuffer takes no more once it is longer than maxPassword.
type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if len(*b) > maxPassword {
		return 0, errors.New("too much output")
	}
	*b = append(*b, p...)
	return len(p), nil
}
