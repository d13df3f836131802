// Package testkit holds what the tests of several packages need. It imports
// nothing of the product, so the tests of any package may import it.
//
// A function that ends the test must be called on the test's own goroutine.
// Those whose names begin with Want only mark it as failed, from any goroutine.
package testkit

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal returns an error unless got is want.
func Equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %#v, want %#v", what, got, want)
	}
	return nil
}

// MustEqual ends the test unless got is want.
func MustEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	Must(t, Equal(what, got, want))
}

// WantEqual fails the test unless got is want.
func WantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if err := Equal(what, got, want); err != nil {
		t.Error(err)
	}
}

// WantError fails the test unless err is an error whose message holds text.
func WantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// SQLState returns the code of a server's error, the message of any other
// error, and "" for nil.
func SQLState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	} else if err != nil {
		return err.Error()
	}
	return ""
}

// ReadFile returns the text of a file, or ends the test.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}

// ShortDir is t.TempDir with a path that leaves room for the name of a Unix socket.
func ShortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "test")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return dir
}
