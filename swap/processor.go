// Package swap holds the processors that a message passes through as it leaves, and changes them
// while messages flow. It knows nothing of the tracker, and does no I/O of its own.
package swap

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// Message is a message that has come due. A processor may change Header and Body.
type Message struct {
	Subject string
	ID      string
	Tags    []string
	Due     time.Time
	Header  nats.Header
	Body    []byte
}

// Processor filters or transforms messages.
//
// It is called for several subjects at once, and for one subject in order. It may see a message
// more than once, or one that a cancel then takes back. It must return when the context ends.
type Processor interface {
	// Process returns false to end the message as filtered. An error or a panic dead-letters it.
	Process(ctx context.Context, msg *Message) (keep bool, err error)
}

// ProcessorFunc makes a function a Processor.
type ProcessorFunc func(ctx context.Context, msg *Message) (keep bool, err error)

// Process calls f.
func (f ProcessorFunc) Process(ctx context.Context, msg *Message) (bool, error) { return f(ctx, msg) }

// Step is a processor in a chain, with the name that errors call it by.
type Step struct {
	Name      string
	Processor Processor
}
