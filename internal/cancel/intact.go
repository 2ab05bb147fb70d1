package cancel

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/witness"
)

// Blocks come and go, so an empty bucket proves nothing. With the first block this key is put, and
// then a witness outside. A witness with no key means that the bucket was deleted or purged.
const (
	intactKey      = "intact"
	intactInterval = 5 * time.Second
)

// Guard fails if the bucket has lost its blocks, and has Run fail once it does. Call it before Run.
func (b *Bucket) Guard(ctx context.Context, w *witness.Witness) error {
	b.witness = w
	err := b.checkIntact(ctx, 0)
	if errors.Is(err, follow.ErrChanged) {
		return provision.Unusable("bucket %s was deleted or purged, and its blocks with it; restore it, or put the blocks again and then run \"nats kv put %[1]s %s yes\"",
			b.config.Bucket, intactKey)
	}
	return err
}

func (b *Bucket) checkIntact(ctx context.Context, _ uint64) error {
	if saw, err := b.witness.Saw(ctx); !saw {
		return err
	}
	key, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Which{LastOn: b.kv.Root + intactKey})
	if err == nil && key.Seq == 0 {
		return follow.ErrChanged
	}
	return err
}

// keepIntact notes the first block, and looks for a purge, which a reader is not told of.
func (b *Bucket) keepIntact(ctx context.Context) error {
	ticker := time.NewTicker(intactInterval)
	defer ticker.Stop()
	for blocked, owed := b.mirror.blocked, false; b.witness != nil; {
		select {
		case <-ctx.Done():
			return nil
		case <-blocked:
			blocked, owed = nil, true
		case <-ticker.C:
		}
		err := b.checkIntact(ctx, 0)
		if errors.Is(err, follow.ErrChanged) {
			return fmt.Errorf("stream %s %w", b.kv.Stream, err)
		}
		if owed && err == nil {
			owed = b.noteIntact(ctx) != nil
		}
	}
	return nil
}

func (b *Bucket) noteIntact(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	if saw, err := b.witness.Saw(ctx); saw || err != nil {
		return err
	}
	if _, err := b.js.PublishMsg(ctx, b.kv.Put(intactKey, []byte("yes"), 0), natsjs.WithRetryAttempts(0)); err != nil {
		return err
	}
	return b.witness.Note(ctx)
}
