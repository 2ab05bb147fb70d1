package client

import (
	"context"
	"iter"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// State is where a message is, or how it ended.
type State string

// A message is pending or releasing until it ends, in exactly one way.
const (
	StatePending   State = "pending"
	StateReleasing State = "releasing"
	StateDelivered State = "delivered"
	StateCancelled State = "cancelled"
	StateReplaced  State = "replaced"
	StateExpired   State = "expired"
	StateFiltered  State = "filtered"
	StateDead      State = "dead"
)

// Message describes a message, without its body.
type Message struct {
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Seq     uint64    `json:"seq"`
	State   State     `json:"state"`
	Due     time.Time `json:"due"`
	// FirstDue is set if a processor has put the message off until Due.
	FirstDue time.Time `json:"first_due,omitzero"`
	// Tags are known until the message ends.
	Tags []string `json:"tags,omitempty"`
	// Error says why the message is dead, or why its target has not taken it yet.
	Error string `json:"error,omitempty"`
	// Series is set for one that has not ended. Due is then its next run.
	Series *Series `json:"series,omitempty"`
}

// Get describes a message, live or recently ended. It takes in every publish acknowledged before.
func (c *Client) Get(ctx context.Context, subject, id string) (Message, error) {
	if refusal := names.CheckSubject(subject); refusal != nil {
		return Message{}, invalid(refusal)
	}
	return call[Message](ctx, c, api.Get, subject, api.GetRequest{ID: id})
}

// List yields the messages that have not ended, by due time, a page at a time. An error ends it.
func (c *Client) List(ctx context.Context, options ...ListOption) iter.Seq2[Message, error] {
	selected := selectionOf(options)
	type page struct {
		Messages []Message `json:"messages"`
		Next     string    `json:"next"`
	}
	return func(yield func(Message, error) bool) {
		target, request := "", api.ListRequest{Selection: selected, Limit: api.DefaultPage}
		// In the request's subject, where permissions can scope it.
		if names.CheckSubject(selected.Subject) == nil {
			target, request.Subject = selected.Subject, ""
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
			if request.After, request.Limit = reply.Next, api.MaxPage; reply.Next == "" {
				return
			}
		}
	}
}
