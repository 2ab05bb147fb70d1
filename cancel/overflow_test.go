package cancel

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func require(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect starts a server that lasts as long as the test.
func connect(t *testing.T) natsjs.JetStream {
	t.Helper()
	broker, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir()})
	require(t, err)
	broker.Start()
	t.Cleanup(broker.WaitForShutdown)
	t.Cleanup(broker.Shutdown)
	conn, err := nats.Connect("", nats.InProcessServer(broker))
	require(t, err)
	t.Cleanup(conn.Close)
	js, err := natsjs.New(conn)
	require(t, err)
	return js
}

// runBucket runs a Bucket whose mirror has room for maxBytes, until the test ends.
func runBucket(t *testing.T, maxBytes int) *Bucket {
	t.Helper()
	deployment, err := names.New("", "")
	require(t, err)
	b, err := OpenBucket(t.Context(), connect(t), buckets.CancelOptions{
		Names: deployment, Replicas: 1, Instance: "test", Logger: slog.Default(), OnBarrier: func(time.Time, int64) {},
	})
	require(t, err)
	b.mirror.blocks.maxBytes = maxBytes
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- b.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		require(t, <-stopped)
	})
	return b
}

func passBarrier(b *Bucket) (brokerTime int64) {
	passed := make(chan int64, 1)
	b.Barrier(func(brokerTime int64) { passed <- brokerTime })
	return <-passed
}

func tagged(tag string) *model.Message {
	return &model.Message{Subject: "a", Seq: 1, Content: model.Content{Tags: []string{tag}}}
}

// isTagBlocked checks a message with a tag, as a round does.
func isTagBlocked(t *testing.T, b *Bucket, tag string) bool {
	t.Helper()
	brokerTime := passBarrier(b)
	targets, needsMirror := b.MayBlock(tagged(tag))
	for needsMirror {
		brokerTime = passBarrier(b)
		targets, needsMirror = b.MayBlock(tagged(tag))
	}
	if len(targets) == 0 {
		return false
	}
	result := make(chan bool, 1)
	done := func(blocked map[blockkey.Target]bool) { result <- len(blocked) > 0 }
	b.ConfirmBlocks(t.Context(), []blockstore.Check{{Targets: targets, At: brokerTime, Done: done}})
	return <-result
}

func TestASpellingAmongTooManyIsFoundByAScan(t *testing.T) {
	b := runBucket(t, 0)
	require(t, b.store.Put(t.Context(), "block.tag.a/b=2Fc/d=2fe/f", nil, 0))
	if !isTagBlocked(t, b, "a/b/c/d/e/f") {
		t.Error("the key does not block")
	}
}

func TestEverySpellingIsFoundByAMirrorWithNoRoom(t *testing.T) {
	b := runBucket(t, 0)
	ctx := t.Context()
	target := blockkey.Target{Tag: "eu/user.7"}
	isBlocked := func() bool { return isTagBlocked(t, b, target.Tag) }
	for _, spelling := range []string{"eu/user.7", "eu=2Fuser=2E7", "eu=2fuser=2e7", "eu=2Fuser.7", "eu=2fuser=2E7"} {
		key := "block.tag." + spelling
		require(t, b.store.Put(ctx, key, nil, 0))
		if !isBlocked() {
			t.Errorf("%s does not block", key)
		}
		reply, err := b.store.Unblock(ctx, blockstore.Change{Target: target}, b.Spellings)
		require(t, err)
		if fmt.Sprint(reply.Lifted) != "["+key+"]" || isBlocked() {
			t.Errorf("unblock lifted %v, and left %s in force", reply.Lifted, key)
		}
	}
}
