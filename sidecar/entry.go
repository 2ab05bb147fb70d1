package sidecar

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// answerAge is how old an entry can be for anyone still to wait for its answer.
const answerAge = int64(time.Minute)

// entryOf reads a publisher's message. It goes by the log alone: its time, and the settings of the
// claim in force at that place.
func (p *partition) entryOf(m *jetstream.Stored) tracker.Entry {
	now := max(p.tracker.Now(), m.Time)
	command, refusal := header.Parse(m.Header, len(m.Data) > 0, time.Unix(0, now))
	entry := tracker.Entry{
		Seq: m.Seq, Time: m.Time, Subject: m.Target, Ask: command.Ask,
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

	if refusal != nil {
		entry.Fault = faultOf(refusal)
	} else if !command.Due.IsZero() {
		entry.Move, entry.Due, entry.Zoned, entry.Keep = command.Move, command.Due.UnixNano(), command.Zoned, command.Keep
	}
	if refusal != nil || command.Schedules() {
		entry.Content = &tracker.Content{
			ID: command.ID, Tags: command.Tags, Expires: int64(command.Expires), Mode: uint8(command.Mode),
			Header: header.Pack(m.Header), Body: m.Data,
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
	if len(effects.Cancels) == 0 || now <= p.recordedBefore {
		return
	}
	records := make([]cancel.Record, len(effects.Cancels))
	for i, c := range effects.Cancels {
		records[i] = cancel.Record{Subject: c.Subject, ID: c.ID, Seq: c.Seq, Result: resultNames[c.Result], By: c.By, Time: time.Unix(0, now).UTC()}
	}
	// One short of now, because the next entry may have the same log time.
	p.bucket.Record(ctx, cancel.Position{Partition: p.number, Time: now - 1}, records)
}
