// Package api is the JSON of the service API, and the way to call it. The sidecar, the client and
// the CLI share it. Its field names are a promise to users' programs.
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

// Bounds of a page of List.
const (
	DefaultPage = 100
	MaxPage     = 1000
)

// When is a due time, spelled as in the headers.
type When struct {
	In       string `json:"in,omitempty"`
	At       string `json:"at,omitempty"`
	TimeZone string `json:"time_zone,omitempty"`
}

// AddTo adds a header for each field that is given.
func (w When) AddTo(h nats.Header) {
	header.AddGiven(h, header.In, w.In)
	header.AddGiven(h, header.At, w.At)
	header.AddGiven(h, header.TimeZone, w.TimeZone)
}

// Recurrence makes a message a series, spelled as in the headers. Jitter goes with any message.
type Recurrence struct {
	Cron   string `json:"cron,omitempty"`
	Missed string `json:"missed,omitempty"`
	Until  string `json:"until,omitempty"`
	Count  *int64 `json:"count,omitempty"`
	Jitter string `json:"jitter,omitempty"`
}

// AddTo adds a header for each field that is given.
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
	Expires  string   `json:"expires,omitempty"`
	Delivery string   `json:"delivery,omitempty"`
	Recurrence
	Headers    map[string]string `json:"headers,omitempty"`
	Body       string            `json:"body,omitempty"`
	BodyBase64 []byte            `json:"body_base64,omitempty"`
}

// CancelRequest has an ID or a tag. The reply is a Reply or a TagReply.
type CancelRequest struct {
	ID   string `json:"id,omitempty"`
	Tag  string `json:"tag,omitempty"`
	Hold string `json:"hold,omitempty"`
}

// MoveRequest gives a message a new due time. The reply is a Reply.
type MoveRequest struct {
	When
	ID string `json:"id"`
}

// Reply is the result of a cancel or a move.
type Reply struct {
	Result string `json:"result"`
	// State comes with not_found, if the message ended some other way.
	State string `json:"state,omitempty"`
	// Due comes with moved.
	Due time.Time `json:"due,omitzero"`
}

// TagReply is the result of a cancel by tag.
type TagReply struct {
	Result    string `json:"result"`
	Cancelled int    `json:"cancelled"`
	TooLate   int    `json:"too_late"`
}

// GetRequest names a message. The reply is a Message.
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
	// FirstDue comes with a message that a processor has put off until Due.
	FirstDue time.Time `json:"first_due,omitzero"`
	Tags     []string  `json:"tags,omitempty"`
	Error    string    `json:"error,omitempty"`
	// Series comes with one that has not ended. Due is then its next run.
	Series *Series `json:"series,omitempty"`
}

// Series is how a message recurs. Left counts the runs to come, if they are limited.
type Series struct {
	Cron     string    `json:"cron"`
	TimeZone string    `json:"time_zone,omitempty"`
	Missed   string    `json:"missed"`
	Until    time.Time `json:"until,omitzero"`
	Left     uint64    `json:"left,omitempty"`
	NextID   string    `json:"next_id"`
}

// CronRequest asks for the next runs of an expression.
type CronRequest struct {
	Cron     string `json:"cron"`
	TimeZone string `json:"time_zone,omitempty"`
	From     string `json:"from,omitempty"`
	Count    int    `json:"count,omitempty"`
}

// CronReply has them in the zone's time.
type CronReply struct {
	Runs []time.Time `json:"runs"`
}

// Selection narrows the messages that have not ended.
type Selection struct {
	Subject string `json:"subject,omitempty"` // a pattern
	Tag     string `json:"tag,omitempty"`
	// The due time is at or after DueFrom, and before DueBefore.
	DueFrom   string `json:"due_from,omitempty"`
	DueBefore string `json:"due_before,omitempty"`
}

// ListRequest selects a page of the messages that have not ended.
type ListRequest struct {
	Selection
	Limit int    `json:"limit,omitempty"`
	After string `json:"after,omitempty"` // Next of the page before
}

// ListReply is a page in due order. Next is empty on the last one.
type ListReply struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next,omitempty"`
}

// SettingsReply is how the instance that answers was started.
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
}
