package cancel

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// idleBucket opens a Bucket that does not run, so that a test can stand in for its goroutines.
func idleBucket(t *testing.T, scarce func() bool) *Bucket {
	t.Helper()
	deployment, err := names.New("", "")
	require(t, err)
	b, err := OpenBucket(t.Context(), connect(t), buckets.CancelOptions{
		Names: deployment, Replicas: 1, Instance: "test", Logger: slog.New(slog.DiscardHandler),
		OnBarrier: func(time.Time, int64) {}, RoomIsScarce: scarce,
	})
	require(t, err)
	return b
}

func TestAFullBucketGoesByTheMirrorOnlyOnceEveryBlockIsInIt(t *testing.T) {
	b := idleBucket(t, nil)
	require(t, b.store.Put(t.Context(), "block.tag.a", nil, 0))
	requireBehind := func(want bool) {
		t.Helper()
		passed := false
		b.Barrier(func(int64) { passed = true })
		require(t, b.readBarrier(t.Context(), b.barriers.value, true))
		if !passed || b.MirrorIsBehind() != want {
			t.Fatalf("the barrier has passed: %v; the mirror is behind: %v, want %v", passed, b.MirrorIsBehind(), want)
		}
		if targets, _ := b.MayBlock(tagged("a")); len(targets) == 0 {
			t.Error("the block is ruled out")
		}
	}
	b.mirror.startLoading()
	requireBehind(true)

	// Something else is still to be read, so the mirror does not yet count itself as complete.
	b.reader.onMessage(follow.Message{Msg: nats.NewMsg(b.kv.Root + "block.tag.a"), Seq: 1, Pending: 1})
	requireBehind(false)
}

// Nothing here writes the barrier again or reads it back.
func TestABarrierPassesAheadOfItsWriteWhileBlocksStreamIn(t *testing.T) {
	b := idleBucket(t, nil)
	require(t, b.store.Put(t.Context(), "block.tag.a", nil, 0))
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var passing sync.WaitGroup
	defer passing.Wait()
	defer stop()
	passing.Go(func() { b.barriers.passInFloods(ctx) })

	b.Barrier(func(int64) { stop() })
	b.reader.nextConsumer()
	for ctx.Err() == nil {
		b.reader.progress.seq = 0
		b.reader.onMessage(follow.Message{Msg: nats.NewMsg(b.kv.Root + "block.tag.a"), Seq: 1, Pending: 1})
	}
	if !b.MirrorIsBehind() {
		t.Error("no barrier has passed without the mirror")
	}
}

func TestALeaderThatIsCutOffHasNoMajority(t *testing.T) {
	for _, c := range []struct {
		silentFor []time.Duration
		want      bool
	}{
		{nil, true},
		{[]time.Duration{time.Second, time.Hour}, true},
		{[]time.Duration{3 * time.Second, 0}, false},
		{[]time.Duration{time.Second, time.Hour, time.Hour, time.Hour}, false},
	} {
		info := &natsjs.StreamInfo{Cluster: &natsjs.ClusterInfo{}}
		info.Config.Replicas = len(c.silentFor) + 1
		for _, silence := range c.silentFor {
			info.Cluster.Replicas = append(info.Cluster.Replicas, &natsjs.PeerInfo{Active: silence})
		}
		if got := hasMajority(info); got != c.want {
			t.Errorf("with replicas that are silent for %v: got %v, want %v", c.silentFor, got, c.want)
		}
	}
}

func TestANewLeaderMayHaveARivalThatStillAnswers(t *testing.T) {
	follower := &natsjs.PeerInfo{Current: true, Active: time.Second}
	for name, c := range map[string]struct {
		ledFor time.Duration
		third  *natsjs.PeerInfo
		want   bool
	}{
		"all follow":                {5 * time.Second, follower, true},
		"never heard from":          {15 * time.Second, &natsjs.PeerInfo{Current: true}, false},
		"silent since the election": {5 * time.Second, &natsjs.PeerInfo{Current: true, Active: 9 * time.Second}, false},
		"heard from, but behind":    {5 * time.Second, &natsjs.PeerInfo{Active: time.Second}, false},
		"silent for long":           {time.Minute, &natsjs.PeerInfo{}, true},
	} {
		since := time.Now()
		cluster := &natsjs.ClusterInfo{LeaderSince: &since, Replicas: []*natsjs.PeerInfo{follower, c.third}}
		info := &natsjs.StreamInfo{Cluster: cluster, TimeStamp: since.Add(c.ledFor)}
		info.Config.Replicas = 3
		if got := isOnlyLeader(info); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestCancelRecordsGiveWayWhileSharedRoomIsScarce(t *testing.T) {
	b := idleBucket(t, func() bool { return true })
	ctx := t.Context()
	require(t, b.store.Put(ctx, "block.tag.a", nil, 0))
	const records = 40
	for i := range records {
		require(t, b.store.Put(ctx, recordKey("s", fmt.Sprint(i)), make([]byte, 2*scarceBytes/records), 0))
	}
	count, err := b.room.admit(ctx, []*nats.Msg{nats.NewMsg("record")})
	require(t, err)
	if count != 0 || len(b.RoomProblems()) != 1 {
		t.Errorf("%d cancel records were admitted, and the problems are %q", count, b.RoomProblems())
	}

	require(t, b.room.trim(ctx))
	for key, want := range map[string]bool{"block.tag.a": true, recordKey("s", "19"): false, recordKey("s", "39"): true} {
		_, found, err := b.store.Get(ctx, key)
		require(t, err)
		if found != want {
			t.Errorf("%s is in the bucket: %v, want %v", key, found, want)
		}
	}
}
