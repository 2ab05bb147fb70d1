package model

import (
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// State says where a message is, or how it ended. Its numbers are stored, and zero means that there
// is no such message.
type State uint8

// A message is Pending or Releasing until it reaches exactly one of the other states, which are final.
const (
	Pending   State = iota + 1 // it waits for its due time, or for its target
	Releasing                  // it is on its way to the target, or may have arrived
	Delivered                  // the target took it
	Cancelled                  // a cancel, a hold or a block stopped it
	Replaced                   // it gave way to another message with the same ID
	Expired                    // it could not leave in time
	Filtered                   // a processor dropped it
	Dead                       // it was refused or undeliverable, and goes to the dead-letter stream
)

var stateNames = [...]string{
	"", "pending", "releasing", "delivered", "cancelled", "replaced", "expired", "filtered", "dead",
}

// String returns the name that the API and the metrics use for the state.
func (s State) String() string { return stateNames[s] }

// StateCounts holds a number of messages for each State.
type StateCounts = [Dead + 1]uint64

// Content is what the tracker keeps of a publisher's message. The headers and the body are kept in
// the body store.
type Content struct {
	// ID is empty if the publisher gave none. [Message.Name] then returns the default ID.
	ID   string
	Tags []string
	// Expires is how long after its due time the message may still leave. Zero means no limit.
	Expires int64
	// Size is the number of bytes in the packed headers and the body.
	Size int
	// Mode is the message's [header.Mode].
	Mode uint8
	// Series is set if the message recurs. Copies of a message share it, so it must not be modified.
	Series *Series
	// Debounce is set if the message has Delayer-Max-Wait. It is shared in the same way.
	Debounce *Debounce
	// RetryOf is set if the message is a retry. It is shared in the same way.
	RetryOf *header.Failure
}

// Debounce bounds how long the replacements of a message can put off a delivery.
type Debounce struct {
	MaxWait int64
	// Since is when the first of the messages that replaced each other was stored.
	Since int64
	// Leading is the sequence of an earlier message with the same ID that had reached its bound, and was left to
	// be delivered. It is zero if there was none. That message may have ended since.
	Leading uint64
	// TookOver is set if a leading message has given way to this message, which then counts as having reached the
	// bound.
	TookOver bool
}

// Bound returns the latest due time that a replacement can give the message.
func (d *Debounce) Bound() int64 { return d.Since + d.MaxWait }

// Message is a copy of what the tracker knows about a message. Of the Content, a message that comes
// from the history has only the ID and RetryOf.
type Message struct {
	Content
	// Subject is the target subject.
	Subject string
	Seq     uint64
	// Stored is when the broker stored the message in the log.
	Stored int64
	Due    int64
	State  State
	// DeferredFrom is when the message first came due, if a processor has put it off since then.
	DeferredFrom int64
	// FailingSince is when a processor first failed on the message. Sending the message clears it.
	FailingSince int64
	// MaybeSent is set once an attempt may have reached the target, and stays set.
	MaybeSent bool
	// SetAside is set while the message waits for the turn of a rate limit.
	SetAside bool
	// Fault is set on a dead message, and on a message that a processor keeps failing on.
	Fault *Fault
}

// Attempt returns which attempt the message is, from 1. For the dead letter of a message that has run out of
// attempts, it returns the last.
func (m *Message) Attempt() uint32 {
	switch {
	case m.RetryOf == nil:
		return 1
	case m.IsExhausted():
		return m.RetryOf.Attempt
	}
	return m.RetryOf.Attempt + 1
}

// IsExhausted reports whether the message is the retry of a last attempt, and so a dead letter.
func (m *Message) IsExhausted() bool {
	return m.Fault != nil && m.Fault.Code == problem.AttemptsExhausted
}

// FirstDue returns the due time that the message had before any processor put it off.
func (m *Message) FirstDue() int64 {
	if m.DeferredFrom != 0 {
		return m.DeferredFrom
	}
	return m.Due
}

// Series describes how a message recurs, and how far it has come. A series is a single message,
// which stands for its next run.
type Series struct {
	Cron string
	// Zone is empty if the times of the runs do not depend on the time zone database.
	Zone   string
	Missed header.MissedPolicy
	// Until is the latest time that a run may have. Zero means no limit.
	Until int64
	// Jitter is the most that is added to the time of a run.
	Jitter int64

	// Tick is the time that the cron expression gives the next run. It is part of the run's ID, so
	// jitter, a move or a deferral changes the due time but not the tick.
	Tick int64
	// Left is the number of runs still to come, the next run included. Zero means no limit.
	Left uint64
	// Behind counts the consecutive runs that were already overdue when they became the next run.
	Behind uint64
	// DeadLettering is set while the next run is on its way to the dead-letter stream.
	DeadLettering bool
}

// Row is a message that still has to be sent: to its target if its State is Pending, or to the
// dead-letter stream if its State is Dead. A row has no other State.
type Row struct {
	Message
	// Superseded is set once a newer message has taken the row's ID.
	Superseded bool
	// UnresolvedBy is not zero while the due time depends on this instance's time zone database.
	// It is the sequence of the entry or record that set the due time. A [Resolve] clears it.
	UnresolvedBy uint64
}

// OwnsID reports whether the row is a pending message that its ID currently refers to. Only retries
// share an ID with another such message.
func (r *Row) OwnsID() bool { return r.State == Pending && r.ID != "" && !r.Superseded }

// FinalState is what the history remembers about a message, or a run of a series, that has ended.
type FinalState struct {
	Subject string
	ID      string
	Seq     uint64
	Due     int64
	// At is when the message ended.
	At int64
	// Stored is kept only for a message without an ID. It tells the message apart from a message that
	// had the same sequence in another log.
	Stored    int64
	State     State
	MaybeSent bool
	// Named is set if a lookup of the ID finds this final state. A lookup of the sequence always does.
	Named bool
	// EndsSeries is set on the last run of a series. A lookup of the series' ID finds that run too.
	EndsSeries bool
	Fault      *Fault
	RetryOf    *header.Failure
}

// Message returns what is still known about the message that ended.
func (f *FinalState) Message() Message {
	return Message{
		Content:   Content{ID: f.ID, RetryOf: f.RetryOf},
		Subject:   f.Subject,
		Seq:       f.Seq,
		Due:       f.Due,
		State:     f.State,
		MaybeSent: f.MaybeSent,
		Fault:     f.Fault,
	}
}
