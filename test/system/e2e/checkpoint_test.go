package e2e

import (
	"crypto/rand"
	"encoding/hex"
	mathrand "math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// trimming configures a sidecar with one partition that truncates its log as soon as it can.
var trimming = sidecar.Config{Partitions: 1, TrimAfter: time.Millisecond, InstanceIndexes: []int{0}}

// bodyOf returns the body of message i. It differs for each message, and hardly compresses.
func bodyOf(i, size int) string {
	body := make([]byte, size)
	_, _ = mathrand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(body)
	return string(body)
}

// schedule publishes a message for each number in [from, to), with a body of the given size. The
// messages are for the subject "a" and are due in an hour.
func schedule(r *rig.Rig, from, to, size int) {
	r.T.Helper()
	r.PublishAll(to-from, func(i int) *nats.Msg {
		return rig.Msg("delay.a", bodyOf(from+i, size), inHour, "Delayer-Id:"+strconv.Itoa(from+i), "Mine:"+strconv.Itoa(from+i))
	})
}

// deliverAndCheck moves the numbered messages to now, and requires that each is delivered with its
// header and its whole body.
func deliverAndCheck(r *rig.Rig, size int, numbers ...int) {
	r.T.Helper()
	inbox := r.Listen("a")
	for _, i := range numbers {
		r.Publish("a", "", now, "Delayer-Move:"+strconv.Itoa(i))
		if msg := inbox.Next(); msg.Header.Get("Mine") != strconv.Itoa(i) || string(msg.Data) != bodyOf(i, size) {
			r.T.Fatalf("want message %d, got the headers %v and a body of %d bytes", i, msg.Header, len(msg.Data))
		}
	}
}

func upTo(count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func TestAStartAfterTruncationRestoresAllStateAndReadsNoBodies(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{TrimAfter: time.Millisecond})
	schedule(r, 0, 50, 5000)
	r.Publish("b", "tagged", inHour, "Delayer-Tags:red")
	rig.Equal(t, "cancel", r.Cancel("a", "49", client.Hold(time.Hour)), client.Cancelled)
	r.AwaitTruncated()
	first.Stop()
	r.Server.Stop()
	r.StartServer()

	bodiesRead := r.Reads(rig.Pages)
	r.Sidecar(sidecar.Config{})
	rig.Equal(t, "pending", r.Status().Pending, 50)
	rig.Equal(t, "the cancel again", r.Cancel("a", "49"), client.Cancelled)
	schedule(r, 49, 50, 1)
	rig.Equal(t, "the message that the hold cancelled", r.Get("a", "49").State, client.StateCancelled)
	rig.Equal(t, "cancelled by tag", rig.Must(r.Client.CancelTag(r.Ctx(), "", "red"))(t).Cancelled, 1)
	rig.Equal(t, "pages of bodies read", bodiesRead(), 0)
	deliverAndCheck(r, 5000, upTo(49)...)
	if bodiesRead() == 0 {
		t.Fatal("no body page was read for the deliveries")
	}
}

func TestDiskUseFallsOnceMessagesHaveEnded(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 4, TrimAfter: time.Millisecond, History: time.Second})
	schedule(r, 0, 300, 5000)
	r.AwaitTruncated()
	if stored := r.State(rig.Pages).Bytes; stored < 300*5000 {
		t.Fatalf("the pages have %d bytes", stored)
	}
	deliverAndCheck(r, 5000, upTo(300)...)
	r.Eventually("the streams are nearly empty", func() bool {
		return r.State(rig.Pages).Bytes == 0 && r.State(rig.Index).Bytes+r.State(rig.Log).Bytes < 4000
	})
}

func TestTheLargestMessageAndManyRowsFitOnPages(t *testing.T) {
	t.Parallel()
	const maxPayload = 32 << 10
	const size = 24<<10 - 200
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = maxPayload })
	r.Sidecar(trimming).Stop()
	schedule(r, 0, 3, size)
	r.PublishAll(500, func(int) *nats.Msg {
		id := make([]byte, 128)
		_, _ = rand.Read(id)
		return rig.Msg("delay.b", "", inHour, "Delayer-Id:"+hex.EncodeToString(id))
	})
	first := r.Sidecar(trimming)
	r.AwaitTruncated()
	first.Stop()
	r.Sidecar(trimming)
	deliverAndCheck(r, size, 0, 1, 2)
	rig.Equal(t, "problems", len(r.Status().Problems), 0)
	r.Eventually("the rest is pending", func() bool { return r.Status().Pending == 500 })
}

func TestAStandbyFollowsThroughTruncationsAndTakesOverWithTheBodies(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(trimming)
	second := r.Launch(r.Connect(r.URL), trimming)
	second.AwaitLog("standing by")
	for round := range 3 {
		schedule(r, 20*round, 20*round+20, 9000)
		r.AwaitTruncated()
	}
	first.Stop()
	second.AwaitLog("msg=dispatching")
	deliverAndCheck(r, 9000, upTo(60)...)
	if strings.Contains(second.String(), "level=WARN") {
		t.Fatal("the standby logged a warning, so it had to start again")
	}
}

// The instance's consumer would skip the truncated part of the log without any error.
func TestAnInstanceThatWasDisconnectedDuringATruncationMissesNothing(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(trimming)
	proxy := r.Proxy()
	away := r.Launch(r.Connect(proxy.URL), trimming)
	away.AwaitLog("standing by")
	schedule(r, 0, 2, 10)
	r.AwaitTruncated()

	proxy.Sever()
	r.Publish("a", "", "Delayer-Cancel:0")
	schedule(r, 2, 3, 10)
	r.AwaitTruncated()
	first.Stop()
	proxy.Release()
	away.AwaitLog("msg=dispatching")
	rig.Equal(t, "the message that was cancelled meanwhile", r.Get("a", "0").State, client.StateCancelled)
	deliverAndCheck(r, 10, 1, 2)
}

func TestACrashAtEachStepOfACheckpointAMergeAndATruncationLosesNothing(t *testing.T) {
	t.Parallel()
	steps := map[string]bool{}
	for count := 1; ; count++ {
		step := ""
		passed := t.Run(strconv.Itoa(count), func(t *testing.T) { step = crashAfter(t, count, storingSteps...) })
		if !passed {
			return
		}
		if step == "" {
			break
		}
		steps[step] = true
	}
	// Body pages and index pages are written concurrently, so the loop above may have missed a kind
	// of step.
	for _, kind := range storingSteps {
		if !steps[kind] {
			t.Run(kind, func(t *testing.T) {
				if step := crashAfter(t, 1, kind); step != "" {
					steps[step] = true
				}
			})
		}
	}
	rig.Equal(t, "kinds of step", len(steps), len(storingSteps))
}

// storingSteps are the kinds of write and purge that a checkpoint and a truncation make. Each is a
// part of the subject that the sidecar publishes to.
var storingSteps = []string{".body.", ".index.", ".manifest", "PURGE." + rig.Index, "PURGE." + rig.Pages, "PURGE." + rig.Log}

// crashAfter disconnects and stops a sidecar after it has made count steps of the given kinds, and
// requires that the next sidecar loses nothing. It returns the kind of the last step, or "" if the
// sidecar finished in fewer steps.
func crashAfter(t *testing.T, count int, kinds ...string) (step string) {
	const size = 30_000
	r := rig.New(t, nil)
	first := r.Sidecar(sidecar.Config{Partitions: 1})
	schedule(r, 0, 12, size)
	r.Get("a", "11")
	first.Stop()
	for i := 2; i < 12; i++ {
		r.Publish("a", "", "Delayer-Cancel:"+strconv.Itoa(i))
	}
	schedule(r, 12, 14, size)
	r.Publish("a", "", "Delayer-Move:1", "Delayer-At:2099-01-01T00:00:00Z")

	proxy := r.Proxy()
	crashed := wait.NewSignal()
	proxy.SeverAfter(func(subject string) bool {
		for _, kind := range kinds {
			if strings.Contains(subject, kind) && !strings.Contains(subject, ".GET.") {
				count--
				if count == 0 {
					step = kind
					crashed.Raise()
				}
			}
		}
		return count == 0
	})
	crashing := r.Launch(r.Connect(proxy.URL), trimming)
	r.Eventually("the sidecar has crashed or truncated the log", func() bool {
		return len(crashed) > 0 || r.State(rig.Log).FirstSeq > 12
	})
	proxy.Sever()
	crashing.Stop()
	r.DeleteLeases()

	r.Sidecar(trimming)
	status := r.Status()
	rig.Equal(t, "pending, and problems", [2]int{status.Pending, len(status.Problems)}, [2]int{4, 0})
	rig.Equal(t, "the year of the moved message", r.Get("a", "1").Due.Year(), 2099)
	for i := 2; i < 12; i++ {
		rig.Equal(t, "the cancelled message", r.Get("a", strconv.Itoa(i)).State, client.StateCancelled)
		rig.Equal(t, "its cancel record", awaitRecord(r, "cancelled."+strconv.Itoa(i)+".a").Result, "cancelled")
	}
	deliverAndCheck(r, size, 0, 1, 12, 13)
	r.Eventually("the pages that the crash left behind are deleted too", func() bool { return r.State(rig.Pages).Msgs == 0 })
	return step
}

// When the log is near its limit, one partition is truncated on its own. The last message that the
// disconnected instance read is then still in the log, and the gap comes after that message.
func TestAnInstanceThatWasDisconnectedWhileRoomWasMadeMissesNothing(t *testing.T) {
	r := bare(t)
	index := names.Deployment{Prefix: "delay"}.Partition("a", 2)
	proxy := r.Proxy()
	// The standby never finds its own presence, so the others go by its lease while it is disconnected.
	proxy.Rewrite(func(line []byte) []byte {
		return []byte(strings.ReplaceAll(string(line), `"sub":"_DELAYER.presence.`, `"sub":"_DELAYER.absences.`))
	})
	noPurgeProxy := r.Proxy()
	noPurgeProxy.Drop(func(subject string) bool { return strings.Contains(subject, "PURGE") })
	other := r.Sidecar(sidecar.Config{Partitions: 2, InstanceIndexes: []int{index}, InstanceCount: 2})
	neverPurges := r.Launch(r.Connect(noPurgeProxy.URL), sidecar.Config{InstanceIndexes: []int{1 - index}})
	r.AwaitPartitionCounts(1, 1)
	r.Launch(r.Connect(proxy.URL), sidecar.Config{InstanceIndexes: []int{0, 1}})
	r.Eventually("each instance has one consumer", func() bool { return r.State(rig.Log).Consumers == 3 })
	schedule(r, 0, 2, 10)
	// These messages stay in the log. The log is therefore still near its limit if a checkpoint
	// from before the cancel makes room first.
	r.PublishAll(200, func(int) *nats.Msg { return rig.Msg("delay.b", "", inHour) })
	r.Publish("b", "in the other partition", inHour, "Delayer-Id:y")
	// Some of these requests reach the standby, which answers only once it has read that far.
	for range 20 {
		r.Get("b", "y")
	}

	// The standby must keep its lease. Otherwise the new assignment would make it load everything
	// again anyway.
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, "CONSUMER.CREATE."+rig.Log) })
	proxy.Sever()
	proxy.Release()
	cancel := r.Publish("a", "", "Delayer-Cancel:0")
	schedule(r, 2, 3, 10)
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxMsgs = int64(r.State(rig.Log).Msgs) + 20 })
	r.Eventually("the cancel is removed from the log", func() bool {
		_, err := r.Open(rig.Log).GetMsg(r.Ctx(), cancel)
		return err != nil
	})
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxMsgs = -1 })
	proxy.Drop(nil)
	noPurgeProxy.Sever()
	neverPurges.Stop()
	other.Stop()
	r.DeleteLeases()
	r.AwaitState("a", "0", client.StateCancelled)
	deliverAndCheck(r, 10, 1, 2)
}

func TestACheckpointDuringManyCancelsLosesNoCancelRecord(t *testing.T) {
	const count = 8000
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay.a", "", "Delayer-Cancel:"+strconv.Itoa(i)) })
	schedule(r, 0, 12, 400_000) // enough to force a checkpoint
	proxy := r.Proxy()
	crashed := wait.NewSignal()
	proxy.SeverAfter(func(subject string) bool {
		if subject == manifests {
			crashed.Raise()
		}
		return subject == manifests
	})
	crashing := r.Launch(r.Connect(proxy.URL), sidecar.Config{})
	rig.Receive(t, "the checkpoint", crashed)
	crashing.Stop()
	r.DeleteLeases()
	// A stop writes only as many records as it has time for, and leaves the rest to the next owner.
	r.Sidecar(sidecar.Config{}).Stop()
	r.Sidecar(sidecar.Config{})
	r.Eventually("every cancel record", func() bool {
		return len(r.Subjects("KV_DELAYER_CANCEL", "$KV.DELAYER_CANCEL.cancelled.>")) == count
	})
}
