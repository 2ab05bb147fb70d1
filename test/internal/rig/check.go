package rig

import (
	"strings"
	"testing"
	"time"
)

// Must unwraps the result of a call, and ends the test if the call returned an error:
//
//	stream := rig.Must(js.Stream(ctx, "ORDERS"))(t)
//	rig.Must(0, conn.Flush())(t) // for a call that returns only an error
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Equal ends the test unless got equals want. The failure names the value by what.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains ends the test unless the text contains all of the parts.
func Contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// Receive returns the next value from a channel. It ends the test if no value arrives within
// Timeout.
func Receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Timeout):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}

// Eventually polls a condition until it is true, and ends the test if that takes longer than
// Timeout. Use it only for a change that sends no signal to wait for. It uses only r.T, so a
// test that has no embedded server can call it on &Rig{T: t}.
func (r *Rig) Eventually(what string, condition func() bool) {
	r.T.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	deadline := time.Now().Add(Timeout)
	for !condition() {
		if time.Now().After(deadline) {
			r.T.Fatalf("timed out waiting until %s", what)
		}
		<-ticker.C
	}
}

// SleepUntil sleeps until the given time. Use it only where a due time has to pass.
func SleepUntil(when time.Time) {
	<-time.After(time.Until(when))
}
