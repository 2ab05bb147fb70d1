package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// longAgo is the due time of a crowd. Light traffic that is due at once comes due after it.
const longAgo = "Delayer-At:2020-01-01T00:00:00Z"

// releaseCrowd has a message come due on each of so many subjects, and then one on the light subject. The format
// makes a subject from a number. All of them are paused until the sidecar has read them.
func releaseCrowd(r *rig.Rig, format string, count int, light string) {
	r.T.Helper()
	rig.Must(0, r.Client.Pause(r.Ctx(), ">"))(r.T)
	r.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg("delay."+fmt.Sprintf(format, i), "crowd", longAgo, "Delayer-Id:m")
	})
	r.Publish(light, "light", now)
	r.AwaitStatus("the sidecar has read the crowd", func(s api.StatusReply) bool { return s.Pending == count+1 })
	rig.Must(r.Client.Resume(r.Ctx(), ">"))(r.T)
}

// countBeforeLight reads an inbox up to the light message, and returns how many came before it.
func countBeforeLight(inbox *rig.Inbox) int {
	count := 0
	for string(inbox.Next().Data) != "light" {
		count++
	}
	return count
}

func apiRequests(r *rig.Rig) uint64 { return rig.Must(r.JS.AccountInfo(r.Ctx()))(r.T).API.Total }

func TestLightTrafficGoesAheadOfABurstWithASubjectForEachMessage(t *testing.T) {
	const count = 2500
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	r.Stream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}})
	orders := r.Watch("ORDERS")
	r.Publish("orders.light", "the route is known", now)
	orders.Next()
	r.AwaitEmpty()

	releaseCrowd(r, "orders.%d", count, "orders.light")
	if before := countBeforeLight(orders); before > count/2 {
		t.Fatalf("%d of %d messages went ahead of the light one", before, count)
	}
	r.AwaitEmpty()
}

func TestLightTrafficGoesAheadOfCoreSubjectsThatShareAStreamsFirstToken(t *testing.T) {
	const count = 2000
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	r.Stream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"customer.*.orders"}})
	inbox := r.Listen("customer.*.mail")
	requestsBefore := apiRequests(r)

	releaseCrowd(r, "customer.%d.mail", count, "customer.light.mail")
	before := countBeforeLight(inbox)
	if before > count*3/4 {
		t.Fatalf("%d of %d messages went ahead of the light one", before, count)
	}
	for range count - before {
		inbox.Expect("crowd")
	}
	if requests := apiRequests(r) - requestsBefore; requests > count/2 {
		t.Fatalf("%d subjects took %d JetStream requests", count, requests)
	}
}

func TestSubjectsWithNoSubscriberShareOneBudgetAndGetTheirMessagesOnceThereIsOne(t *testing.T) {
	const count, perSecond = 3000, 2000
	r := bare(t)
	proxy := r.Proxy()
	var attempts, beforeLight atomic.Int64
	proxy.Drop(func(subject string) bool {
		if strings.HasPrefix(subject, "gone.") {
			attempts.Add(1)
		} else if subject == "light" {
			beforeLight.Store(attempts.Load())
		}
		return false
	})
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	r.Stream(natsjs.StreamConfig{Name: "LIGHT", Subjects: []string{"light"}})
	light := r.Watch("LIGHT")
	r.Publish("light", "the route is known", now)
	light.Next()
	r.AwaitEmpty()
	requestsBefore := apiRequests(r)

	started := time.Now()
	releaseCrowd(r, "gone.%d", count, "light")
	light.Expect("light")
	if beforeLight.Load() > count/3 {
		t.Fatalf("%d attempts went ahead of the light message", beforeLight.Load())
	}
	r.Eventually("every subject refuses, and has been tried again", func() bool {
		return proxy.Probes() > 2*count && r.Status().Refusing == count
	})
	// A busy machine can only make the attempts fewer. One second of the budget is saved up.
	repeats := proxy.Probes() - count
	if took := time.Since(started); float64(repeats) > perSecond*(took+time.Second).Seconds() {
		t.Fatalf("%d attempts were repeated within %v", repeats, took)
	}
	if requests := apiRequests(r) - requestsBefore; requests > count/2 {
		t.Fatalf("%d subjects took %d JetStream requests", count, requests)
	}

	inbox := r.Listen("gone.*")
	for range count {
		inbox.Expect("crowd")
	}
}

func TestLargeBodiesThatWaitForAServiceStayOutOfMemoryAndHoldUpNothingElse(t *testing.T) {
	// Only one partition has these subjects, so they have a 16th of the instance's room, which is a few of the bodies.
	const count, partitions = 10, 16
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: partitions})
	service := r.Listen("judge")
	apply(r, "name: ask, subjects: [scans.*], timeout: 5m, request: {subject: judge}")
	scans := subjectsOfPartitionZero(t, "scans", count, partitions)
	light := subjectsOfPartitionZero(t, "light", 1, partitions)[0]
	others := r.Listen(light)

	body := strings.Repeat("x", 700_000)
	releaseBacklog(r, "scans.*", count, func(i int) *nats.Msg {
		return rig.Msg("delay."+scans[i], body, longAgo, "Delayer-Id:m")
	})
	first := service.Next()
	var inLine []string
	r.Eventually("some of the subjects are in line", func() bool {
		inLine = slices.DeleteFunc(slices.Clone(scans), func(subject string) bool {
			return !strings.Contains(r.Get(subject, "m").Error, `waits in line for the processors "ask"`)
		})
		return len(inLine) > 0
	})
	r.Publish(light, "light", now)
	others.Expect("light")
	rig.Equal(t, "the cancel of a message in line", r.Cancel(inLine[0], "m"), client.Cancelled)

	const drop = `{"action":"drop"}`
	rig.Must(0, first.Respond([]byte(drop)))(t)
	for range count - 2 {
		rig.Must(0, service.Next().Respond([]byte(drop)))(t)
	}
	r.AwaitEmpty()
}

func TestSubjectsThatWaitForAProcessorLeaveRoomForOtherProcessorsAndForProbes(t *testing.T) {
	const count = 1300
	opened := make(chan struct{})
	waitUntilOpened := swap.ProcessorFunc(func(ctx context.Context, _ *swap.Message) (bool, error) {
		select {
		case <-opened:
		case <-ctx.Done():
		}
		return false, nil
	})
	keepAll := swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { return true, nil })
	processors := &swap.Registry{}
	rig.Must(0, processors.Swap(
		swap.Step{Name: "stuck", Subjects: []string{"jobs.stuck.*"}, Processor: waitUntilOpened, Timeout: 5 * time.Minute},
		swap.Step{Name: "quick", Subjects: []string{"jobs.quick"}, Processor: keepAll},
	))(t)
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1, Processors: processors})
	inbox := r.Listen("jobs.*")

	releaseCrowd(r, "jobs.stuck.%d", count, "jobs.first")
	inbox.Expect("light")
	awaitReason(r, fmt.Sprint("jobs.stuck.", count-100), "m", `waits in line for the processors "stuck"`)
	for _, subject := range []string{"jobs.quick", "jobs.new"} {
		r.Publish(subject, subject, now)
		inbox.Expect(subject)
	}
	close(opened)
	r.AwaitEmpty()
}

func TestMessagesThatWaitForASilentStreamLeaveRoomForOtherTargets(t *testing.T) {
	// Each message takes 4 credits, so that these are more than a partition sends to one stream unanswered.
	const count = 1300
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	r.Stream(natsjs.StreamConfig{Name: "SILENT", Subjects: []string{"silent.*"}})
	inbox := r.Listen("light")
	r.Publish("silent.first", "the route is known", now)
	r.AwaitEmpty()
	proxy.Drop(func(subject string) bool { return strings.HasPrefix(subject, "silent.") })

	body := strings.Repeat("x", 12<<10)
	releaseBacklog(r, "silent.*", count, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.silent.", i), body, longAgo, "Delayer-Id:m")
	})
	awaitReason(r, fmt.Sprint("silent.", count-100), "m", `waits in line for answers from stream "SILENT"`)
	r.Publish("light", "light", now)
	inbox.Expect("light")
}

func TestPagesThatCannotBeReadDoNotHoldUpTheBodiesInMemory(t *testing.T) {
	const onPages, inMemory = 1200, 50
	r := bare(t)
	first := r.Sidecar(sidecar.Config{Partitions: 1, TrimAfter: time.Second})
	rig.Must(0, r.Client.Pause(r.Ctx(), "paged.*"))(t)
	r.PublishAll(onPages, func(i int) *nats.Msg { return rig.Msg(fmt.Sprint("delay.paged.", i), "paged", longAgo, toCore) })
	r.AwaitTruncated()
	first.Stop()

	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, "GET.DELAYER_PAGES") })
	r.Launch(r.Connect(proxy.URL), sidecar.Config{}).AwaitLog("msg=dispatching")
	paged, fresh := r.Listen("paged.*"), r.Listen("fresh.*")
	rig.Must(r.Client.Resume(r.Ctx(), "paged.*"))(t)
	// These are a crowd too, so they do not go as light traffic.
	r.PublishAll(inMemory, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.fresh.", i), "fresh", longAgo, toCore)
	})
	for range inMemory {
		fresh.Expect("fresh")
	}

	proxy.Drop(nil)
	for range onPages {
		paged.Expect("paged")
	}
}

// subjectsOfPartitionZero returns so many subjects with a first token, all of the first partition.
func subjectsOfPartitionZero(t *testing.T, token string, count, partitions int) []string {
	deployment := rig.Must(names.New("", ""))(t)
	var subjects []string
	for i := 0; len(subjects) < count; i++ {
		if subject := fmt.Sprint(token, ".", i); deployment.Partition(subject, partitions) == 0 {
			subjects = append(subjects, subject)
		}
	}
	return subjects
}
