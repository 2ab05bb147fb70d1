package client

import (
	"cmp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

// ScheduleOption describes a message to schedule.
type ScheduleOption interface{ setSchedule(nats.Header) }

// CancelOption changes what a cancel does.
type CancelOption interface{ setCancel(nats.Header) }

// ListOption narrows a List, or a change to all that match.
type ListOption func(*selection)

type selection api.Selection

func selectionOf(options []ListOption) api.Selection {
	var s selection
	for _, option := range options {
		option(&s)
	}
	return api.Selection(s)
}

// headerOption sets one header, in place of any that the message had.
type headerOption struct {
	name   string
	values []string
}

func (o headerOption) setSchedule(h nats.Header) {
	header.Remove(h, o.name)
	if len(o.values) > 0 {
		h[o.name] = o.values
	}
}

func option(name string, values ...string) headerOption { return headerOption{name, values} }

// When is a due time, for Schedule or Move. Make one with In or At.
type When struct{ in, at string }

// In is due this long after the broker stores the request. A delay below zero is due at once.
func In(delay time.Duration) When { return When{in: max(delay, 0).String()} }

// At is due at a time. One in the past is due at once; the zero time is refused.
func At(due time.Time) When { return When{at: timeText(due)} }

func (w When) setSchedule(h nats.Header) {
	switch {
	case w.in != "":
		option(header.In, w.in).setSchedule(h)
	case w.at != "":
		option(header.At, w.at).setSchedule(h)
	}
}

// ID names the message within its subject. A pending message of that name is replaced.
func ID(id string) ScheduleOption { return option(header.ID, id) }

// KeepExisting keeps a pending message of the same ID, and ends this one as replaced.
func KeepExisting() ScheduleOption { return option(header.IfExists, "keep") }

// Tags are up to 8 labels by which to cancel, block and list. Commas separate tags.
func Tags(tags ...string) ScheduleOption { return option(header.Tags, strings.Join(tags, ",")) }

// Expires ends the message as expired if it cannot leave within this long after its due time.
func Expires(within time.Duration) ScheduleOption { return option(header.Expires, within.String()) }

// Jitter adds up to this long to the due time, or to each run's.
func Jitter(most time.Duration) ScheduleOption { return option(header.Jitter, most.String()) }

// ViaStream counts the message as delivered only when a stream has acknowledged it.
func ViaStream() ScheduleOption { return option(header.Delivery, "stream") }

// ViaCore counts the message as delivered as soon as anything listens on its subject.
func ViaCore() ScheduleOption { return option(header.Delivery, "core") }

// Cancelling first cancels these IDs on the same subject, in one step with the schedule.
func Cancelling(ids ...string) ScheduleOption { return option(header.Cancel, ids...) }

// MsgID makes a repeated Schedule harmless: the log drops a publish whose MsgID it saw in the last
// two minutes, on any subject.
func MsgID(id string) ScheduleOption { return option(header.MsgID, id) }

type hold time.Duration

func (d hold) setCancel(h nats.Header) { h.Set(header.Hold, time.Duration(d).String()) }

// Hold also cancels matching messages that are scheduled within this long after the cancel.
func Hold(span time.Duration) CancelOption { return hold(span) }

// blank is refused, where an empty value would be left out and select everything.
const blank = " "

// OnSubject lists only a subject, or the subjects that a pattern covers.
func OnSubject(pattern string) ListOption {
	return func(s *selection) { s.Subject = cmp.Or(pattern, blank) }
}

// WithTag lists only the messages that have the tag.
func WithTag(tag string) ListOption { return func(s *selection) { s.Tag = cmp.Or(tag, blank) } }

// DueFrom lists only the messages that are due at or after a time.
func DueFrom(t time.Time) ListOption { return func(s *selection) { s.DueFrom = timeText(t) } }

// DueBefore lists only the messages that are due before a time.
func DueBefore(t time.Time) ListOption { return func(s *selection) { s.DueBefore = timeText(t) } }

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }
