package cancel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// Blocks come and go, so an empty bucket proves nothing. IntactKey is put before any work, and its absence
// shows that the bucket was deleted or purged. A witness outside says whether that can have cost blocks.
const (
	IntactKey      = "intact"
	intactInterval = 5 * time.Second
)

// Guard fails if the bucket has lost its blocks, and has Run fail once it is purged. Call it before Run.
func (b *Bucket) Guard(ctx context.Context, w *marker.Witness) error {
	b.witness = w
	if err := b.checkIntact(ctx, 0); !errors.Is(err, follow.ErrChanged) {
		return err
	}
	switch saw, err := w.Saw(ctx); {
	case err != nil:
		return err
	case saw:
		return provision.Unusable("bucket %s was deleted or purged, and its blocks with it; restore it, or put the blocks again and then run \"nats kv put %[1]s %s yes\"",
			b.config.Bucket, IntactKey)
	}
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	if _, err := b.js.PublishMsg(ctx, b.kv.Put(IntactKey, []byte("yes"), 0)); err != nil {
		return fmt.Errorf("writing to bucket %s: %w", b.config.Bucket, err)
	}
	return nil
}

func (b *Bucket) checkIntact(ctx context.Context, _ uint64) error {
	if b.witness == nil {
		return nil
	}
	key, err := follow.Get(ctx, b.js, b.kv.Stream, follow.Which{LastOn: b.kv.Root + IntactKey})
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
			briefly, stop := context.WithTimeout(ctx, putTimeout)
			owed = b.witness.Note(briefly) != nil
			stop()
		}
	}
	return nil
}
