package swap

import (
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// closeTimeout is how long a sidecar that is stopping waits for its processors to close.
const closeTimeout = 2 * time.Second

// closer closes the processors that were built from config files, once nothing uses them. Call
// closeWhenUnused for each new step, from any goroutine, and waitForAll when the sidecar stops.
type closer struct {
	logger *slog.Logger
	// open counts the processors that have not been closed yet.
	open atomic.Int64
	// closed is raised each time a processor has been closed.
	closed wait.Signal
}

func newCloser(logger *slog.Logger) *closer {
	return &closer{logger: logger, closed: wait.NewSignal()}
}

// closeWhenUnused arranges for the step's processor to be closed when the step loses its last
// reference. It does nothing for a processor that is not an io.Closer.
func (c *closer) closeWhenUnused(s *step) {
	processor, ok := s.processor.(io.Closer)
	if !ok {
		return
	}
	c.open.Add(1)
	s.onUnused = func() {
		// On a goroutine of its own, so that a slow Close delays neither a batch nor a swap.
		go c.close(s.name, processor)
	}
}

func (c *closer) close(name string, processor io.Closer) {
	defer func() {
		if cause := recover(); cause != nil {
			c.logger.Error("a processor panicked as it was closed", "processor", name, "panic", cause)
		}
		c.open.Add(-1)
		c.closed.Raise()
	}()
	if err := processor.Close(); err != nil {
		c.logger.Warn("a processor did not close cleanly", "processor", name, "error", err)
	}
}

// waitForAll returns when every processor has been closed, or after closeTimeout.
func (c *closer) waitForAll() {
	timeout := time.After(closeTimeout)
	for c.open.Load() > 0 {
		select {
		case <-c.closed:
		case <-timeout:
			c.logger.Warn("some processors have not returned or closed", "count", c.open.Load())
			return
		}
	}
}
