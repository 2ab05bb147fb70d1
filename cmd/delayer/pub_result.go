package main

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// pubResult is what "delayer pub" knows of its message. The fields after the receipt are set only if a sidecar
// has described the message.
type pubResult struct {
	client.Receipt
	State     client.State `json:"state,omitempty"`
	Due       time.Time    `json:"due,omitzero"`
	Kept      *client.Kept `json:"kept,omitempty"`
	BlockedBy string       `json:"blocked_by,omitempty"`
	Error     string       `json:"error,omitempty"`

	// command is what the message's headers ask for, as of now.
	command header.Command
	now     time.Time
}

func newPubResult(receipt client.Receipt, headers nats.Header) *pubResult {
	r := &pubResult{Receipt: receipt, now: time.Now()}
	r.command, _ = header.Parse(headers, true, r.now) // The client has already checked the headers.
	return r
}

// needsOutcome reports whether the headers make the result depend on earlier messages. Any other publish does not
// wait for a sidecar, so a script gets the same line, as quickly, whatever state the sidecars are in.
func (r *pubResult) needsOutcome() bool {
	c := &r.command
	return !r.Duplicate && (c.Keep && c.ID != "" || c.MaxWait > 0 || c.RetryOf != nil)
}

// confirm adds a sidecar's description, which may be nil.
func (r *pubResult) confirm(message *client.Message) {
	if message == nil {
		return
	}
	r.State = message.State
	r.Due = message.Due
	r.Kept = message.Kept
	r.BlockedBy = message.BlockedBy
	r.Error = message.Error
}

// print says what became of the message.
func (r *pubResult) print(t *table) {
	command := &r.command
	name := r.ID + " on " + r.Subject
	if command.Recurrence != nil {
		name = "the series " + name
	}
	if command.RetryOf != nil && !r.Exhausted {
		name = fmt.Sprintf("attempt %d of %s", command.RetryOf.Attempt+1, name)
	}

	switch {
	case r.Duplicate:
		t.linef("not scheduled again: message #%d had the same %s", r.Seq, header.MsgID)
	case r.Exhausted && (r.State == "" || r.State == client.StateDead):
		t.linef("not scheduled: %s has no attempt left, and is dead-lettered as %s", name, problem.AttemptsExhausted)
	case r.State == client.StateReplaced && command.RetryOf != nil && command.Beside:
		t.linef("not scheduled again: this retry of %s on %s was stored before, or has been replaced", r.ID, r.Subject)
	case r.State == "" && r.needsOutcome():
		condition := ""
		if command.Keep && command.ID != "" {
			condition = ", unless a message with that ID is pending"
		}
		t.linef("stored %s, due %s%s; no sidecar has confirmed it", name, r.dueText(), condition)
	case r.Kept != nil:
		t.linef("not scheduled: kept the earlier %s on %s (#%d), which is due %s",
			r.ID, r.Subject, r.Kept.Seq, display.Time(r.Kept.Due))
	case r.State == client.StateCancelled:
		t.linef("not scheduled: a hold, a block or a cancel has cancelled %s", name)
	case r.State == client.StateDead:
		t.linef("not scheduled: %s is a dead letter: %s", name, r.Error)
	case r.State == client.StateReplaced, r.State == client.StateExpired, r.State == client.StateFiltered:
		t.linef("stored %s, but it has already ended as %s", name, r.State)
	case command.Recurrence != nil:
		t.linef("scheduled %s; its first run is %s", name, r.dueText())
	default:
		t.linef("scheduled %s for %s", name, r.dueText())
	}
	if r.Warning != "" {
		t.linef("warning: %s", r.Warning)
	}
	if r.BlockedBy != "" {
		t.linef("warning: the block %s will cancel it when it is due", r.BlockedBy)
	}
}

// dueText returns the due time that a sidecar has confirmed, or else as much of it as the headers tell.
func (r *pubResult) dueText() string {
	command := &r.command
	switch {
	case r.State != "":
		return display.Time(r.Due)
	case command.MaxWait > 0:
		latest := min(command.Due.Add(command.Jitter).Sub(r.now), command.MaxWait)
		return display.Time(r.now.Add(latest)) + " at the latest"
	case command.Jitter > 0:
		return display.Time(command.Due) + ", or up to " + display.Duration(command.Jitter) + " later"
	}
	return display.Time(command.Due)
}
