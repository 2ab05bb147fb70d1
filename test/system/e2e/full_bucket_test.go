package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const recordsDropped = "cancel records are being dropped"

// cancelMany stores count cancels, each of which gets a cancel record of about 230 bytes.
func cancelMany(r *rig.Rig, count int) {
	r.T.Helper()
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg("delay.orders", "", fmt.Sprint("Delayer-Cancel:order-", i)) })
	r.Get("orders", "first") // Its reply shows that the sidecar has read them all.
}

// requireBlockHolds requires that a message with the tag is cancelled, and that the next is delivered.
func requireBlockHolds(r *rig.Rig, tag string) {
	r.T.Helper()
	subject := "probe." + nats.NewInbox()[len(nats.InboxPrefix):]
	inbox := r.Listen(subject)
	r.Publish(subject, "blocked", now, "Delayer-Tags:"+tag)
	r.Publish(subject, "free", now)
	inbox.Expect("free")
}

func TestFullStorageKeepsCancelRecordsFromTheRoomOfBlocks(t *testing.T) {
	t.Parallel()
	cancels, limit := 5000, int64(1_000_000)
	if *everyFullCase {
		cancels, limit = 40_000, 8_000_000
	}
	for _, login := range []string{"admin", "no-purge"} {
		t.Run(login, func(t *testing.T) {
			t.Parallel()
			denied := &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.PURGE." + cancelStream}}
			r := rig.New(t, func(o *server.Options) {
				o.Users = []*server.User{
					{Username: "admin", Password: "p"},
					{Username: "no-purge", Password: "p", Permissions: &server.Permissions{Publish: denied}},
				}
			}, asAdmin)
			config := sidecar.Config{Partitions: 2}
			s := r.Sidecar(config, nats.UserInfo(login, "p"))
			r.Publish("orders", "", inHour, "Delayer-Id:first")
			r.Edit(cancelStream, func(c *natsjs.StreamConfig) { c.MaxBytes = limit })
			cancelMany(r, cancels)
			awaitProblem(r, recordsDropped, "max_bytes", "--history")
			s.Stop()
			rig.Equal(t, "the warnings", strings.Count(s.String(), recordsDropped), 1)

			// These take a tenth of the bucket.
			r.PublishAll(int(limit/700), func(i int) *nats.Msg { return rig.Msg(fmt.Sprint("$KV.DELAYER_CANCEL.block.tag.t", i), "x") })
			r.Sidecar(config, nats.UserInfo(login, "p"))
			requireBlockHolds(r, "t7")
			if login == "admin" {
				r.Eventually("the oldest cancel records are gone", func() bool { return r.State(cancelStream).Bytes < uint64(limit/2) })
				r.Cancel("orders", "first")
				r.Eventually("a new cancel has its record", func() bool {
					_, err := r.Bucket().Get(t.Context(), "cancelled.first.orders")
					return err == nil
				})
			}
		})
	}
}

func TestFullStorageStartsWithABucketThatIsFullOfCancelRecords(t *testing.T) {
	r := bare(t)
	config := sidecar.Config{Partitions: 2}
	s := r.Sidecar(config)
	r.Publish("orders", "", inHour, "Delayer-Id:first")
	rig.Must(r.Bucket().PutString(r.Ctx(), "block.tag.early", "x"))(t)
	cancelMany(r, 2000)
	s.Stop()
	r.Edit(cancelStream, func(c *natsjs.StreamConfig) { c.MaxBytes = int64(r.State(cancelStream).Bytes) })

	r.Sidecar(config)
	requireBlockHolds(r, "early")
	r.Eventually("a block is taken", func() bool {
		_, err := r.Bucket().PutString(t.Context(), "block.tag.late", "x")
		return err == nil
	})
	requireBlockHolds(r, "late")
}

func TestFullStorageDeliversWhileBlocksFillTheirBucket(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *rig.Rig{
		"server":  func(t *testing.T) *rig.Rig { return rig.New(t, nil) },
		"cluster": clusterWithLittleStorage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			config := sidecar.Config{Partitions: 1}
			s := r.Sidecar(config)
			r.Edit(cancelStream, func(c *natsjs.StreamConfig) { c.MaxBytes = 20_000 })
			blocks := 0
			fill := func() {
				for {
					_, err := r.JS.Publish(r.Ctx(), fmt.Sprint("$KV.DELAYER_CANCEL.block.tag.t", blocks), nil)
					if api.IsFull(err) {
						return
					}
					rig.Must(0, err)(t)
					blocks++
				}
			}
			fill()
			requireBlockHolds(r, fmt.Sprint("t", blocks-1))
			s.Stop()
			fill()
			r.Sidecar(config)
			fill()
			requireBlockHolds(r, fmt.Sprint("t", blocks-1))

			awaitProblem(r, "DELAYER_CANCEL is nearly full", "delayer unblock")
			doctorInProcess(r, r.URL).has(doctor.Fault, "limits", cancelStream, "nearly full")
			_, err := r.Client.BlockTag(r.Ctx(), "more")
			rig.Contains(t, fmt.Sprint(err), "no room", "delayer unblock")
			lifted := rig.Must(r.Client.UnblockTag(r.Ctx(), "t0"))(t)
			rig.Equal(t, "the lifted keys", fmt.Sprint(lifted), "[block.tag.t0]")
			inbox := r.Listen("lifted")
			r.Publish("lifted", "free", now, "Delayer-Tags:t0")
			inbox.Expect("free")
		})
	}
}
