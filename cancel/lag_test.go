package cancel

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// A consumer on a distant replica sends each barrier well after the leader has acknowledged it.
func TestAMirrorThatAlwaysLagsALittleIsUsedAgainAfterASlowBarrier(t *testing.T) {
	const lag = barrierRetryAfter / 2
	b := idleBucket(t, nil)
	ctx, stop := context.WithTimeout(t.Context(), 20*time.Second)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { b.barriers.retryOverdue(ctx) })
	b.reader.nextConsumer()
	passBarrier(b)
	if !b.MirrorIsBehind() {
		t.Fatal("a barrier has come back with no reader")
	}

	written := make(chan *nats.Msg, 1<<16)
	_, err := b.js.Conn().ChanSubscribe(b.kv.Root+b.barriers.key, written)
	require(t, err)
	for seq := uint64(1); b.MirrorIsBehind(); {
		select {
		case <-ctx.Done():
			t.Fatal("the mirror still counts as behind")
		case msg := <-written:
			wait.Sleep(ctx, lag)
			arrived := []*nats.Msg{msg}
			for len(written) > 0 {
				arrived = append(arrived, <-written)
			}
			for _, msg := range arrived {
				b.reader.onMessage(follow.Message{Msg: msg, Seq: seq})
				seq++
			}
		}
	}
}

func TestAScanGetsLongerEachTimeWhileOtherLookupsAreQuick(t *testing.T) {
	b := idleBucket(t, nil)
	ctx := wait.RememberTimeouts(t.Context(), func() error { return nil })
	// The intact key is asked for last, so waiting for it stands for a scan that takes too long.
	var deadline time.Time
	confirm := func(needsScan, expires bool) {
		b.finder.checkIntact = func(ctx context.Context) error {
			deadline, _ = ctx.Deadline()
			if expires {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		l := &lookup{target: blockkey.Target{Tag: "a"}, needsScan: needsScan}
		l.add(l.target.UsualKeys())
		b.finder.confirm(ctx, []*lookup{l})
	}
	confirm(true, true)
	confirm(false, false)
	started := time.Now()
	confirm(true, false)
	if got := deadline.Sub(started); got < 2*lookupTimeout {
		t.Errorf("the second scan has %v, want twice %v", got, lookupTimeout)
	}
}
