package sidecar

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/cancel"
	"github.com/nats-delayer/delayer/internal/codec"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/jetstream"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/tracker"
)

// answerAge is how old an entry can be for anyone still to wait for its answer.
const answerAge = int64(time.Minute)

func (p *partition) applyEntry(ctx context.Context, m *jetstream.Stored) {
	assumeFromSource(m.Header, p.tracker.Sources())
	entry, packed := p.entryOf(m), ""
	if m.Target == "" && len(m.Data) > 0 {
		if order, err := codec.DecodeOrder(m.Data); err == nil {
			entry.Order = order
		} else if !errors.Is(err, codec.ErrForeign) {
			// Going on without it could send what it paused or cancelled.
			p.failure = provision.Unusable("the order at sequence %d of stream %s %w", m.Seq, p.names.LogStream(), err)
			return
		}
	}
	if entry.Content != nil {
		if entry.Imported {
			// Or the retry of its dead letter would be taken for a second import.
			header.Remove(m.Header, header.Import, header.Ask)
		}
		packed = header.Pack(m.Header)
		entry.Content.Size = len(packed) + len(m.Data)
	}
	if p.tracker.NeedsPast(&entry) && !p.awaitPast(ctx) {
		return
	}
	effects := p.tracker.Apply(&entry)
	if effects.Kept {
		p.shelf.Keep(packed, m.Data)
	}
	p.shelf.Note(m.Time, effects)
	p.publishEffects(ctx, effects)
}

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

func faultOf(refusal *problem.Error) *tracker.Fault {
	return &tracker.Fault{Code: refusal.Code, Text: refusal.Text}
}

var resultNames = [...]string{tracker.NotFound: api.NotFound, tracker.Done: api.Cancelled, tracker.TooLate: api.TooLate}

// publishEffects tells askers and the bucket. A standby does so too: the results are the same on
// every instance, and so none is lost when the owner dies.
func (p *partition) publishEffects(ctx context.Context, effects *tracker.Effects) {
	now := p.tracker.Now()
	if len(effects.Answers) > 0 && p.clock.now()-now < answerAge {
		for i := range effects.Answers {
			p.service.Answer(&effects.Answers[i])
		}
	}
	if now <= p.recordedBefore {
		return
	}
	for _, c := range effects.Cancels {
		// One short of now, because the next may have the same log time.
		p.bucket.Record(ctx, cancel.Position{Partition: p.number, Time: now - 1},
			cancel.Record{Subject: c.Subject, ID: c.ID, Seq: c.Seq, Result: resultNames[c.Result], By: c.By, Time: time.Unix(0, now).UTC()})
	}
}
