package provision

import (
	"fmt"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/ops/shell"
)

// Spec is a stream as the sidecar would create it, and the rules for one that exists.
type Spec struct {
	Config natsjs.StreamConfig
	// Check fails with ErrUnusable, and if only settings are wrong with an *UnsafeError.
	Check func(got *natsjs.StreamConfig) error
	// Consumers is the most that one instance has on it, which is while partitions move.
	Consumers int
}

// Finding is one unsafe setting.
type Finding struct {
	Text string
	// Edit is the flags of "nats stream edit" that put it right, or none if the server allows no such edit.
	Edit []string
}

// Findings collects the unsafe settings of one stream.
type Findings []Finding

// Require notes a setting unless it is as it must be.
func Require[T comparable](f *Findings, setting string, got, want T, edit ...string) {
	if got != want {
		*f = append(*f, Finding{fmt.Sprintf("%s is %v and must be %v", setting, got, want), edit})
	}
}

// Keeps requires that a stream acknowledges what it stores, and never drops it of its own accord.
func (f *Findings) Keeps(c *natsjs.StreamConfig) {
	if c.Retention == natsjs.WorkQueuePolicy {
		Require(f, "retention", c.Retention, natsjs.LimitsPolicy)
	} else {
		Require(f, "retention", c.Retention, natsjs.LimitsPolicy, "--retention=limits")
	}
	Require(f, "discard", c.Discard, natsjs.DiscardNew, "--discard=new")
	Require(f, "max_age", c.MaxAge, 0, "--max-age=0s")
	Require(f, "no_ack", c.NoAck, false, "--ack")
	Require(f, "sealed", c.Sealed, false)
}

// Err is nil if nothing was found.
func (f Findings) Err(stream string) error {
	if len(f) == 0 {
		return nil
	}
	return Unusable("%w", &UnsafeError{stream, f})
}

func (f Findings) String() string {
	texts := make([]string, len(f))
	for i, finding := range f {
		texts[i] = finding.Text
	}
	return strings.Join(texts, "; ")
}

// UnsafeError is a stream with settings that break a promise.
type UnsafeError struct {
	Stream   string
	Findings Findings
}

// Edit is the arguments of the nats CLI that make the stream safe, or none if no edit can.
func (e *UnsafeError) Edit() []string {
	arguments := []string{"stream", "edit", e.Stream}
	for _, finding := range e.Findings {
		if finding.Edit == nil {
			return nil
		}
		arguments = append(arguments, finding.Edit...)
	}
	return arguments
}

func (e *UnsafeError) Error() string {
	fix := "no edit undoes that, so save what it holds and delete it"
	if edit := e.Edit(); edit != nil {
		fix = `put it right with "nats ` + shell.Join(edit...) + `"`
	}
	return fmt.Sprintf("stream %s is unsafe: %s; %s", e.Stream, e.Findings, fix)
}

// IsNear reports whether four fifths of a limit, if there is one, are used.
func IsNear(used uint64, limit int64) bool { return limit > 0 && int64(used) >= limit-limit/5 }
