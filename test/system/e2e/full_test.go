package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// fullStory says what the sidecars do while a publisher fills the storage.
type fullStory struct {
	name string
	// before, if set, ends the sidecar before the first publish. whenFull ends it once the storage is full.
	// In both cases a new sidecar starts on full storage.
	before, whenFull os.Signal
	twoSidecars      bool
}

var fullStories = []fullStory{
	{name: "up"},
	{name: "stopped", before: syscall.SIGTERM},
	{name: "killed", before: syscall.SIGKILL},
	{name: "restarted", whenFull: syscall.SIGTERM},
	{name: "two", twoSidecars: true},
}

func TestFullStorageDeliversToAPublisherThatKeepsTrying(t *testing.T) {
	t.Parallel()
	inCI := []string{"server/up/8192B_on_1", "account/stopped/8192B_on_200", "max-bytes/stopped/8192B_on_1"}
	for _, limit := range storageLimits {
		for i, story := range fullStories {
			shapes := []floodShape{largeOnOne, largeOnMany, tinyOnOne, tinyOnMany}
			// Only the first two stories have every shape, and only on a single server.
			if i >= 2 || limit == clusterLimit {
				shapes = []floodShape{largeOnMany}
			}
			for _, shape := range shapes {
				name := fmt.Sprint(limit, "/", story.name, "/", shape)
				t.Run(name, func(t *testing.T) { keepTrying(newFullRig(t, limit, slices.Contains(inCI, name)), story, shape) })
			}
		}
	}
}

func keepTrying(f *fullRig, story fullStory, shape floodShape) {
	first := f.serve()
	if story.twoSidecars {
		f.serve()
		f.AwaitPartitionCounts(8, 8)
	}
	if story.before != nil {
		f.end(first, story.before)
	}
	publisher := f.flood("delay.due", shape, "Delayer-In:1s")
	publisher.awaitFull()
	if story.whenFull != nil {
		f.end(first, story.whenFull)
	}
	if story.before != nil || story.whenFull != nil {
		f.Serve(f.flags...)
	}

	publisher.awaitDelivered()
	// This is more than could be left over, so the room has come back.
	publisher.awaitTaken(shape.filling() / 2)
	publisher.finish()
	f.AwaitStatus("nothing is pending", func(s api.StatusReply) bool { return s.Pending == 0 && s.Lag == 0 })
	f.awaitScheduleTaken()
}

// awaitScheduleTaken waits until a message is taken and delivered.
func (f *fullRig) awaitScheduleTaken() {
	f.T.Helper()
	inbox := f.Listen("afterwards")
	f.Eventually("a schedule is taken", func() bool {
		_, err := f.JS.PublishMsg(f.T.Context(), rig.Msg("delay.afterwards", "taken", now))
		return err == nil
	})
	inbox.Expect("taken")
}

// Each delivery frees almost nothing, and needs a barrier and records of its own.
func TestFullStorageDeliversTheFewMessagesThatComeDue(t *testing.T) {
	t.Parallel()
	const interval = 100 * time.Millisecond
	for _, limit := range storageLimits {
		t.Run(string(limit), func(t *testing.T) {
			f := newFullRig(t, limit, false)
			sidecar := f.serve()
			inbox := f.Listen("tick")
			start := time.Now()
			dueOf := func(i int) time.Time { return start.Add(time.Duration(i) * interval) }
			f.PublishAll(3000, func(i int) *nats.Msg { return rig.Msg("delay.tick", strconv.Itoa(i), rig.At(dueOf(i))) })
			next := 0
			expectFor := func(span time.Duration) {
				for end := time.Now().Add(span); dueOf(next).Before(end); next++ {
					inbox.Expect(strconv.Itoa(next))
				}
			}

			f.flood("delay.due", largeOnMany, inHour).awaitFull()
			// These take whatever room is too small for a large message.
			f.flood("delay.due.small", tinyOnMany, inHour).awaitFull()
			expectFor(100 * interval)
			f.end(sidecar, syscall.SIGTERM)
			f.serve()
			expectFor(30 * interval)
		})
	}
}

func TestFullStorageTakesASourceWhoseOriginHasMoreThanFits(t *testing.T) {
	t.Parallel()
	if !hasSources {
		t.Skip("sources need nats-server 2.15")
	}
	for _, limit := range storageLimits {
		for _, story := range fullStories[:2] {
			t.Run(fmt.Sprint(limit, "/", story.name), func(t *testing.T) {
				f := newFullRig(t, limit, false)
				f.Stream(natsjs.StreamConfig{Name: "EVENTS", Subjects: []string{"later.>"}, Storage: natsjs.MemoryStorage})
				f.flags = append(f.flags, "--source=EVENTS:later.>=due.> delay=3s")
				if limit == clusterLimit {
					// A cluster lets a source's backlog run past the account's limit by more than the ballast.
					f.flags = append(f.flags, fmt.Sprint("--max-bytes=", storageBytes))
				}
				sidecar := f.serve()
				if story.before != nil {
					f.end(sidecar, story.before)
				}
				publisher := f.flood("later", largeOnMany)
				publisher.awaitTaken(2 * largeOnMany.filling())
				publisher.stop()
				if story.before != nil {
					f.Serve(f.flags...)
				}
				publisher.finish()
				f.awaitScheduleTaken()
			})
		}
	}
}

func TestFullStorageRefusesSchedulesButNotCancels(t *testing.T) {
	t.Parallel()
	for _, limit := range storageLimits {
		t.Run(string(limit), func(t *testing.T) {
			f := newFullRig(t, limit, limit == ownLimit || limit == accountLimit)
			f.serve()
			for _, id := range []string{"client", "command", "request", "blocked"} {
				f.Publish("orders", "", inHour, "Delayer-Id:"+id)
			}
			publisher := f.flood("delay.due", largeOnOne, inHour, "Delayer-Tags:flood")
			publisher.awaitFull()

			f.requireScheduleRefused()
			f.requireFullIsReported()
			f.requireCancelsTaken()
			if limit == ownLimit {
				f.CLI(0, "block", "orders", "blocked")
				rig.Must(f.Bucket().PutString(f.Ctx(), "block.tag.raw", "blocked"))(t)
				rig.Contains(t, f.Get("orders", "blocked").BlockedBy, "block.id.blocked")
			}

			f.Eventually("the flood is cancelled", func() bool {
				_, err := f.Client.CancelTag(t.Context(), "due.0", "flood")
				return err == nil
			})
			publisher.awaitTaken(len(publisher.acknowledged()) / 2)
		})
	}
}

// requireScheduleRefused requires that a request to schedule gets an error that says what is wrong.
func (f *fullRig) requireScheduleRefused() {
	f.T.Helper()
	var refusal *api.Error
	f.Eventually("a request to schedule is refused", func() bool {
		request := api.ScheduleRequest{When: api.When{In: "1h"}, BodyBase64: randomBytes(16 << 10)}
		_, err := api.Call[client.Message](f.Ctx(), f.Conn, "delayer.api.schedule.orders", request)
		return errors.As(err, &refusal)
	})
	f.requireSaysFull(refusal)
}

func (f *fullRig) requireSaysFull(refusal *api.Error) {
	f.T.Helper()
	rig.Equal(f.T, "the status of: "+refusal.Text, refusal.Status, api.Unavailable)
	rig.Equal(f.T, "the code of: "+refusal.Text, refusal.Code, api.LogFull)
	rig.Contains(f.T, refusal.Text, "full", "raise")
}

func (f *fullRig) requireFullIsReported() {
	f.T.Helper()
	saysFull := func(text string) bool { return strings.Contains(text, "full") }
	f.AwaitStatus("the status says that the storage is full", func(s api.StatusReply) bool {
		return slices.ContainsFunc(s.Problems, saysFull)
	})
	findings := doctorInProcess(f.Rig, f.URL).Findings
	named := slices.ContainsFunc(findings, func(finding doctor.Finding) bool {
		return saysFull(finding.Text) && finding.Fix != ""
	})
	rig.Equal(f.T, fmt.Sprintf("whether the doctor names it in %+v", findings), named, true)
}

// requireCancelsTaken cancels a message in each way that gets an answer. Without --max-bytes, the answer
// may be that the storage is full.
func (f *fullRig) requireCancelsTaken() {
	t := f.T
	t.Helper()
	mayRefuse := f.limit != ownLimit
	requireOutcome := func(id string, cancelled bool, answer string) {
		t.Helper()
		if strings.Contains(answer, "stored and will apply") {
			// The partition was still waiting for room for a checkpoint.
			f.Eventually("the cancel applies", func() bool {
				m, err := f.Client.Get(f.Ctx(), "orders", id)
				return err == nil && m.State == client.StateCancelled
			})
			return
		}
		want := client.StateCancelled
		if mayRefuse && !cancelled {
			rig.Contains(t, answer, "full")
			want = client.StatePending
		}
		rig.Equal(t, "the state after the answer "+answer, f.Get("orders", id).State, want)
		rig.Equal(t, "whether it is cancelled by the answer "+answer, cancelled, want == client.StateCancelled)
	}

	result, err := f.Client.Cancel(f.Ctx(), "orders", "client")
	requireOutcome("client", result == client.Cancelled, fmt.Sprint(result, err))

	command := rig.Run(t, rig.Command(t, nil, "cancel", "orders", "command", "-s", f.URL, "--timeout=1m"))
	requireOutcome("command", command.Exit == 0, command.Out+command.Err)

	reply, err := api.Call[api.Reply](f.Ctx(), f.Conn, "delayer.api.cancel.orders", api.CancelRequest{ID: "request"})
	var refusal *api.Error
	if errors.As(err, &refusal) && refusal.Status != api.Unconfirmed {
		f.requireSaysFull(refusal)
	}
	requireOutcome("request", reply.Result == api.Cancelled, fmt.Sprint(reply.Result, err))
}
