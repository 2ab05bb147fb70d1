package checkpoint

import (
	"context"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/jetstream"
)

// Begin gives each partition that has no manifest one for the start of the log. So once the log is
// cut, a partition with none has lost its checkpoints, and is not taken for a new one.
func Begin(ctx context.Context, log *jetstream.Log, onDamage func(finding string)) error {
	usage, err := log.Usage(ctx)
	if err != nil {
		return err
	}
	purged := !usage.Whole
	for partition := range log.Partitions() {
		r := reader{store: log.Store(partition)}
		filed, err := r.store.Manifests.Newest(ctx)
		if err != nil {
			return err
		}
		if filed.Seq > 0 {
			// No sidecar cuts the log before a first checkpoint.
			m, err := codec.DecodeManifest(filed.Data)
			purged = purged && err == nil && m.Position == 0 && m.Break == 0
			continue
		}
		if !usage.Whole {
			return provision.Unusable("stream %s has been cut, but partition %d has no checkpoint; restore the streams from one backup or, to give up what is pending, delete %s",
				log.Name(), partition, log.Streams())
		}
		if _, err := r.beginAfter(ctx, 0); err != nil {
			// Another instance may have been first.
			if filed, _ := r.store.Manifests.Newest(ctx); filed.Seq == 0 {
				return err
			}
		}
	}
	if purged {
		onDamage("stream " + log.Name() + " was purged before its first checkpoint; what was taken out of it is lost")
	}
	return nil
}

func (r reader) beginAfter(ctx context.Context, after uint64) (base, error) {
	manifest := codec.Manifest{File: filePrefix(after, false) + "0", Break: after, Empty: true}
	seq, err := r.store.Manifests.Append(ctx, after, codec.EncodeManifest(&manifest))
	return base{Manifest: manifest, seen: seq}, err
}
