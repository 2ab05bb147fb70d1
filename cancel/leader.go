package cancel

import (
	"context"
	"math"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
)

// readSuffix makes the key for ConfirmLeader out of the instance's barrier key. The key is a separate
// one, so that these writes cannot push a barrier out of its key's history.
const readSuffix = "-read"

// ConfirmLeader returns nil once the bucket has stored a write. That shows that its leader has not
// been replaced, and has every block that was acknowledged before this call. It waits through
// an election.
func (b *Bucket) ConfirmLeader(ctx context.Context) error {
	_, err := election.Await(ctx, b.js, b.kv.Stream, func(ctx context.Context) (*natsjs.PubAck, error) {
		write := b.kv.PutMsg(b.barriers.key+readSuffix, nil, barrierTTL)
		// A bucket with no leader has no responders, so only the context ends the retries.
		return b.js.PublishMsg(ctx, write, natsjs.WithRetryAttempts(math.MaxInt), natsjs.WithRetryWait(election.Interval))
	})
	return err
}
