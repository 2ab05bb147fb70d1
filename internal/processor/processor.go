// Package processor runs the chain that a message passes through as it leaves, and changes it while
// messages flow. It knows nothing of the tracker or the log.
//
// Package swap is what programs see of it, and describes the types of this file.
package processor

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
)

// Message has the fields of swap.Message, so that a pointer converts.
type Message struct {
	Subject, ScheduledFor, ID string
	Tags                      []string
	Due, Now                  time.Time
	Deferred, DryRun          bool
	Header                    nats.Header
	Body                      []byte
}

// Processor returns false to end a message as filtered.
type Processor interface {
	Process(ctx context.Context, msg *Message) (keep bool, err error)
}

// Func makes a function a Processor.
type Func func(ctx context.Context, msg *Message) (keep bool, err error)

// Process calls f.
func (f Func) Process(ctx context.Context, msg *Message) (bool, error) { return f(ctx, msg) }

// Defer is the error that takes a message out of its line until a time.
func Defer(until time.Time) error { return &delay{until: until} }

// Wait is the error that holds the whole line until a time.
func Wait(until time.Time) error { return &delay{until: until, inLine: true} }

type delay struct {
	until  time.Time
	inLine bool
}

func (d *delay) Error() string { return "put off until " + d.until.Format(time.RFC3339Nano) }

// OnError is what becomes of a message that a processor fails on.
type OnError string

// The choices, as a file spells them.
const (
	Dead  OnError = "dead"
	Retry OnError = "retry"
	Pass  OnError = "pass"
)

// Step is a processor with the settings that every kind has.
type Step struct {
	Name      string
	Processor Processor
	Subjects  []string
	OnError   OnError
	Timeout   time.Duration
}

// Factory builds a processor from what the file gives under its kind's name.
type Factory func(settings conf.Value) (Processor, error)
