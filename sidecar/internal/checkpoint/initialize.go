package checkpoint

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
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
	haveManifests, err := s.Pages.HaveManifests(ctx, s.Log.Partitions())
	if err != nil {
		return err
	}
	if state.NothingRemoved {
		return wait.Each(len(haveManifests), func(partition int) error {
			if haveManifests[partition] {
				return nil
			}
			return s.initializePartition(ctx, partition, state.LastSeq == 0)
		})
	}

	if partition := slices.Index(haveManifests, false); partition >= 0 {
		return provision.Unusable("stream %s has been truncated, but partition %d has no checkpoint; "+
			"restore the streams from one backup or, to give up what is pending, delete %s",
			s.Log.Name(), partition, s.Log.StreamNames())
	}
	// No sidecar truncates the log before a first checkpoint, so someone else removed those messages.
	anyCheckpoint, err := s.hasAnyCheckpoint(ctx)
	if err == nil && !anyCheckpoint {
		onDamage("stream " + s.Log.Name() + " was purged before its first checkpoint; what was taken out of it is lost")
	}
	return err
}

// hasAnyCheckpoint reports whether some partition has a later manifest than the one that Initialize wrote.
func (s Streams) hasAnyCheckpoint(ctx context.Context) (bool, error) {
	var found atomic.Bool
	err := wait.FewAtATime(s.Log.Partitions(), func(partition int) error {
		if found.Load() {
			return nil
		}
		stored, err := s.storage(partition).manifests.Newest(ctx)
		if stored.Seq > 0 && !isInitial(stored.Data) {
			found.Store(true)
		}
		return err
	})
	return found.Load(), err
}

// isInitial reports whether an encoded manifest is the one that Initialize wrote.
func isInitial(data []byte) bool {
	m, err := codec.DecodeManifest(data)
	return err == nil && m.Position == 0 && m.Break == 0
}

// firstLevel returns the format level of a partition's first claim, or the current level if there is none.
func (s Streams) firstLevel(ctx context.Context, partition int) (level.Level, error) {
	first, err := s.Log.FirstRecord(ctx, partition)
	if record, decodeErr := codec.DecodeRecord(first); decodeErr == nil && record.Claim != nil {
		return record.Claim.Level, nil
	}
	return level.Current, err
}

func (s Streams) initializePartition(ctx context.Context, partition int, logIsEmpty bool) (err error) {
	// If the partition has been claimed, its manifests were lost. The entries before the first claim must be
	// read as they were then.
	startLevel := level.Current
	if !logIsEmpty {
		startLevel, err = s.firstLevel(ctx, partition)
		if err != nil {
			return err
		}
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
