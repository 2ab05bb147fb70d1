package cancel

import (
	"context"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
)

const barrierTimeout = time.Second

// Barrier calls done once the mirror holds every block that the broker stored before this call.
// done gets the broker's time up to which the mirror is whole, and must not block. Calls that come
// together share one write.
func (b *Bucket) Barrier(done func(brokerTime int64)) { b.barriers.Put(done) }

func (b *Bucket) writeBarriers(ctx context.Context) {
	var waiting []func(int64)
	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}
	for failing := false; ; {
		if waiting = append(waiting, b.barriers.Take()...); len(waiting) == 0 {
			select {
			case <-ctx.Done():
				return
			case <-b.barriers.Ready:
				continue
			}
		}
		brokerTime, err := b.passBarrier(ctx)
		if err != nil {
			if !failing && ctx.Err() == nil {
				b.config.Logger.Warn("cannot check the blocks, so nothing leaves; trying again", "bucket", b.config.Bucket, "error", err)
			}
			if failing = true; !backoff.Sleep(ctx) {
				return
			}
			continue
		}
		for _, done := range waiting {
			done(brokerTime)
		}
		waiting, failing = waiting[:0], false
		backoff.Reset()
	}
}

func (b *Bucket) passBarrier(ctx context.Context) (brokerTime int64, err error) {
	ctx, stop := context.WithTimeout(ctx, barrierTimeout)
	defer stop()
	sent := time.Now()
	ack, err := b.js.PublishMsg(ctx, b.kv.Put(b.barrierKey(), nil, 0), natsjs.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	for {
		if brokerTime, ok := b.mirror.reached(ack.Sequence); ok {
			b.config.OnBarrier(sent, brokerTime)
			return brokerTime, nil
		}
		select {
		case <-b.mirror.advanced:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}
