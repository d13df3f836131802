package diagnose

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"

	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
)

type cause int

const (
	causeNode     cause = iota // no login can succeed there
	causeLogin                 // this one is wrong
	causeAccess                // the user is kept out of the database, perhaps on purpose
	causeNoRole                // the user has no role in the cluster, perhaps on purpose
	causeVerifier              // all is well as far as a SCRAM verifier can show
	causeUntried
)

// A fault is a failure with its remedy.
type fault struct {
	cause cause
	text  string
}

func (f *fault) Error() string { return f.text }

// explain turns the outcome of a's visit to n into advice, or nil for success.
func explain(err error, a account, n *node) *fault {
	if err == nil {
		return nil
	}
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return explainRefusal(refusal, a, n)
	}
	text := errors.Unwrap(err) // without Dial's prefix, which the subject repeats
	if text == nil {
		text = err
	}
	if errors.Is(err, link.ErrCredential) {
		// Dial says this only once the salt has matched the server's challenge.
		if strings.Contains(err.Error(), "only for a client that used SCRAM") {
			return &fault{causeVerifier, text.Error()}
		}
		return &fault{causeLogin, text.Error()}
	}
	return &fault{causeNode, explainTransport(text)}
}

func explainTransport(err error) string {
	switch {
	case is[*net.DNSError](err):
		return fmt.Sprintf("the name does not resolve (%v); correct the address, or DNS", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused; start the server, and check the port and its listen_addresses"
	case errors.Is(err, fs.ErrNotExist):
		return "there is no such socket; start the server, and check its unix_socket_directories"
	case errors.Is(err, context.DeadlineExceeded), os.IsTimeout(err):
		return "no answer within connect_timeout; check the address, the firewall, and that the server is not hung"
	case is[x509.HostnameError](err):
		return fmt.Sprintf("%v; use a name from the certificate as the address, or issue one for this name", err)
	case is[x509.UnknownAuthorityError](err):
		return "the server's certificate is signed by an unknown authority; put that CA in the cluster's tls.ca_file"
	case is[x509.CertificateInvalidError](err):
		return fmt.Sprintf("%v; renew the server's certificate", err)
	case strings.Contains(err.Error(), "crl_file"):
		return fmt.Sprintf("%v; renew the certificate or the list", err)
	case strings.Contains(err.Error(), "does not offer TLS"):
		return "the server does not offer TLS; set ssl = on there, or change the cluster's tls.mode"
	case strings.Contains(err.Error(), "tls: "):
		return fmt.Sprintf("%v; check the cluster's tls block against the server's ssl settings", err)
	}
	return fmt.Sprintf("%v; check that PostgreSQL listens at this address and can be reached", err)
}

func is[E error](err error) bool { return errors.As(err, new(E)) }

func explainRefusal(e *wire.Error, a account, n *node) *fault {
	advise := func(c cause, advice string) *fault { return &fault{c, e.Message + "; " + advice} }
	switch {
	case e.Code == "28P01" && n.expired[a.user]:
		return &fault{causeLogin, "the password has expired; renew it with ALTER ROLE " + wire.Identifier(a.user) + " VALID UNTIL"}
	case e.Code == "28P01" && n.expired == nil:
		return &fault{causeLogin, "wrong password, or no such role; correct the password here, or create the role"}
	case e.Code == "28P01":
		return &fault{causeLogin, "wrong password; correct it here, or on the server"}
	case e.Code == "28000" && strings.Contains(e.Message, "pg_hba.conf"):
		return advise(causeAccess, "allow it in the server's pg_hba.conf, and reload the server")
	case e.Code == "28000":
		return advise(causeLogin, "check that the role exists and has LOGIN, and the method in the server's pg_hba.conf")
	case e.Code == "3D000":
		return advise(causeLogin, "create it, or correct its name here")
	case e.Code == "42501":
		return advise(causeAccess, "grant that privilege to "+wire.Identifier(a.user))
	case e.Code == "53300":
		return advise(causeLogin, "raise that limit on the server, or end some connections")
	case e.Code == "57P03":
		return advise(causeNode, "wait for it to start, and see that a replica has hot_standby = on")
	}
	return advise(causeLogin, "see the server's log")
}
