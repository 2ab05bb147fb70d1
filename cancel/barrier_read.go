package cancel

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// leaderLease is how lately a leader must have heard from a majority for its answers to count. Followers
// answer a heartbeat every second, and elect another leader only after 4 s of silence.
const leaderLease = 2 * time.Second

// readBarrier makes a barrier pass that the bucket has no room for. It asks the bucket's leader for its
// time, and then whether there is a block that the mirror has not read. If there is, the barrier stays in
// flight, and is tried again.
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

	query := follow.Query{NextOn: b.kv.Root + blockkey.Prefix + ">", Seq: position + 1}
	unread, err := follow.Get(ctx, b.js, b.kv.Stream, query)
	if err != nil {
		return err
	}
	brokerTime := info.TimeStamp.UnixNano()
	if unread.Seq == 0 && b.mirror.completeFrom(position, brokerTime) {
		b.passBarrier(value, brokerTime)
	}
	return nil
}

// hasMajority reports whether the leader that sent a stream's info cannot have been replaced. A leader that
// is cut off goes on answering for 10 s.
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
