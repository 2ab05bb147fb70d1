package client

import (
	"context"
	"iter"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// State says where a message is, or how it ended. A message is pending or releasing until it ends
// in exactly one of the other states.
type State string

const (
	// StatePending means that the message is waiting to be sent.
	StatePending State = "pending"
	// StateReleasing means that the message is on its way, or may already have arrived.
	StateReleasing State = "releasing"
	// StateDelivered means that the target has taken the message.
	StateDelivered State = "delivered"
	// StateCancelled means that the message was cancelled or blocked.
	StateCancelled State = "cancelled"
	// StateReplaced means that another message with the same subject and ID took its place.
	StateReplaced State = "replaced"
	// StateExpired means that the message could not be sent within the time set by [Expires].
	StateExpired State = "expired"
	// StateFiltered means that a processor dropped the message.
	StateFiltered State = "filtered"
	// StateDead means that the message went to the dead letters. Message.Error says why.
	StateDead State = "dead"
)

// Message describes a scheduled message. It does not include the message's headers or body.
type Message struct {
	Subject string `json:"subject"`
	ID      string `json:"id"`
	// Seq is the message's sequence in the log.
	Seq   uint64 `json:"seq"`
	State State  `json:"state"`
	// Due is the message's due time. For a series it is the time of the next run.
	Due time.Time `json:"due"`
	// FirstDue is the original due time, if a processor has deferred the message until Due.
	FirstDue time.Time `json:"first_due,omitzero"`
	// Attempt is set for a retry. It is the number of the attempt that the message is, or of the last
	// attempt if none was left.
	Attempt int `json:"attempt,omitempty"`
	// Tags is empty once the message has ended.
	Tags []string `json:"tags,omitempty"`
	// Error says why the message is dead, or why its target has not taken it yet.
	Error string `json:"error,omitempty"`
	// BlockedBy is the key of a block that will cancel the message, or the next run of a series, at Due.
	// Only [Client.Get] sets it.
	BlockedBy string `json:"blocked_by,omitempty"`
	// Series is set if the message is a series that has not ended.
	Series *Series `json:"series,omitempty"`
	// MaxWait is the message's [MaxWait], such as "1m0s", and WaitingSince is the time that it counts from.
	MaxWait      string    `json:"max_wait,omitempty"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// Kept is set if this message was replaced on arrival, because an earlier one with its ID was kept.
	Kept *Kept `json:"kept,omitempty"`
}

// Kept describes the message that a later one gave way to, as it is now.
type Kept struct {
	Seq   uint64    `json:"seq"`
	State State     `json:"state"`
	Due   time.Time `json:"due"`
}

// Get describes the message with this subject and ID. It also finds a message that has ended, for
// as long as the sidecar's --history keeps it. Otherwise it returns [ErrNotFound].
//
// The answer reflects every schedule, cancel and move that the broker acknowledged before the call.
// So during an election in a cluster, Get waits for the new leader, until the context's deadline.
func (c *Client) Get(ctx context.Context, subject, id string) (Message, error) {
	if refusal := names.CheckSubject(subject); refusal != nil {
		return Message{}, invalid(refusal)
	}
	return c.get(ctx, subject, id)
}

// List returns an iterator over the messages that have not ended, in order of due time. With no
// options it covers all of them. It fetches one page at a time as the loop advances. If a request
// fails, the iterator yields the error and stops.
func (c *Client) List(ctx context.Context, options ...ListOption) iter.Seq2[Message, error] {
	// page is api.ListReply with this package's Message.
	type page struct {
		Messages []Message `json:"messages"`
		Next     string    `json:"next"`
	}
	selected := selectionOf(options)
	return func(yield func(Message, error) bool) {
		request := api.ListRequest{Selection: selected, Limit: api.DefaultPage}
		// A subject without wildcards goes into the request's own subject, so that NATS permissions
		// can limit which subjects a login may list.
		target := ""
		if names.CheckSubject(selected.Subject) == nil {
			target = selected.Subject
			request.Subject = ""
		}
		for {
			reply, err := call[page](ctx, c, api.List, target, request)
			if err != nil {
				yield(Message{}, err)
				return
			}
			for _, message := range reply.Messages {
				if !yield(message, nil) {
					return
				}
			}
			if reply.Next == "" {
				return
			}
			// The first page is small, for a loop that stops early. The others are as large as allowed.
			request.After = reply.Next
			request.Limit = api.MaxPage
		}
	}
}
