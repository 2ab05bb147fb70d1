package rig

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// shownBytes is how much of the end of a program's output a failed test shows.
const shownBytes = 8000

// Output collects what a program logs. Any goroutine may write to it or call String, but only the
// test's goroutine may call AwaitLog.
type Output struct {
	t       *testing.T
	written wait.Signal

	mu   sync.Mutex
	text strings.Builder
}

// newOutput returns an Output whose end is shown if the test fails.
func newOutput(t *testing.T) *Output {
	o := &Output{t: t, written: wait.NewSignal()}
	t.Cleanup(func() {
		if t.Failed() {
			text := o.String()
			t.Logf("the end of a program's output:\n%s", text[max(len(text)-shownBytes, 0):])
		}
	})
	return o
}

// Write appends to the output, and wakes AwaitLog.
func (o *Output) Write(p []byte) (int, error) {
	defer o.written.Raise()
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

// String returns all of the output so far.
func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// AwaitLog waits for a complete line that contains the text, and returns the first such line. Lines
// that were written before the call count too.
func (o *Output) AwaitLog(text string) string {
	o.t.Helper()
	timeout := time.After(Timeout)
	for {
		for line := range strings.Lines(o.String()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				return strings.TrimSpace(line)
			}
		}
		select {
		case <-o.written:
		case <-timeout:
			o.t.Fatalf("timed out waiting for a log line that contains %q", text)
		}
	}
}
