package jetstream

import (
	"context"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

// FirstRecord returns a partition's oldest record as it is stored, or nil if there is none.
func (l *Log) FirstRecord(ctx context.Context, partition int) ([]byte, error) {
	msg, err := follow.Get(ctx, l.js, l.Name(), follow.Query{Seq: 1, NextOn: l.recordSubject(partition)})
	return msg.Data, err
}
