package provision

import (
	"fmt"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/ops/shell"
)

// Finding is one unsafe setting of a stream.
type Finding struct {
	Text string
	// Edit has the flags of "nats stream edit" that fix the setting. It is nil if the server does
	// not allow the setting to be changed.
	Edit []string
}

// Findings collects the unsafe settings of one stream. Call Require for each setting, then Err.
type Findings []Finding

// Require adds a finding if a setting does not have the value that it must have. The edit arguments
// become the finding's Edit.
func Require[T comparable](f *Findings, setting string, got, want T, edit ...string) {
	if got != want {
		text := fmt.Sprintf("%s is %v and must be %v", setting, got, want)
		*f = append(*f, Finding{Text: text, Edit: edit})
	}
}

// RequireNoLoss requires that a stream acknowledges each message that it stores, and that it does
// not drop stored messages because of their age, its own limits or its consumers.
func (f *Findings) RequireNoLoss(got *natsjs.StreamConfig) {
	if got.Retention == natsjs.WorkQueuePolicy {
		// The server does not allow the retention of a work queue to be changed.
		Require(f, "retention", got.Retention, natsjs.LimitsPolicy)
	} else {
		Require(f, "retention", got.Retention, natsjs.LimitsPolicy, "--retention=limits")
	}
	Require(f, "discard", got.Discard, natsjs.DiscardNew, "--discard=new")
	Require(f, "max_age", got.MaxAge, 0, "--max-age=0s")
	Require(f, "no_ack", got.NoAck, false, "--ack")
	Require(f, "sealed", got.Sealed, false)
}

// Err returns nil if there are no findings. Otherwise it returns an error that matches ErrUnusable
// and wraps an *UnsafeError.
func (f Findings) Err(stream string) error {
	if len(f) == 0 {
		return nil
	}
	return Unusable("%w", &UnsafeError{Stream: stream, Findings: f})
}

// String joins the texts of the findings.
func (f Findings) String() string {
	texts := make([]string, len(f))
	for i, finding := range f {
		texts[i] = finding.Text
	}
	return strings.Join(texts, "; ")
}

// UnsafeError says that a stream has settings under which delayer cannot keep its promises.
type UnsafeError struct {
	Stream   string
	Findings Findings
}

// Edit returns the arguments of a nats CLI command that fixes all the findings. It returns nil if
// one of the findings cannot be fixed by an edit.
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

// Error names the findings and gives the fix. Do not change its wording: "delayer doctor" builds
// the same text to recognize a fault that a sidecar has already reported, and the two may be of
// different versions.
func (e *UnsafeError) Error() string {
	fix := "no edit undoes that, so save what it holds and delete it"
	if edit := e.Edit(); edit != nil {
		fix = `put it right with "nats ` + shell.Join(edit...) + `"`
	}
	return fmt.Sprintf("stream %s is unsafe: %s; %s", e.Stream, e.Findings, fix)
}
