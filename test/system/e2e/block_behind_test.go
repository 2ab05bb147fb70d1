package e2e

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	createsMirror = "$JS.API.CONSUMER.CREATE." + cancelStream
	looksUpKey    = "$JS.API.STREAM.MSG.GET." + cancelStream
)

// restartWithoutMirror runs a sidecar, stops it, calls meanwhile, and starts a sidecar whose mirror cannot load
// until Drop(nil) is called on the proxy.
func restartWithoutMirror(r *rig.Rig, meanwhile func()) *rig.Proxy {
	r.T.Helper()
	r.Sidecar(onePartition).Stop()
	meanwhile()
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.HasPrefix(subject, createsMirror) })
	r.Launch(r.Connect(proxy.URL), onePartition).AwaitLog("msg=dispatching")
	return proxy
}

func TestDeliveriesResumeAndBlocksHoldBeforeTheMirrorHasLoaded(t *testing.T) {
	r := bare(t)
	inbox := r.Listen("a")
	proxy := restartWithoutMirror(r, func() {
		putKey(r, "block.tag.red")
		putKey(r, "block.tag.a/b=2Fc/d=2fe/f")
		r.Publish("long", "", now, "Delayer-Id:x", "Delayer-Tags:a/b/c/d/e/f")
		r.Publish("a", "blocked", now, "Delayer-Tags:red")
		r.Publish("a", "free", now, "Delayer-Tags:blue")
	})
	inbox.Expect("free")
	requireEverySpellingBlocks(r)
	putKey(r, "block.id.=23"+strconv.FormatUint(r.Publish("b", "", inHour, "Delayer-Id:y"), 10)+".b")
	rig.Must(r.Client.Move(r.Ctx(), "b", "y", client.At(time.Now())))(t)
	r.AwaitState("b", "y", client.StateCancelled)

	// This tag has too many spellings to ask about them all.
	rig.Contains(t, r.AwaitRefused("long", "x"), "waits until the sidecar has read the blocks")
	proxy.Drop(nil)
	r.AwaitState("long", "x", client.StateCancelled)

	const more = 300
	// On a busy machine, a barrier can be slow enough to pass without the mirror again.
	r.Eventually("messages leave with no lookups, now that the mirror has loaded", func() bool {
		lookups := r.Reads(cancelStream)
		r.PublishAll(more, func(int) *nats.Msg { return rig.Msg("delay.a", "", now) })
		r.AwaitEmpty()
		return lookups() < more
	})
}

func TestAReplicatedBucketIsAskedBeforeTheMirrorHasLoaded(t *testing.T) {
	t.Parallel()
	c := newSplittableCluster(t)
	r := c.majority
	r.SkipsBallast = true
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.HasPrefix(subject, createsMirror) })
	r.Launch(r.Connect(proxy.URL, nats.IgnoreDiscoveredServers()), replicatedSidecar).AwaitLog("msg=dispatching")
	c.storeOnMajority(rig.Msg(cancelRoot+"block.tag.red", ""))
	c.leadAlone(cancelStream)
	rig.Equal(t, "red is blocked", isTagBlocked(r, "red"), true)
	rig.Equal(t, "blue is blocked", isTagBlocked(r, "blue"), false)
}

func TestABurstWaitsForTheMirrorBehindLightTraffic(t *testing.T) {
	const burst, keysPerSecond, keysAtOnce = 5000, 5000, 300
	for name, subjects := range map[string]int{"one subject": 1, "a subject each": burst} {
		t.Run(name, func(t *testing.T) {
			r := bare(t)
			r.Stream(orders)
			inbox := r.Listen("light")
			var lookups func() int
			var started time.Time
			proxy := restartWithoutMirror(r, func() {
				due := rig.At(time.Now())
				r.PublishAll(burst, func(i int) *nats.Msg {
					return rig.Msg("delay.orders."+strconv.Itoa(i%subjects), "", due, "Delayer-Id:"+strconv.Itoa(i))
				})
				putKey(r, "block.id.4999.orders."+strconv.Itoa(4999%subjects))
				lookups = r.Reads(cancelStream)
				started = time.Now()
			})
			r.Eventually("the burst has begun to arrive", func() bool { return r.State(orders.Name).Msgs > burst/10 })
			r.Publish("light", "on time", now)
			inbox.Expect("on time")
			if arrived := r.State(orders.Name).Msgs; arrived > burst*3/4 {
				t.Errorf("%d of %d messages of the burst went ahead of light traffic", arrived, burst)
			}
			// The margin is for the intact key, and for what a start reads.
			made := lookups()
			if limit := int(time.Since(started).Seconds()*keysPerSecond*1.05) + keysAtOnce; made > limit {
				t.Errorf("the server got %d lookups, want at most %d", made, limit)
			}

			proxy.Drop(nil)
			r.AwaitEmpty()
			rig.Equal(t, "delivered", r.State(orders.Name).Msgs, burst-1)
		})
	}
}

func TestALookupOfABlockHoldsUpOnlyItsOwnSubject(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), onePartition).AwaitLog("msg=dispatching")
	putKey(r, "block.tag.red")
	// Only the mirror lets a message with so many spellings go, so it has caught up after this.
	rig.Equal(t, "another tag is blocked", isTagBlocked(r, "a/b/c/d/e/f"), false)

	asked := make(chan struct{}, 1)
	proxy.Drop(func(subject string) bool {
		if subject == looksUpKey && len(asked) == 0 {
			asked <- struct{}{}
		}
		return subject == looksUpKey
	})
	inbox := r.Listen("b")
	r.Publish("a", "", now, "Delayer-Id:x", "Delayer-Tags:red")
	rig.Receive(t, "a lookup", asked)
	r.Publish("b", "free", now)
	inbox.Expect("free")
	proxy.Drop(nil)
	r.AwaitState("a", "x", client.StateCancelled)
}

func TestANewConsumerDoesNotLoadTheBlocksAgain(t *testing.T) {
	r := bare(t)
	r.Sidecar(onePartition)
	const tag = "a/b/c/d/e/f"
	read := putKey(r, "block.tag."+tag)
	rig.Equal(t, "the tag is blocked", isTagBlocked(r, tag), true)

	creates := r.Listen(createsMirror + ".>")
	stream := r.Open(cancelStream)
	for name := range stream.ConsumerNames(r.Ctx()).Name() {
		rig.Must(0, stream.DeleteConsumer(r.Ctx(), name))(t)
	}
	putKey(r, "block.tag."+tag+"/g")
	var request struct{ Config natsjs.ConsumerConfig }
	rig.Must(0, json.Unmarshal(creates.Next().Data, &request))(t)
	if request.Config.OptStartSeq <= read {
		t.Errorf("the new consumer starts at %d, although %d was read", request.Config.OptStartSeq, read)
	}
	rig.Equal(t, "the earlier tag is blocked", isTagBlocked(r, tag), true)
	rig.Equal(t, "the later tag is blocked", isTagBlocked(r, tag+"/g"), true)
}
