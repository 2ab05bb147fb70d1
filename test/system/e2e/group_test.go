package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

var jobs = natsjs.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.*"}, SubjectTransform: &natsjs.SubjectTransformConfig{
	Source: "jobs.*", Destination: "jobs.{{partition(2,1)}}.{{wildcard(1)}}",
}}

// job is a subject that the stream JOBS puts into partition 1.
const job = "jobs.b"

// member is a member of the group "workers" in this process. Its events are those of partition 1:
// "assigned", "revoked", "lost", or a message's body and delivery count, such as "slow/1".
type member struct {
	t      *testing.T
	events chan string
	done   chan error
}

// join starts a member on the server at url. It runs until the test ends.
func join(r *rig.Rig, url string, config assign.GroupConfig) *member {
	m := &member{t: r.T, events: make(chan string, 10_000), done: make(chan error, 1)}
	note := func(event string) func(int) {
		return func(partition int) {
			if partition == 1 {
				m.events <- event
			}
		}
	}
	handle := config.Handle
	config.Name = " Workers"
	config.Logger = slog.New(slog.DiscardHandler)
	config.OnAssigned = note("assigned")
	config.OnRevoked = note("revoked")
	config.OnLost = note("lost")
	config.Handle = func(ctx context.Context, msg *assign.Message) error {
		m.events <- fmt.Sprintf("%s/%d", msg.Data, msg.Deliveries)
		if handle != nil {
			return handle(ctx, msg)
		}
		return nil
	}
	group := rig.Must(assign.NewGroup(rig.Must(natsjs.New(r.Connect(url)))(r.T), config))(r.T)
	var running sync.WaitGroup
	running.Go(func() { m.done <- group.Run(r.T.Context()) })
	r.T.Cleanup(running.Wait)
	return m
}

// expect requires the next events of partition 1.
func (m *member) expect(events ...string) {
	m.t.Helper()
	for _, event := range events {
		rig.Equal(m.t, "event", rig.Receive(m.t, event, m.events), event)
	}
}

func publishJob(r *rig.Rig, body string, headers ...string) {
	rig.Must(r.JS.PublishMsg(r.Ctx(), rig.Msg(job, body, headers...)))(r.T)
}

// holdingUntil returns a handler that blocks until finish is closed or the test ends.
func holdingUntil(t *testing.T, finish <-chan struct{}) func(context.Context, *assign.Message) error {
	return func(context.Context, *assign.Message) error {
		select {
		case <-finish:
		case <-t.Context().Done():
		}
		return nil
	}
}

func TestAMoveWaitsForTheRunningHandlerAndPassesOnTheBacklog(t *testing.T) {
	r := bare(t)
	finish := make(chan struct{})
	r.Stream(jobs)
	var backlog []string
	publishJob(r, "slow")
	for i := range 200 {
		publishJob(r, strconv.Itoa(i))
		backlog = append(backlog, strconv.Itoa(i)+"/1")
	}
	first := join(r, r.URL, assign.GroupConfig{Stream: "JOBS", Handle: holdingUntil(t, finish)})
	first.expect("assigned", "slow/1")
	began := time.Now()
	second := join(r, r.URL, assign.GroupConfig{})
	r.Eventually("the move waits", func() bool {
		return strings.Contains(r.CLI(0, "assign", "show", "--group", "WORKERS"), "finishing the messages that it has started")
	})
	rig.SleepUntil(began.Add(5 * time.Second)) // longer than the server waits for an acknowledgement
	rig.Equal(t, "the next owner's events", len(second.events), 0)
	rig.Equal(t, "deliveries", rig.Must(r.JS.Consumer(r.Ctx(), "JOBS", "workers-1"))(t).CachedInfo().NumRedelivered, 0)
	close(finish)
	first.expect("revoked")
	second.expect("assigned")
	second.expect(backlog...)
}

func TestAMemberThatIsDisconnectedStopsBeforeItsMessageIsRedelivered(t *testing.T) {
	r := bare(t)
	r.Stream(jobs)
	proxy := r.Proxy()
	blockOnRunning := func(ctx context.Context, m *assign.Message) error {
		if string(m.Data) == "running" {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	disconnected := join(r, proxy.URL, assign.GroupConfig{Stream: "JOBS", InstanceIndexes: []int{1}, Handle: blockOnRunning})
	disconnected.expect("assigned")
	other := join(r, r.URL, assign.GroupConfig{})
	r.Fleet("workers").AwaitPartitionCounts(1, 1)
	publishJob(r, "running")
	publishJob(r, "behind")
	disconnected.expect("running/1")
	proxy.Hold()
	other.expect("assigned")
	rig.Equal(t, "events of the disconnected member by then", len(disconnected.events), 1)
	disconnected.expect("lost")
	other.expect("running/2", "behind/1")

	proxy.Release()
	other.expect("revoked")
	publishJob(r, "back")
	disconnected.expect("assigned", "back/1")
}

func TestAFailingHandlerKeepsTheOrderAndHoldsUpNoMove(t *testing.T) {
	r := bare(t)
	r.Stream(jobs)
	publishJob(r, "", "Status:408") // a client could mistake this for a status message of the server
	publishJob(r, "hard")
	publishJob(r, "last")
	first := join(r, r.URL, assign.GroupConfig{Stream: "JOBS", Handle: func(_ context.Context, m *assign.Message) error {
		if string(m.Data) == "hard" {
			return errors.New("not now")
		}
		return nil
	}})
	first.expect("assigned", "/1", "hard/1", "hard/2")
	join(r, r.URL, assign.GroupConfig{}).expect("assigned", "hard/2", "last/1")
}

func TestALostAcknowledgementRepeatsNothing(t *testing.T) {
	r := bare(t)
	r.Stream(jobs)
	proxy := r.Proxy()
	first := join(r, proxy.URL, assign.GroupConfig{Stream: "JOBS"})
	first.expect("assigned")
	dropNext := func() chan struct{} {
		dropped := make(chan struct{})
		left := 1
		proxy.Drop(func(subject string) bool {
			if !strings.HasPrefix(subject, "$JS.ACK.") || left == 0 {
				return false
			}
			left--
			close(dropped)
			return true
		})
		return dropped
	}
	dropNext()
	publishJob(r, "a")
	publishJob(r, "b")
	first.expect("a/1", "b/1")
	r.Eventually("both are acknowledged", func() bool {
		return rig.Must(r.JS.Consumer(r.Ctx(), "JOBS", "workers-1"))(t).CachedInfo().AckFloor.Stream == 2
	})

	dropped := dropNext()
	publishJob(r, "c")
	rig.Receive(t, "the acknowledgement", dropped)
	second := join(r, r.URL, assign.GroupConfig{})
	first.expect("c/1", "revoked")
	publishJob(r, "d")
	second.expect("assigned", "d/1")
}

func TestAGroupScalesUpAndDownManyTimesAndOutlivesTheServer(t *testing.T) {
	r := bare(t)
	config := jobs
	config.Retention = natsjs.WorkQueuePolicy
	r.Stream(config)
	const count = 3000
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg(job, strconv.Itoa(i)) })
	handled := make(chan string, 2*count)
	for range 2 {
		join(r, r.URL, assign.GroupConfig{Stream: "JOBS", Handle: func(_ context.Context, m *assign.Message) error {
			handled <- string(m.Data)
			return nil
		}})
	}
	r.Fleet("workers").AwaitPartitionCounts(1, 1)
	for i := range count {
		rig.Equal(t, "the next job", rig.Receive(t, "a job", handled), strconv.Itoa(i))
		if i%100 == 0 {
			r.Fleet("workers").Change(assignment.Scale{Count: 1 + i/100%2})
		}
	}
	r.Eventually("the queue is empty", func() bool { return r.State("JOBS").Msgs == 0 })
	r.Server.Stop()
	r.StartServer()
	publishJob(r, "after")
	rig.Equal(t, "the next job", rig.Receive(t, "a job", handled), "after")
}

func TestAGroupThatWouldMissMessagesIsRefused(t *testing.T) {
	r := bare(t)
	stream := r.Stream(jobs)
	r.Stream(orders)
	refused := func(config assign.GroupConfig, says string) {
		t.Helper()
		rig.Contains(t, fmt.Sprint(rig.Receive(t, "a refusal", join(r, r.URL, config).done)), says)
	}
	refused(assign.GroupConfig{}, "has not run before")
	refused(assign.GroupConfig{Stream: "jobs"}, `no stream "jobs"`)
	refused(assign.GroupConfig{Stream: "ORDERS"}, "give both the subject")
	refused(assign.GroupConfig{Stream: "ORDERS", Subject: "order.{Partition}.>", Partitions: 2}, "matches nothing")
	refused(assign.GroupConfig{Stream: "JOBS", Partitions: 1}, "makes 2")
	refused(assign.GroupConfig{Stream: "JOBS", InstanceIndexes: []int{2}}, "use 0 to 1")
	rig.Must(stream.CreateConsumer(r.Ctx(), natsjs.ConsumerConfig{Durable: "workers-1", FilterSubject: "jobs.1.*"}))(t)
	refused(assign.GroupConfig{Stream: "JOBS"}, "max_ack_pending is 1000 and must be 1")
	rig.Must(0, stream.DeleteConsumer(r.Ctx(), "workers-1"))(t)

	running := join(r, r.URL, assign.GroupConfig{Stream: "JOBS"})
	running.expect("assigned")
	refused(assign.GroupConfig{Stream: "ORDERS", Subject: "orders.{partition}"},
		"the group reads 2 partitions of jobs.{partition}.* on stream JOBS")
	rig.Must(0, stream.DeleteConsumer(r.Ctx(), "workers-1"))(t)
	rig.Contains(t, fmt.Sprint(rig.Receive(t, "a failure", running.done)), "consumer workers-1 of stream JOBS was deleted")
}

func TestConsumePrintsAsTextAndTakesNoMoreThanItPrints(t *testing.T) {
	r := bare(t)
	r.Stream(jobs)
	for _, body := range []string{"one\x1b[2J", "two", "three"} {
		publishJob(r, body)
	}
	rig.Contains(t, r.CLI(1, "consume", "JOBS"), "give --group")
	rig.Contains(t, r.CLI(1, "consume", "JOBS", "--group", "g", "--subject", "jobs.*.*"), "one token that is {partition}")
	rig.Contains(t, r.CLI(1, "assign", "show", "--group", "g"), "no member of group")
	rig.Contains(t, r.CLI(0, "consume", "JOBS", "--group", "g", "--count", "1"), `[1] #1 jobs.1.b  one\x1b[2J`)
	rig.Contains(t, r.CLI(0, "consume", "--group", "G", "--count", "1", "--json"),
		`{"partition":1,"seq":2,`, `"subject":"jobs.1.b","body":"two"}`)

	p := rig.Spawn(t, rig.Command(t, nil, "consume", "-s", r.URL, "--group", "g", "--http", "127.0.0.1:0"))
	p.AwaitLog("three")
	r.CLI(0, "assign", "scale", "2", "--group", "g")
	rig.Contains(t, reconfigure(t, p, "1"), "200 ", `"indexes":[1]`)
	terminate(t, p)
}

func TestAMoveEndsIfItsDurableIsDeleted(t *testing.T) {
	r := bare(t)
	finish := make(chan struct{})
	stream := r.Stream(jobs)
	publishJob(r, "slow")
	first := join(r, r.URL, assign.GroupConfig{Stream: "JOBS", Handle: holdingUntil(t, finish)})
	first.expect("assigned", "slow/1")
	join(r, r.URL, assign.GroupConfig{})
	r.Eventually("the move waits", func() bool {
		return strings.Contains(r.CLI(0, "assign", "show", "--group", "workers"), "finishing")
	})
	rig.Must(0, stream.DeleteConsumer(r.Ctx(), "workers-1"))(t)
	close(finish)
	rig.Contains(t, fmt.Sprint(rig.Receive(t, "a failure", first.done)), "was deleted")
}
