package sidecar

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// entryOf reads a publisher's message. It goes by the log alone: its time, and the state and the
// settings of the claim in force at that place.
func (p *partition) entryOf(m *jetstream.Stored) tracker.Entry {
	stored := p.clock.warp.Shift(m.Time)
	command, refusal := header.Parse(m.Header, len(m.Data) > 0, time.Unix(0, max(p.tracker.Now(), stored)))
	entry := tracker.Entry{
		Seq: m.Seq, Time: stored, Subject: m.Target, Ask: command.Ask,
		CancelIDs: command.CancelIDs, CancelTags: command.CancelTags, Hold: int64(command.Hold),
	}
	if m.Target == "" {
		entry.CancelIDs = nil
		return entry
	}
	if unusable := names.CheckSubject(m.Target); unusable != nil {
		entry.CancelIDs, entry.CancelTags, refusal = nil, nil, unusable
	} else if refusal == nil && command.Schedules() {
		claim, _, _ := p.tracker.Owner()
		refusal = p.names.CheckAllowed(m.Target, claim.AllowTargets)
	}

	if !p.tracker.HasRoom(m.Target, command.ID, command.Schedules(), command.Hold > 0) {
		claim, _, _ := p.tracker.Owner()
		entry.Hold, refusal = 0, cmp.Or(refusal, problem.New(problem.TooManyPending,
			"partition %d has reached its --index-limit of %d bytes, and takes no new message or hold; raise that, then retry the dead letter", p.number, claim.IndexLimit))
	}

	if refusal != nil {
		entry.Fault = faultOf(refusal)
	} else if !command.Due.IsZero() {
		entry.Move, entry.Due, entry.Zoned, entry.Keep = command.Move, command.Due.UnixNano(), command.Zoned, command.Keep
		entry.Jitter = int64(command.Jitter)
	}
	if refusal != nil || command.Schedules() {
		entry.Content = &tracker.Content{ID: command.ID, Tags: command.Tags, Expires: int64(command.Expires), Mode: uint8(command.Mode)}
	}
	if r := command.Recurrence; r != nil && refusal == nil {
		entry.Content.Series = &tracker.Series{Cron: r.Cron, Zone: r.Zone, Missed: r.Missed, Jitter: entry.Jitter, Tick: entry.Due, Left: r.Count}
		if !r.Until.IsZero() {
			entry.Content.Series.Until = r.Until.UnixNano()
		}
	}
	if from := command.Imported; from != nil && entry.Content != nil {
		entry.Imported, entry.Scheduled = true, from.Scheduled
		if series := entry.Content.Series; series != nil && from.Run != 0 {
			series.Tick, entry.Jitter = from.Run, 0 // that run's due time has its jitter already
		}
	}
	return entry
}

// assumeFromSource gives a message that came from a source the headers that its publisher left out.
func assumeFromSource(h nats.Header, sources []tracker.Source) {
	if len(sources) == 0 {
		return
	}
	// The server writes the stream, the sequence and the filter first.
	stream, rest, _ := strings.Cut(h.Get(header.StreamSource), " ")
	_, rest, _ = strings.Cut(rest, " ")
	filter, _, _ := strings.Cut(rest, " ")
	at := slices.IndexFunc(sources, func(s tracker.Source) bool { return s.Stream == stream && s.Filter == filter })
	if at < 0 || header.Has(h, header.Move) {
		return
	}
	if !header.IsTimed(h) {
		if header.Has(h, header.Cancel) || header.Has(h, header.CancelTag) {
			return
		}
		header.AddGiven(h, header.In, sources[at].Delay)
	}
	if name := sources[at].IDHeader; name != "" && !header.Has(h, header.ID) {
		// With a # in front it would be taken for a default ID, and ignored.
		header.AddGiven(h, header.ID, header.Trim(strings.TrimLeft(header.Trim(header.Get(h, name)), "#")))
	}
}

func faultOf(refusal *problem.Error) *tracker.Fault {
	return &tracker.Fault{Code: refusal.Code, Text: refusal.Text}
}
