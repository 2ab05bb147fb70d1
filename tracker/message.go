package tracker

import (
	"cmp"
	"strconv"
)

// State is where a message is, or how it ended.
type State uint8

// A message is pending or releasing until it ends, in exactly one way.
const (
	Pending State = iota + 1
	Releasing
	Delivered
	Cancelled
	Replaced
	Expired
	Filtered
	Dead
)

func (s State) String() string {
	return [...]string{"", "pending", "releasing", "delivered", "cancelled", "replaced", "expired", "filtered", "dead"}[s]
}

// Fault says why a message is dead, or why its target refuses.
type Fault struct {
	Code string
	Text string
}

// Content is what the tracker keeps of what a publisher sent. Headers and bodies are kept elsewhere.
type Content struct {
	ID      string // empty for the default
	Tags    []string
	Expires int64 // nanoseconds after the due time; zero for never
	Size    int   // of the headers and the body
	Mode    uint8
	// Series is set if the message recurs. It is never changed, only replaced.
	Series *Series
}

// Message is a copy of what the tracker knows about one message. Once it has ended, of its content
// only the ID is left.
type Message struct {
	Content
	Subject string
	Seq     uint64
	Stored  int64
	Due     int64
	State   State
	// DeferredFrom is when it first came due, if a processor has put it off since. FailingSince is
	// when a processor first failed on it, if it has not been sent since.
	DeferredFrom, FailingSince int64
	// MaybeSent is set for good once an attempt may have reached the target.
	MaybeSent bool
	// Fault is set on a dead message, and on one that is failing.
	Fault *Fault
}

// FirstDue is the due time that its publisher gave it.
func (m *Message) FirstDue() int64 { return cmp.Or(m.DeferredFrom, m.Due) }

// Name is the message's ID, or the default one.
func (m *Message) Name() string {
	if m.ID != "" {
		return m.ID
	}
	return "#" + strconv.FormatUint(m.Seq, 10)
}

// Row is a message that still has somewhere to go: its target if it is Pending, or the dead-letter
// stream if it is Dead.
type Row struct {
	Message
	// Superseded is set once a newer message has taken the ID.
	Superseded bool
	// Unpinned is the entry whose due time came from this instance's time zone database, until a
	// record fixes it.
	Unpinned uint64
}

func (r *Row) holdsName() bool { return r.State == Pending && r.ID != "" && !r.Superseded }

// item is a row unpacked to be worked on. A change to its row lasts only if it is saved.
type item struct {
	Row
	lane *lane
	// out is true from a release until its settle. Otherwise the item is in its lane's line.
	out        bool
	releasedAt int64
	// deferred holds what was asked of the item while it was out.
	deferred []action
}

func (it *item) snapshot() Message {
	m := it.Message
	if m.State == Pending && (it.out || it.MaybeSent) {
		m.State = Releasing
	}
	return m
}

// name is an ID or a tag within a subject.
type name struct{ subject, text string }
