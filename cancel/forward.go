package cancel

import (
	"context"
	"log/slog"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

//go:fix inline
const IntactKey = buckets.IntactKey

type Config struct {
	Bucket    string
	Replicas  int
	Instance  string
	History   time.Duration
	Logger    *slog.Logger
	OnBarrier func(sent time.Time, brokerTime int64)
}

func (c Config) names() names.Deployment {
	return names.Deployment{Name: strings.TrimSuffix(c.Bucket, "_CANCEL")}
}

func (c Config) Spec() provision.Spec { return buckets.CancelSpec(c.names(), c.Replicas) }

func Open(ctx context.Context, js natsjs.JetStream, c Config) (*Bucket, error) {
	return OpenBucket(ctx, js, buckets.CancelOptions{
		Names: c.names(), Replicas: c.Replicas, Instance: c.Instance, History: c.History, Logger: c.Logger, OnBarrier: c.OnBarrier,
	})
}

type Position struct {
	Partition int
	Time      int64
}

func (b *Bucket) Record(ctx context.Context, at Position, record Record) {
	b.QueueRecord(ctx, at.Partition, at.Time, record)
}

//go:fix inline
func (b *Bucket) Flush(ctx context.Context) error { return b.FlushRecords(ctx) }

//go:fix inline
func (b *Bucket) InStorm() bool { return b.RecordsHeldBack() }

//go:fix inline
func (b *Bucket) Recorded(ctx context.Context, partition int) (int64, error) {
	return b.RecordedUpTo(ctx, partition)
}

//go:fix inline
func (b *Bucket) Trouble() string { return b.BarrierProblem() }

//go:fix inline
func (b *Bucket) Confirm(ctx context.Context, key string, brokerTime int64) (bool, error) {
	return b.ConfirmBlock(ctx, key, brokerTime)
}
