// Package api is the JSON of the service API, and the way to call it. The sidecar, the client and
// the CLI share it. Its field names are a promise to users' programs.
package api

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/header"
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

// ScheduleRequest is a message to deliver later. The reply is a Message.
type ScheduleRequest struct {
	When
	ID         string            `json:"id,omitempty"`
	Tags       []string          `json:"tags,omitempty"`
	IfExists   string            `json:"if_exists,omitempty"`
	Expires    string            `json:"expires,omitempty"`
	Delivery   string            `json:"delivery,omitempty"`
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
}

// ListRequest selects a page of the messages that have not ended.
type ListRequest struct {
	Subject string `json:"subject,omitempty"` // a pattern
	Tag     string `json:"tag,omitempty"`
	Limit   int    `json:"limit,omitempty"`
	After   string `json:"after,omitempty"` // Next of the page before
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
	Partitions   int      `json:"partitions"`
	Version      string   `json:"version"`

	Replicas   int    `json:"replicas"`
	History    string `json:"history"`
	RetryFor   string `json:"retry_for"`
	TrimAfter  string `json:"trim_after"`
	IndexLimit int64  `json:"index_limit"`
}
