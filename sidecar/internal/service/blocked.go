package service

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// blockLookupTimeout is how long a get waits for the bucket before it answers without the blocks.
const blockLookupTimeout = 2 * time.Second

// addBlock notes which block, if any, will cancel a pending message when it comes due.
func (q *Queries) addBlock(ctx context.Context, m *api.Message) error {
	if m.State != model.Pending.String() {
		return nil
	}
	message, err := q.asBlocksSeeIt(ctx, m)
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, blockLookupTimeout)
	defer stop()
	err = q.leaders.confirmBucket(ctx)
	if err == nil {
		m.BlockedBy, err = q.bucket.BlockedBy(ctx, message, max(0, m.Due.Sub(q.now())))
	}
	if err != nil && m.Error == "" {
		m.Error = "it is not known whether a block matches it: " + err.Error()
	}
	return nil
}

// asBlocksSeeIt returns a message with the fields that a block can match. A run of a series is also
// blocked by the ID and the tags of its series.
func (q *Queries) asBlocksSeeIt(ctx context.Context, m *api.Message) (*model.Message, error) {
	message := &model.Message{Subject: m.Subject, Seq: m.Seq, Content: model.Content{ID: m.ID, Tags: m.Tags}}
	if m.Series != nil {
		_, tick, _ := model.ParseRunID(m.Series.NextID)
		message.Series = &model.Series{Tick: tick}
		return message, nil
	}
	seriesID, tick, looksLikeRun := model.ParseRunID(m.ID)
	if !looksLikeRun {
		return message, nil
	}
	series, err := q.Find(ctx, m.Subject, model.DefaultID(m.Seq))
	if err == nil && series != nil && series.ID == seriesID {
		message.Content = model.Content{ID: seriesID, Tags: series.Tags}
		message.Series = &model.Series{Tick: tick}
	}
	return message, err
}
