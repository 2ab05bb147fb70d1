package swap

import (
	"context"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// makeRoom makes sure that a new version of a size leaves a quarter of the control bucket's max_bytes free
// for the leases and the assignment. It purges the oldest versions for that, but never the one at the
// revision newest or any later one. If purging cannot free enough, it purges nothing.
func (s *VersionStore) makeRoom(ctx context.Context, size int, newest uint64) error {
	stream, err := s.js.Stream(ctx, s.bucket.Stream)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	limit := info.Config.MaxBytes
	excess := int64(info.State.Bytes) + int64(size) - (limit - limit/4)
	if limit <= 0 || excess <= 0 {
		return nil
	}

	versions := s.bucket.Root + versionRoot + "*"
	query := follow.Query{NextOn: versions, Seq: 1}
	for excess > 0 {
		old, err := follow.Get(ctx, s.js, s.bucket.Stream, query)
		if err != nil {
			return err
		}
		if old.Seq == 0 || old.Seq >= newest {
			return provision.Unusable("%w", problem.New(problem.TooLarge,
				"a version of the processors of %d bytes does not fit beside the current one in bucket %s, "+
					"whose max_bytes is %d; shorten the file, or raise --max-bytes or the bucket's max_bytes",
				size, s.bucket.Name, limit))
		}
		excess -= int64(len(old.Data))
		query.Seq = old.Seq + 1
	}
	if err := stream.Purge(ctx, natsjs.WithPurgeSubject(versions), natsjs.WithPurgeSequence(query.Seq)); err != nil {
		return fmt.Errorf("purging old versions from bucket %s: %w", s.bucket.Name, err)
	}
	return nil
}
