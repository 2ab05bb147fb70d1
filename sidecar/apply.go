package sidecar

import (
	"context"
	"errors"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// apply gives the tracker the next message of the log.
func (p *partition) apply(ctx context.Context, m *jetstream.Stored) {
	if weight := feedWeight(m); weight > 0 {
		p.feeding.Release(weight)
	}
	switch {
	case p.failure != nil:
	case m.Record:
		p.applyRecord(ctx, m)
	default:
		p.applyEntry(ctx, m)
	}
}

func (p *partition) applyRecord(ctx context.Context, m *jetstream.Stored) {
	record, err := codec.DecodeRecord(m.Data)
	switch {
	case errors.Is(err, codec.ErrForeign):
		p.warn("ignoring a message on a partition's record subject that is not a record", "partition", p.number, "seq", m.Seq)
		record = &tracker.Record{}
	case err != nil:
		// Going on without it could send again what it settled.
		p.failure = provision.Unusable("the record at sequence %d of stream %s %w", m.Seq, p.names.LogStream(), err)
		return
	}
	if p.tracker.RecordNeedsPast(record) && !p.awaitPast(ctx) {
		return
	}
	effects := p.tracker.ApplyRecord(m.Seq, p.clock.warp.Shift(m.Time), record)
	p.shelf.Note(m.Time, effects)
	p.onRecord(ctx, record, effects.Released)
	p.publishEffects(ctx, effects)
}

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

// awaitPast reads the endings now, for a message of the log that cannot be applied without them.
func (p *partition) awaitPast(ctx context.Context) bool {
	then, err := p.shelf.ReadPast()(ctx)
	if p.failure = err; err == nil {
		then()
	}
	return err == nil
}

// answerAge is how old an entry can be for anyone still to wait for its answer.
const answerAge = int64(time.Minute)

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
