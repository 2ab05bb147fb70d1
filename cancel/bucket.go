// Package cancel is the cancellation bucket: a mirror of its blocks, the barrier that proves the
// mirror current, and the records of cancels. It knows nothing of the log or the tracker.
package cancel

import (
	"context"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

// keyHistory keeps a block in the stream while it is being put again. With a history of 1, the
// first put could be gone before the mirror reads it, and the second lie beyond the barrier.
const keyHistory = 8

// Config describes the bucket and the instance that uses it.
type Config struct {
	Bucket   string
	Replicas int
	// Instance names the barrier key.
	Instance string
	// History is how long the record of a cancel is kept.
	History time.Duration
	Logger  *slog.Logger
	// OnBarrier is told the broker's time of each barrier, and a local time before it was written.
	OnBarrier func(sent time.Time, brokerTime int64)
}

// Bucket is one instance's view of the bucket. Nothing happens until Run.
type Bucket struct {
	config Config
	js     natsjs.JetStream
	kv     provision.Bucket

	barrierKey string
	barriers   *barriers
	mirror     mirror
	backlog    *backlog
	witness    *marker.Witness
}

func (c Config) bucket() natsjs.KeyValueConfig {
	return natsjs.KeyValueConfig{Bucket: c.Bucket, Description: "delayer's blocks and records of cancels", History: keyHistory, Replicas: c.Replicas}
}

// Spec is what Open creates and checks.
func (c Config) Spec() provision.Spec {
	spec := provision.BucketSpec(c.bucket())
	spec.Consumers = 1
	return spec
}

// Open creates the bucket if it is missing, and checks it if not.
func Open(ctx context.Context, js natsjs.JetStream, config Config) (*Bucket, error) {
	kv, err := provision.OpenBucket(ctx, js, config.bucket())
	if err != nil {
		return nil, err
	}
	return &Bucket{
		config: config, js: js, kv: kv,
		barrierKey: "barrier." + config.Instance, barriers: newBarriers(), backlog: newBacklog(), mirror: mirror{blocks: newBlocks(), blocked: wait.NewSignal()},
	}, nil
}

// Run keeps the mirror, and writes barriers and records, until the context ends.
func (b *Bucket) Run(ctx context.Context) error {
	reader := follow.Reader{
		JetStream: b.js, Log: b.config.Logger, Stream: b.kv.Stream,
		Filters: []string{b.kv.Root + blockRoot + ">", b.kv.Root + b.barrierKey},
		Handle:  b.observe, Restart: b.mirror.restart, Verify: b.checkIntact,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return reader.Run(ctx) })
	group.Go(func() error { b.repeatBarriers(ctx); return nil })
	group.Go(func() error { return b.writeRecords(ctx) })
	group.Go(func() error { return b.keepIntact(ctx) })
	return group.Wait()
}
