package rig

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

const shownBytes = 8000

// Output is what a program has logged. The test shows it if it fails.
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
			text := o.String()
			t.Logf("the end of a program's output:\n%s", text[max(len(text)-shownBytes, 0):])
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
	for timeout := time.After(Patience); ; {
		for line := range strings.Lines(o.String()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				return strings.TrimSpace(line)
			}
		}
		select {
		case <-o.written:
		case <-timeout:
			o.t.Fatalf("gave up waiting for the log to say %s", text)
		}
	}
}
