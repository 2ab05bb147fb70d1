package cancel

import (
	"context"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

const (
	// leaderLease is how lately a leader must have heard from a majority for its answers to count. Followers
	// answer a heartbeat every second, and elect another leader only after 4 s of silence.
	leaderLease = 2 * time.Second
	// deposedAnswersFor is how long a leader that is cut off can go on answering. It looks every 10 s whether
	// it has been alone for 10 s.
	deposedAnswersFor = 20 * time.Second
	// probeInterval is how long the bucket is not searched for unread blocks again, once it has shown one.
	// The first search of a load goes through every key.
	probeInterval = time.Second
)

// readBarrier makes a barrier pass that has not come back through the mirror. Either the mirror is behind,
// or the bucket is full and has no room for the barrier. No reserve could make room, because any client can
// put keys into whatever is freed.
//
// It asks the bucket's leader for its time, and makes sure that no other server answers as the leader. From
// then on, a lookup finds every block that was stored by that time. So the barrier can pass without the mirror.
//
// Only the goroutine of retryOverdue may call it with isFull set.
func (b *Bucket) readBarrier(ctx context.Context, value string, isFull bool) error {
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	position := b.mirror.position()
	info, err := follow.Info(ctx, b.js, b.kv.Stream)
	if err != nil {
		return err
	}
	if !hasMajority(info) {
		return fmt.Errorf("the leader of stream %s has not heard from a majority of the replicas", b.kv.Stream)
	}
	if info.State.LastSeq < position {
		return fmt.Errorf("stream %s is behind what was read from it", b.kv.Stream)
	}

	brokerTime := info.TimeStamp.UnixNano()
	if isFull && info.State.LastSeq == position && b.mirror.completeFrom(position, brokerTime) {
		b.barriers.pass(value, brokerTime, true)
		return nil
	}
	if !isOnlyLeader(info) {
		return fmt.Errorf("stream %s has only just got a new leader", b.kv.Stream)
	}

	// No barrier comes back from a full bucket, so only a search can show that the mirror has every block.
	isMirrored := false
	if isFull {
		hasAll, err := b.hasNoBlockAfter(ctx, position)
		if err != nil {
			return err
		}
		isMirrored = hasAll && b.mirror.completeFrom(position, brokerTime)
	}
	b.barriers.pass(value, brokerTime, isMirrored)
	return nil
}

// hasNoBlockAfter reports whether the bucket is known to have no block after a sequence.
func (b *Bucket) hasNoBlockAfter(ctx context.Context, position uint64) (bool, error) {
	if position < b.unread.seq && time.Since(b.unread.foundAt) < probeInterval {
		return false, nil
	}
	query := follow.Query{NextOn: b.kv.Root + blockkey.Prefix + ">", Seq: position + 1}
	next, err := follow.Get(ctx, b.js, b.kv.Stream, query)
	b.unread = unreadBlock{seq: next.Seq, foundAt: time.Now()}
	return err == nil && next.Seq == 0, err
}

// unreadBlock is a block that the mirror had not read when it was found.
type unreadBlock struct {
	seq     uint64
	foundAt time.Time
}

// isOnlyLeader reports whether no earlier leader still answers beside the one that sent a stream's info.
// Either every replica follows this leader, or it has led for long enough. Until then, an answer that does not
// name its sender proves nothing.
func isOnlyLeader(info *natsjs.StreamInfo) bool {
	if info.Config.Replicas <= 1 {
		return true
	}
	cluster := info.Cluster
	if cluster == nil || cluster.LeaderSince == nil {
		return false
	}
	ledFor := info.TimeStamp.Sub(*cluster.LeaderSince)
	mayBeRival := func(replica *natsjs.PeerInfo) bool {
		return !replica.Current || replica.Active <= 0 || replica.Active >= ledFor
	}
	allFollow := len(cluster.Replicas) >= info.Config.Replicas-1 && !slices.ContainsFunc(cluster.Replicas, mayBeRival)
	return allFollow || ledFor > deposedAnswersFor
}

// hasMajority reports whether the leader that sent a stream's info cannot have been replaced.
func hasMajority(info *natsjs.StreamInfo) bool {
	inTouch := 1
	if info.Cluster != nil {
		for _, replica := range info.Cluster.Replicas {
			// Zero means that the replica has never been heard from.
			if replica.Active > 0 && replica.Active < leaderLease {
				inTouch++
			}
		}
	}
	return inTouch > info.Config.Replicas/2
}
