package testkit

import (
	"fmt"
	"testing"
	"time"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 30 * time.Second

// Poll repeats check until it returns nil. It gives up with the error of a
// check that began after Patience had run out, so a slow check is not the last.
func Poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		last := time.Now().After(deadline)
		if err := check(); err == nil || last {
			return err
		}
		time.Sleep(pause)
	}
}

// Eventually is Poll that ends the test when it gives up.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Must(t, Poll(check))
}

// Until is Eventually for a condition that has no more to say than what it is.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("never true: %s", what)
		}
		return nil
	})
}

// Await receives from c, or ends the test when Patience has run out.
func Await[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		t.Fatalf("received nothing within %v", Patience)
	}
	return value
}
