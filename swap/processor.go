package swap

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/conf"
)

// Message is a message that has come due. A processor may change Subject, Header and Body.
type Message struct {
	// Subject is where the message will be delivered.
	Subject string
	// ScheduledFor is the subject before any processor changed it.
	ScheduledFor string
	ID           string
	Tags         []string
	// Due is when the message first came due, before any deferral.
	Due time.Time
	// Now is the current time by the broker's clock.
	Now time.Time
	// Deferred is set if a processor has deferred the message before.
	Deferred bool
	// DryRun is set for "delayer processors test". Nothing will be delivered.
	DryRun bool
	// Shadow is set if the step runs in shadow mode. The message is a copy of one that has already left, and
	// nothing that the processor does to it has any effect.
	Shadow bool
	Header nats.Header
	Body   []byte
}

// Processor filters or transforms messages.
//
// It is called concurrently for different subjects, and in order for the messages of one subject.
// It may see a message more than once, and it may see a message that is then cancelled. It should
// return when the context ends.
type Processor interface {
	// Process returns true to pass the message on, or false to end it as filtered. After an error,
	// a panic or a timeout, the changes to the message are undone and the step's OnError decides
	// what happens next.
	//
	// The text of an error or a panic is logged and stored, so it should not quote the body. Each of
	// its words that the body also has is replaced with *, except in a dry run.
	Process(ctx context.Context, msg *Message) (keep bool, err error)
}

// ProcessorFunc lets an ordinary function be used as a Processor.
type ProcessorFunc func(ctx context.Context, msg *Message) (keep bool, err error)

// Process calls f.
func (f ProcessorFunc) Process(ctx context.Context, msg *Message) (bool, error) {
	return f(ctx, msg)
}

// Defer returns the error with which a processor postpones a message until the given time. The
// message stays pending, and the other messages of its subject go ahead of it. At that time it goes
// through the whole chain again.
func Defer(until time.Time) error {
	return &postponedError{until: until}
}

// Wait is like Defer, but the subject's later messages wait behind this message. The processor may
// be called again before the given time.
func Wait(until time.Time) error {
	return &postponedError{until: until, wholeSubject: true}
}

// postponedError is the error that Defer and Wait return.
type postponedError struct {
	until time.Time
	// wholeSubject is set by Wait.
	wholeSubject bool
	// forTurn is set, in place of until, if the message waits for the turn of a rate limit.
	forTurn bool
}

func (e *postponedError) Error() string {
	return "put off until " + e.until.Format(time.RFC3339Nano)
}

// OnError says what happens to a message when a processor fails on it.
type OnError string

// The values of OnError, spelled as in a config file.
const (
	// Dead dead-letters the message.
	Dead OnError = "dead"
	// Retry tries again with backoff, and dead-letters the message after the sidecar's RetryFor.
	Retry OnError = "retry"
	// Pass goes on as if the processor were not there.
	Pass OnError = "pass"
)

// Step is a processor with the settings for its place in a chain.
type Step struct {
	// Name identifies the step in errors and in the counts that "delayer status" shows.
	Name      string
	Processor Processor
	// Subjects limits the step to messages whose subject matches one of these patterns. The default
	// is all subjects.
	Subjects []string
	// OnError defaults to Dead.
	OnError OnError
	// Timeout is how long the processor may take for one message. The default is 5 seconds.
	Timeout time.Duration
	// When, if set, limits the step to the messages for which it returns true. It gets a copy of the
	// message. If it panics or takes longer than Timeout, OnError decides.
	When func(msg *Message) bool
	// DeadLetterDrops makes a dead letter of each message that the processor does not keep, so that
	// it can be retried. It is "on_drop: dead" in a config file.
	DeadLetterDrops bool
	// Shadow has the step only count what it would do, for "delayer status". It is called once for
	// each message, with a copy, after the message has left. It misses messages if it falls behind.
	Shadow bool
}

// Factory builds a processor from the settings that a config file gives under the name of its kind.
//
// It is also called to check a file, so the processor that it builds may never be used. If the
// processor is an io.Closer, it is closed once, after its last message.
type Factory func(settings Settings) (Processor, error)

// Settings are the settings of one processor in a config file.
type Settings struct{ value conf.Value }

// Decode stores the settings in the value that into points to, using its yaml tags. It refuses a
// key for which a struct has no field.
func (s Settings) Decode(into any) error {
	return s.value.Decode(into)
}
