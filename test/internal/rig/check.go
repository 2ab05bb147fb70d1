package rig

import (
	"strings"
	"testing"
	"time"
)

// Must ends the test on an error: Must(call())(t).
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Equal ends the test unless got is want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains ends the test unless the text has each of the parts.
func Contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// Receive waits for a signal.
func Receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// Eventually asks until the answer is yes. It is for state that sends no signal.
func (r *Rig) Eventually(what string, holds func() bool) {
	r.T.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(Patience); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			r.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Until returns at a time. It is for tests in which a due time has to pass.
func Until(when time.Time) { <-time.After(time.Until(when)) }

// At is the header for a due time.
func At(due time.Time) string { return "Delayer-At:" + due.Format(time.RFC3339Nano) }
