// Package swap lets a program that embeds the sidecar filter and change messages with its own code, and
// replace that code while messages flow. Give a [Registry] to the sidecar's Config.
//
// It has only what programs write against. The chain that runs them is internal, and knows nothing of the
// tracker or the log.
package swap

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processor"
)

// Message is a message that has come due. A processor may change Subject, Header and Body.
type Message struct {
	Subject string
	// ScheduledFor is the subject before any processor changed it.
	ScheduledFor string
	ID           string
	Tags         []string
	// Due is when it first came due, and Now the broker's time.
	Due, Now time.Time
	// Deferred is set if a processor has put it off before.
	Deferred bool
	// DryRun is set for "delayer processors test". Nothing will be delivered.
	DryRun bool
	Header nats.Header
	Body   []byte
}

// Processor filters or transforms messages.
//
// It is called for several subjects at once, and for one subject in order. It may see a message
// more than once, or one that a cancel then takes back. It should return when the context ends.
type Processor interface {
	// Process returns false to end the message as filtered. After an error, a panic or a timeout
	// its changes are undone, and the step's OnError decides.
	Process(ctx context.Context, msg *Message) (keep bool, err error)
}

// ProcessorFunc makes a function a Processor.
type ProcessorFunc func(ctx context.Context, msg *Message) (keep bool, err error)

// Process calls f.
func (f ProcessorFunc) Process(ctx context.Context, msg *Message) (bool, error) { return f(ctx, msg) }

// Defer is the error with which a processor puts a message off. It stays pending, its subject's
// other messages go on, and at that time it goes through the whole chain again.
func Defer(until time.Time) error { return processor.Defer(until) }

// Wait is like Defer, but the subject's later messages wait behind this one. The processor may be
// asked again sooner.
func Wait(until time.Time) error { return processor.Wait(until) }

// OnError is what becomes of a message that a processor fails on.
type OnError string

// The choices.
const (
	// Dead dead-letters it.
	Dead OnError = "dead"
	// Retry tries again with backoff, and dead-letters it after the sidecar's RetryFor.
	Retry OnError = "retry"
	// Pass goes on as if the processor were not there.
	Pass OnError = "pass"
)

// Step is a processor in a chain.
type Step struct {
	// Name is what errors and counts call it.
	Name      string
	Processor Processor
	// Subjects limits it to those that match. Default all.
	Subjects []string
	// OnError defaults to Dead.
	OnError OnError
	// Timeout is for one message. Default 5 seconds.
	Timeout time.Duration
}

// Factory builds a processor of a kind, from what the file gives under the kind's name. It is also
// called to check a file, so what it builds may never run. If that is an io.Closer it is closed
// once, after its last message.
type Factory func(settings Settings) (Processor, error)

// Settings are one processor's, in the file.
type Settings struct{ value conf.Value }

// Decode fills a value by its yaml tags. It refuses a key that a struct has no field for.
func (s Settings) Decode(into any) error { return s.value.Decode(into) }
