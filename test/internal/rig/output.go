package rig

import (
	"strings"
	"sync"
	"testing"

	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/internal/wait"
)

// Output is what a sidecar has logged. The test shows it if it fails.
type Output struct {
	t       *testing.T
	written wait.Signal

	mu   sync.Mutex
	text strings.Builder
}

func newOutput(t *testing.T) *Output {
	o := &Output{t: t, written: wait.NewSignal()}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("a sidecar's output:\n%s", problem.Clip(o.String(), 4000))
		}
	})
	return o
}

func (o *Output) Write(p []byte) (int, error) {
	defer o.written.Raise()
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// AwaitLog returns the first whole line that has the text.
func (o *Output) AwaitLog(text string) string {
	o.t.Helper()
	for {
		for line := range strings.Lines(o.String()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				return strings.TrimSpace(line)
			}
		}
		Receive(o.t, "the log to say "+text, o.written)
	}
}
