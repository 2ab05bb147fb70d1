package cancel

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
)

// lossCheckInterval is how often a running instance checks that the bucket has not been purged.
const lossCheckInterval = 5 * time.Second

// lossGuard notices when the bucket has lost its blocks.
//
// Blocks come and go, so an empty bucket proves nothing. The guard uses two facts instead. The key
// buckets.IntactKey is written before any work, so its absence shows that the bucket is new, or was
// deleted or purged. And a loss marker, which is stored outside the bucket, shows whether the
// bucket has ever held a block.
//
// Call start once, then run watch on a goroutine of its own. Any goroutine may call check.
type lossGuard struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	marker *marker.Loss
}

// start returns an error if blocks may have been lost. Otherwise it makes sure that the intact key
// exists.
func (g *lossGuard) start(ctx context.Context) error {
	err := g.check(ctx)
	keyIsMissing := errors.Is(err, follow.ErrChanged)
	if !keyIsMissing {
		return err
	}

	hadBlocks, err := g.marker.IsSet(ctx)
	if err != nil {
		return err
	}
	if hadBlocks {
		return provision.Unusable("bucket %s was deleted or purged, and its blocks with it; "+
			`restore it, or put the blocks again and then run "nats kv put %[1]s %s yes"`, g.kv.Name, buckets.IntactKey)
	}

	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	if _, err := g.js.PublishMsg(ctx, g.kv.PutMsg(buckets.IntactKey, []byte("yes"), 0)); err != nil {
		return fmt.Errorf("writing to bucket %s: %w", g.kv.Name, err)
	}
	return nil
}

// check returns follow.ErrChanged if the intact key is missing.
func (g *lossGuard) check(ctx context.Context) error {
	msg, err := follow.Get(ctx, g.js, g.kv.Stream, follow.Query{LastOn: g.kv.Root + buckets.IntactKey})
	if err != nil {
		return err
	}
	if msg.Seq == 0 {
		return follow.ErrChanged
	}
	return nil
}

// watch runs until the context ends, or until it finds that the bucket was purged. It has to poll
// for that, because the server does not tell a consumer of a purge. It also sets the loss marker
// after sawBlock has been raised for the first time.
func (g *lossGuard) watch(ctx context.Context, sawBlock wait.Signal) error {
	ticker := time.NewTicker(lossCheckInterval)
	defer ticker.Stop()
	mustSetMarker := false
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-sawBlock:
			// Only the first block matters, so stop listening.
			sawBlock = nil
			mustSetMarker = true
		case <-ticker.C:
		}

		err := g.check(ctx)
		if errors.Is(err, follow.ErrChanged) {
			return fmt.Errorf("stream %s %w", g.kv.Stream, err)
		}
		if err == nil && mustSetMarker {
			// After a failure, the next tick tries again.
			setErr := g.setMarker(ctx)
			stall.Work{Failure: "cannot note that there are blocks, so their loss could go unnoticed"}.Note(ctx, setErr)
			mustSetMarker = setErr != nil
		}
	}
}

func (g *lossGuard) setMarker(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	return g.marker.Set(ctx)
}
