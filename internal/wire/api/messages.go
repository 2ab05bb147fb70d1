// Package api defines the requests and replies of the sidecar's NATS API, and has the function that
// calls it. The sidecar, the client and the command all use it. Users' programs depend on the verbs
// and on the names of the JSON fields, so those never change.
package api

import (
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// The verbs, which follow <name>.api in a request's subject.
const (
	Schedule = "schedule"
	Cancel   = "cancel"
	Move     = "move"
	Get      = "get"
	List     = "list"
	Status   = "status"
	Settings = "settings"
	Pause    = "pause"
	Resume   = "resume"
	CronNext = "cron-next"

	CancelMatching = "cancel-matching"
	MoveMatching   = "move-matching"
	RetryDead      = "dead-retry"
)

// The results of a cancel or a move.
const (
	Cancelled = "cancelled"
	Moved     = "moved"
	TooLate   = "too_late"
	NotFound  = "not_found"
)

// The default size and the largest size of a page of List.
const (
	DefaultPage = 100
	MaxPage     = 1000
)

// When is a due time. Each field has the syntax of the header with the same name.
type When struct {
	In       string `json:"in,omitempty"`
	At       string `json:"at,omitempty"`
	TimeZone string `json:"time_zone,omitempty"`
}

// AddTo adds a header for each field that is not empty.
func (w When) AddTo(h nats.Header) {
	header.AddGiven(h, header.In, w.In)
	header.AddGiven(h, header.At, w.At)
	header.AddGiven(h, header.TimeZone, w.TimeZone)
}

// Recurrence makes a message a series. Each field has the syntax of the header with the same name.
// Jitter is also allowed on a message that does not recur.
type Recurrence struct {
	Cron   string `json:"cron,omitempty"`
	Missed string `json:"missed,omitempty"`
	Until  string `json:"until,omitempty"`
	Count  *int64 `json:"count,omitempty"`
	Jitter string `json:"jitter,omitempty"`
}

// AddTo adds a header for each field that is not empty.
func (r Recurrence) AddTo(h nats.Header) {
	header.AddGiven(h, header.Cron, r.Cron)
	header.AddGiven(h, header.Missed, r.Missed)
	header.AddGiven(h, header.Until, r.Until)
	header.AddGiven(h, header.Jitter, r.Jitter)
	if r.Count != nil {
		h.Add(header.Count, strconv.FormatInt(*r.Count, 10))
	}
}

// ScheduleRequest is a message to deliver later. The reply is a Message.
type ScheduleRequest struct {
	When
	ID       string   `json:"id,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	IfExists string   `json:"if_exists,omitempty"`
	MaxWait  string   `json:"max_wait,omitempty"`
	Expires  string   `json:"expires,omitempty"`
	Delivery string   `json:"delivery,omitempty"`
	Recurrence
	Retrying
	Headers map[string]string `json:"headers,omitempty"`
	// HeaderLists has those of the "headers" that a decoded request gives no value, or several.
	HeaderLists Headers `json:"-"`
	Body        string  `json:"body,omitempty"`
	BodyBase64  []byte  `json:"body_base64,omitempty"`
}

// CancelRequest cancels by ID or by tag. The reply is a Reply for an ID, and a TagReply for a tag.
type CancelRequest struct {
	ID   string `json:"id,omitempty"`
	Tag  string `json:"tag,omitempty"`
	Hold string `json:"hold,omitempty"`
	Attempt
}

// MoveRequest gives a message a new due time. The reply is a Reply.
type MoveRequest struct {
	When
	ID string `json:"id"`
	Attempt
}

// Reply is the result of a cancel or a move.
type Reply struct {
	Result string `json:"result"`
	// State is the message's final state, if the result is not_found because it had already ended.
	State string `json:"state,omitempty"`
	// Due is the new due time, if the result is moved.
	Due time.Time `json:"due,omitzero"`
}

// TagReply is the result of a cancel by tag.
type TagReply struct {
	Result    string `json:"result"`
	Cancelled int    `json:"cancelled"`
	TooLate   int    `json:"too_late"`
}

// GetRequest asks for one message. The reply is a Message.
type GetRequest struct {
	ID string `json:"id"`
}

// Message describes a message without its body.
type Message struct {
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Seq     uint64    `json:"seq"`
	State   string    `json:"state"`
	Due     time.Time `json:"due"`
	// FirstDue is the original due time, if a processor has deferred the message until Due.
	FirstDue time.Time `json:"first_due,omitzero"`
	Tags     []string  `json:"tags,omitempty"`
	Error    string    `json:"error,omitempty"`
	// Attempt is set for a retry.
	Attempt int `json:"attempt,omitempty"`
	// BlockedBy is the key of a block that will cancel the message at Due. Only Get sets it.
	BlockedBy string `json:"blocked_by,omitempty"`
	// Series is set for a series that has not ended. Due is then the time of its next run.
	Series *Series `json:"series,omitempty"`
	// Duplicate is set in the reply to a schedule request whose Nats-Msg-Id the log had seen. The
	// reply then describes the earlier message.
	Duplicate bool `json:"duplicate,omitempty"`
	// MaxWait is the message's Delayer-Max-Wait, and WaitingSince is the time that it counts from.
	MaxWait      string    `json:"max_wait,omitempty"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Kept is set if this message was replaced on arrival, because an earlier one with its ID was kept.
	Kept *Kept `json:"kept,omitempty"`
}

// Kept describes the message that a later one gave way to, as it is now.
type Kept struct {
	Seq   uint64    `json:"seq"`
	State string    `json:"state"`
	Due   time.Time `json:"due"`
}

// Series describes how a message recurs. Left is the number of remaining runs, or zero if there is
// no limit. NextID is the ID of the next run.
type Series struct {
	Cron     string    `json:"cron"`
	TimeZone string    `json:"time_zone,omitempty"`
	Missed   string    `json:"missed"`
	Until    time.Time `json:"until,omitzero"`
	Left     uint64    `json:"left,omitempty"`
	NextID   string    `json:"next_id"`
	// Warning says where Cron may not mean what its writer thinks.
	Warning string `json:"warning,omitempty"`
}

// CronRequest asks for the next runs of a cron expression. The reply is a CronReply.
type CronRequest struct {
	Cron     string `json:"cron"`
	TimeZone string `json:"time_zone,omitempty"`
	From     string `json:"from,omitempty"`
	Count    int    `json:"count,omitempty"`
	// Stored is set if Cron is that of an existing series, which keeps the meaning that it was stored with.
	Stored bool `json:"stored,omitempty"`
}

// CronReply lists the times of the runs, in the request's time zone.
type CronReply struct {
	Runs    []time.Time `json:"runs"`
	Warning string      `json:"warning,omitempty"`
}

// Selection selects among the messages that have not ended. An empty field matches every message.
type Selection struct {
	Subject string `json:"subject,omitempty"` // a pattern
	Tag     string `json:"tag,omitempty"`
	// A selected message is due at or after DueFrom, and before DueBefore.
	DueFrom   string `json:"due_from,omitempty"`
	DueBefore string `json:"due_before,omitempty"`
}

// ListRequest asks for one page of the selected messages. The reply is a ListReply.
type ListRequest struct {
	Selection
	Limit int    `json:"limit,omitempty"`
	After string `json:"after,omitempty"` // the Next of the previous page
}

// ListReply is one page of messages, in due order. Next is empty on the last page.
type ListReply struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next,omitempty"`
}

// SettingsReply has the settings that the answering instance was started with.
type SettingsReply struct {
	Name         string   `json:"name"`
	Prefix       string   `json:"prefix"`
	Subjects     []string `json:"subjects"`
	AllowTargets []string `json:"allow_targets,omitempty"`
	Sources      []string `json:"sources,omitempty"`
	Partitions   int      `json:"partitions"`
	Version      string   `json:"version"`

	Replicas   int    `json:"replicas"`
	History    string `json:"history"`
	RetryFor   string `json:"retry_for"`
	TrimAfter  string `json:"trim_after"`
	IndexLimit int64  `json:"index_limit"`
	// MaxBytes is zero if the instance sets no limits on the streams.
	MaxBytes int64 `json:"max_bytes,omitempty"`

	// CoreRate and CoreByteRate are negative if they are turned off.
	CoreRate     int64 `json:"core_rate"`
	CoreByteRate int64 `json:"core_byte_rate"`
}
