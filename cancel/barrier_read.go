package cancel

import (
	"context"
	"fmt"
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
)

// readBarrier makes a barrier pass that the bucket has no room for. It asks the bucket's leader for its
// time and its last sequence. If the mirror is not there yet, it asks whether what follows has a block. If it
// has, the barrier stays in flight, and is tried again.
//
// No reserve could do this job, because any client can put keys into whatever room is freed.
func (b *Bucket) readBarrier(ctx context.Context, value string) error {
	ctx, stop := context.WithTimeout(ctx, putTimeout)
	defer stop()
	position := b.mirror.position()
	info, err := follow.Info(ctx, b.js, b.kv.Stream)
	if err != nil {
		return err
	}
	if !hasMajority(info) {
		return fmt.Errorf("stream %s is full, and its leader has not heard from a majority of the replicas", b.kv.Stream)
	}
	if info.State.LastSeq < position {
		return fmt.Errorf("stream %s is behind what was read from it", b.kv.Stream)
	}

	if info.State.LastSeq > position {
		if !isOnlyLeader(info) {
			return fmt.Errorf("stream %s is full, and has only just got a new leader", b.kv.Stream)
		}
		query := follow.Query{NextOn: b.kv.Root + blockkey.Prefix + ">", Seq: position + 1}
		unread, err := follow.Get(ctx, b.js, b.kv.Stream, query)
		if err != nil || unread.Seq != 0 {
			return err
		}
	}
	brokerTime := info.TimeStamp.UnixNano()
	if b.mirror.completeFrom(position, brokerTime) {
		b.passBarrier(value, brokerTime)
	}
	return nil
}

// isOnlyLeader reports whether the leader that sent a stream's info has led for so long that no earlier leader
// still answers. Until then, an answer that does not name its sender proves nothing.
func isOnlyLeader(info *natsjs.StreamInfo) bool {
	if info.Config.Replicas <= 1 {
		return true
	}
	cluster := info.Cluster
	return cluster != nil && cluster.LeaderSince != nil && info.TimeStamp.Sub(*cluster.LeaderSince) > deposedAnswersFor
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
