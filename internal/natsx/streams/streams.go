// Package streams has the plain data that the sidecar exchanges with package jetstream. The types
// are here so that they stay out of that package's public API. It does no I/O.
package streams

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

var (
	// ErrPageMissing means that the leader of a page's stream does not have the page. Its text is
	// written to follow the page's description.
	ErrPageMissing = errors.New("is missing")

	// ErrReaderBehind means that the log was not truncated, because a sidecar has not yet read all
	// the messages that would have been removed.
	ErrReaderBehind = errors.New("a sidecar is still reading that part of the log")
)

// LogState is a summary of the state of the log's stream.
type LogState struct {
	Created time.Time
	LastSeq uint64
	// NothingRemoved is true if the log still has every message that it ever stored.
	NothingRemoved bool
	// HasLimit is true if the log has a limit on its bytes or on its number of messages.
	HasLimit bool
	// NearLimit is true if the log is close to one of those limits.
	NearLimit bool
	// Closed is true while the log is closed to publishers.
	Closed bool
}

// LogMessage is one message of the log: an entry or a record.
type LogMessage struct {
	Seq uint64
	// Time is when the broker stored the message, in Unix nanoseconds.
	Time int64
	// IsRecord is true for a record, and false for an entry.
	IsRecord bool
	// Target is the subject that an entry is about. It is empty for a record, and for an entry that
	// applies to every subject of its partition.
	Target string
	Header nats.Header
	Data   []byte
	// Size is an estimate of the message's size in bytes.
	Size int
}

// ReadOptions say which part of the log to read, and what to do with its messages.
//
// A consumer skips a truncated part of the log without any error. Truncation therefore waits for the
// consumers that exist. Verify and MustRecreate cover the other cases: a consumer that is new, and a
// consumer that was out of reach while the log was truncated.
type ReadOptions struct {
	Partitions []int

	// AfterSeq and AfterTime are the sequence and the timestamp of the message to start after. With
	// an AfterSeq of zero, reading starts at the beginning of the log.
	AfterSeq  uint64
	AfterTime int64

	// Verify and MustRecreate are passed on to follow.Reader, which describes them.
	Verify       func(ctx context.Context, lastSeq uint64) error
	MustRecreate func(created time.Time) bool

	// Handle is called for each message, in the order of the log. It may block.
	Handle func(partition int, m LogMessage)
}

// PageID identifies a page among one partition's body pages or index pages.
type PageID struct {
	File   string
	Number int
}

// StoredManifest is an encoded manifest and its place in the stream. A Seq of zero means that there
// is no such manifest.
type StoredManifest struct {
	Seq uint64
	// Time is when the broker stored the manifest, in Unix nanoseconds.
	Time int64
	Data []byte
}

// Route says how the sender can tell that a message has reached its target.
type Route struct {
	// Acked is true if a stream must acknowledge the message. Otherwise it is enough that the
	// subject has a subscriber.
	Acked bool
	// Replied is true if a core subscriber must reply to the message. Acked is then false.
	Replied bool
	// Traced is true if the servers are to report where the message went, and what a stream did with it.
	Traced bool
	// Revisable is true if the sender may replace the route when it turns out to be wrong.
	Revisable bool
	// Unconfirmed is true if the message counts as delivered to core subscribers only after a new probe.
	Unconfirmed bool
	// Stream is the name of the stream that must acknowledge, or "" if any may.
	Stream string
	// Wait is how long a stream that no probe can see may take to answer. Silence then counts as a delivery.
	Wait time.Duration
	// Caution says why a stream may have lost the message although it counts as delivered, and gives the fix.
	Caution string
}

// IsCore reports whether the message counts as delivered if nothing objects to it.
func (r Route) IsCore() bool { return !r.Acked && !r.Replied && !r.Traced }

// Outgoing is one message of a batch that is to be published to its target.
type Outgoing struct {
	// Seq is the message's sequence in the log.
	Seq   uint64
	Route Route
	// OnReply is set if the route is Replied. It is called for a reply that the outcome Unsure does not tell
	// of: a late reply, or a final failure. It may be called on any goroutine, and must not block.
	OnReply func(reply Reply, took time.Duration)
}

// Reply is what a subscriber's reply says. The zero value asks for another attempt.
type Reply struct {
	// Final is set if the message is not to be sent again.
	Final bool
	// Failure is nil if the subscriber has handled the message.
	Failure *model.Fault
}

// SearchResult says which of some possibly sent messages a target stream has already stored.
type SearchResult struct {
	// Stored has the Nats-Msg-Id of each message that was found in the stream.
	Stored map[string]bool
	// SendWithin is how soon the other messages must be sent for the stream's duplicate window to
	// catch a repeat. It is zero if the result does not depend on the duplicate window.
	SendWithin time.Duration
	// Doubt says why the stream may hold the other messages although they were not found. It is
	// empty if there is no such doubt.
	Doubt string
}
