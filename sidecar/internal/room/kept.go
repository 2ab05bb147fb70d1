package room

import (
	"context"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// kept is the deployment's storage that no checkpoint can free: the dead letters and the cancel bucket.
type kept struct {
	js    natsjs.JetStream
	names names.Deployment

	deadBytes, cancelBytes int64
}

func (k *kept) bytes() int64 { return k.deadBytes + k.cancelBytes }

// read asks for both sizes. A stream that does not answer keeps its last size, and others report that.
func (k *kept) read(ctx context.Context) {
	if info, err := follow.Info(ctx, k.js, k.names.DeadStream()); err == nil {
		k.deadBytes = int64(info.State.Bytes)
	}
	if info, err := follow.Info(ctx, k.js, "KV_"+k.names.CancelBucket()); err == nil {
		k.cancelBytes = int64(info.State.Bytes)
	}
}
