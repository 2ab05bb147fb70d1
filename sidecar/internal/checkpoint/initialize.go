package checkpoint

import (
	"context"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/level"
)

// Initialize gives each partition that has no manifest an empty one, for the start of the log. So
// once the log has been truncated, a partition with no manifest has lost its checkpoints, and cannot
// be mistaken for a new one.
func (s Streams) Initialize(ctx context.Context, onDamage func(finding string)) error {
	state, err := s.Log.State(ctx)
	if err != nil {
		return err
	}
	anyCheckpoint := false
	for partition := range s.Log.Partitions() {
		stored, err := s.storage(partition).manifests.Newest(ctx)
		if err != nil {
			return err
		}
		switch {
		case stored.Seq > 0:
			anyCheckpoint = anyCheckpoint || !isInitial(stored.Data)
		case !state.NothingRemoved:
			return provision.Unusable("stream %s has been truncated, but partition %d has no checkpoint; "+
				"restore the streams from one backup or, to give up what is pending, delete %s",
				s.Log.Name(), partition, s.Log.StreamNames())
		default:
			if err := s.initializePartition(ctx, partition); err != nil {
				return err
			}
		}
	}
	// No sidecar truncates the log before a first checkpoint, so someone else removed those messages.
	if !state.NothingRemoved && !anyCheckpoint {
		onDamage("stream " + s.Log.Name() + " was purged before its first checkpoint; what was taken out of it is lost")
	}
	return nil
}

// isInitial reports whether an encoded manifest is the one that Initialize wrote.
func isInitial(data []byte) bool {
	m, err := codec.DecodeManifest(data)
	return err == nil && m.Position == 0 && m.Break == 0
}

func (s Streams) initializePartition(ctx context.Context, partition int) error {
	// If the partition has been claimed, its manifests were lost. The entries before the first claim must be
	// read as they were then.
	first, err := s.Log.FirstRecord(ctx, partition)
	if err != nil {
		return err
	}
	startLevel := level.Current
	if record, err := codec.DecodeRecord(first); err == nil && record.Claim != nil {
		startLevel = record.Claim.Level
	}

	storage := s.storage(partition)
	_, err = storage.appendEmptyManifest(ctx, 0, startLevel)
	if err == nil {
		return nil
	}
	if stored, _ := storage.manifests.Newest(ctx); stored.Seq > 0 {
		return nil // Another instance was first.
	}
	return err
}

// appendEmptyManifest stores a manifest for the start of the log, after the one at a sequence.
func (s storage) appendEmptyManifest(ctx context.Context, after uint64, startLevel level.Level) (base, error) {
	manifest := codec.Manifest{File: filePrefix(after, false) + "0", Break: after, Empty: true, Level: startLevel}
	seq, err := s.manifests.Append(ctx, after, codec.EncodeManifest(&manifest))
	return base{Manifest: manifest, newestSeen: seq}, err
}
