package client

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// ScheduleOption sets something about a message that is being scheduled, such as its due time or
// its ID. Each option sets one header, and replaces any earlier value of that header.
//
// A [When], as returned by [In] or [At], is also a ScheduleOption.
type ScheduleOption interface {
	RetryOption
	setSchedule(nats.Header)
}

// headerOption is a ScheduleOption that sets one header. With no values it removes the header.
type headerOption struct {
	name   string
	values []string
}

func setHeader(name string, values ...string) headerOption {
	return headerOption{name: name, values: values}
}

func (o headerOption) setSchedule(h nats.Header) {
	header.Remove(h, o.name)
	if len(o.values) > 0 {
		h[o.name] = o.values
	}
}

// When is a due time. Make one with [In] or [At], and pass it to [Client.Schedule] as an option, or
// to [Client.Move].
type When struct {
	// At most one of these is set, to the text of its header.
	in string
	at string
}

// In returns the due time that is delay after the broker stores the message or the move. It goes by
// the broker's clock, so this host's clock does not matter. A negative delay means now.
func In(delay time.Duration) When {
	return When{in: max(delay, 0).String()}
}

// At returns a fixed due time. A time in the past means now. The zero time is refused with
// [ErrInvalid].
func At(due time.Time) When {
	return When{at: formatTime(due)}
}

func (w When) setSchedule(h nats.Header) {
	switch {
	case w.in != "":
		setHeader(header.In, w.in).setSchedule(h)
	case w.at != "":
		setHeader(header.At, w.at).setSchedule(h)
	}
}

// toAPI returns the due time in the form that a request takes.
func (w When) toAPI() api.When {
	return api.When{In: w.in, At: w.at}
}

// ID names the message, so that it can be cancelled, moved or looked up by that name. An ID applies
// within one subject. If a message with the same subject and ID is pending, the new message replaces
// it, unless [KeepExisting] is given. An ID that begins with # is refused with [ErrInvalid], since
// such IDs name messages by their sequences.
func ID(id string) ScheduleOption {
	return setHeader(header.ID, id)
}

// KeepExisting keeps a pending message that has the same subject and ID. The new message is then
// not delivered, and ends in [StateReplaced]. [Client.Outcome] tells whether that happened.
func KeepExisting() ScheduleOption {
	return setHeader(header.IfExists, "keep")
}

// MaxWait bounds a debounce. However often the message is replaced, it is due no later than this long
// after the first of the replaced messages was stored. It needs an [ID], and each replacement needs
// the option too.
func MaxWait(most time.Duration) ScheduleOption {
	return setHeader(header.MaxWait, most.String())
}

// TargetHeader sets one of JetStream's headers on the delivery, where the target stream acts on it.
// The name can be Nats-TTL, Nats-Incr, or Nats-Rollup with the value "sub". Any other is refused with
// [ErrInvalid]. Your own headers need no option: put them in the message for [Client.ScheduleMsg].
func TargetHeader(name, value string) ScheduleOption {
	return setHeader(header.ForTarget(name), value)
}

// Tags gives the message up to 8 labels, by which messages can be cancelled, blocked and listed
// together. A comma separates tags, so "a,b" counts as two.
func Tags(tags ...string) ScheduleOption {
	return setHeader(header.Tags, strings.Join(tags, ","))
}

// Expires limits how late the message may be. If it cannot be sent within this long after its due
// time, it is dropped and ends in [StateExpired].
func Expires(within time.Duration) ScheduleOption {
	return setHeader(header.Expires, within.String())
}

// Jitter delays the message by an extra amount between zero and most, which spreads out messages
// that share a due time. In a series it applies to each run.
func Jitter(most time.Duration) ScheduleOption {
	return setHeader(header.Jitter, most.String())
}

// ViaStream makes the message count as delivered only when a stream has acknowledged it.
func ViaStream() ScheduleOption {
	return setHeader(header.Delivery, "stream")
}

// ViaCore makes the message count as delivered as soon as its subject has any subscriber, without
// waiting for a stream's acknowledgement.
func ViaCore() ScheduleOption {
	return setHeader(header.Delivery, "core")
}

// ViaReply makes the message count as delivered only when a core subscriber has replied to it, as
// with [nats.Msg.Respond]. Until then the message is sent again, with the same Nats-Msg-Id. A reply
// with a Nats-Service-Error or Nats-Service-Error-Code header asks for another attempt.
// But a code from 400 to 499, other than 408 and 429, makes the message a dead letter at once.
func ViaReply() ScheduleOption {
	return setHeader(header.Delivery, "reply")
}

// Cancelling cancels the messages with these IDs on the same subject, and then schedules the new
// message. Both happen in one atomic step.
func Cancelling(ids ...string) ScheduleOption {
	return setHeader(header.Cancel, ids...)
}

// MsgID sets the Nats-Msg-Id header, which makes it safe to call Schedule again after a timeout. The
// log drops a message if it has seen the same MsgID in the last two minutes, on any subject, and the
// [Receipt] then has Duplicate set. To name a message for a later cancel, use [ID].
func MsgID(id string) ScheduleOption {
	return setHeader(header.MsgID, id)
}

// CancelOption changes what a cancel does. The only one is [Hold].
type CancelOption interface{ setCancel(nats.Header) }

type holdOption time.Duration

func (d holdOption) setCancel(h nats.Header) {
	h.Set(header.Hold, time.Duration(d).String())
}

// Hold keeps a cancel in force for a time: it also cancels matching messages that are scheduled
// within span after it. Use it when a cancel may arrive before the message that it is meant for.
func Hold(span time.Duration) CancelOption {
	return holdOption(span)
}

// ListOption selects messages for [Client.List], and for bulk changes such as
// [Client.CancelMatching]. A message must match all of the options.
type ListOption func(*selection)

// selection keeps the internal type api.Selection out of the public API.
type selection api.Selection

func selectionOf(options []ListOption) api.Selection {
	var s selection
	for _, option := range options {
		option(&s)
	}
	return api.Selection(s)
}

// OnSubject selects the messages on one subject, or on all subjects that match a pattern with the
// wildcards * and >. An empty pattern is refused with [ErrInvalid].
func OnSubject(pattern string) ListOption {
	return func(s *selection) { s.Subject = blankIfEmpty(pattern) }
}

// WithTag selects the messages that have the tag. An empty tag is refused with [ErrInvalid].
func WithTag(tag string) ListOption {
	return func(s *selection) { s.Tag = blankIfEmpty(tag) }
}

// DueFrom selects the messages that are due at or after t.
func DueFrom(t time.Time) ListOption {
	return func(s *selection) { s.DueFrom = formatTime(t) }
}

// DueBefore selects the messages that are due before t.
func DueBefore(t time.Time) ListOption {
	return func(s *selection) { s.DueBefore = formatTime(t) }
}

// blankIfEmpty replaces an empty value with a space, which the sidecar refuses. An empty value would
// be left out of the request, and the request would then select every message.
func blankIfEmpty(value string) string {
	if value == "" {
		return " "
	}
	return value
}

func formatTime(t time.Time) string {
	return t.UTC().Format(time.RFC3339Nano)
}
