package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	ballastKeys = "$KV.DELAYER_CONTROL.ballast.*"
	smallBudget = 16 << 20
)

// storeLarge publishes a message of 32 KiB that is due in an hour. Every other message has the tag "odd".
func storeLarge(r *rig.Rig, number int) error {
	msg := rig.Msg("delay.orders.a", "", inHour, "Delayer-Id:"+strconv.Itoa(number))
	if number%2 == 1 {
		msg.Header.Set("Delayer-Tags", "odd")
	}
	msg.Data = randomBytes(32 << 10)
	_, err := r.JS.PublishMsg(r.T.Context(), msg, natsjs.WithRetryAttempts(0))
	return err
}

// fillUntil stores large messages until the status has a problem with some words in it. It returns their number.
func fillUntil(r *rig.Rig, words string) (stored int) {
	r.T.Helper()
	r.Eventually("the status says: "+words, func() bool {
		for storeLarge(r, stored) == nil {
			stored++
		}
		return slices.ContainsFunc(r.Status().Problems, func(p string) bool { return strings.Contains(p, words) })
	})
	return stored
}

func logSubjects(r *rig.Rig) string {
	return strings.Join(r.Open(rig.Log).CachedInfo().Config.Subjects, " ")
}

func TestAClosedLogRefusesAsAFullStreamDoesAndOpensWhenThereIsRoom(t *testing.T) {
	r := bare(t)
	r.SkipsBallast = false
	config := sidecar.Config{Partitions: 2, Subjects: []string{"orders.>", "mail"}, MaxBytes: smallBudget}
	first := r.Sidecar(config)
	open := logSubjects(r)
	rig.Equal(t, "pieces of ballast", len(r.Subjects(controlStream, ballastKeys)), 0)

	stored := fillUntil(r, "stream DELAYER_PAGES has reached its limit")
	r.Eventually("a publisher gets the server's error", func() bool { return api.IsFull(storeLarge(r, stored)) })
	rig.Contains(t, logSubjects(r), "_DELAYER.*.in.orders.>", "_DELAYER.*.in.mail")
	rig.Equal(t, "a cancel", r.Cancel("orders.a", "0"), client.Cancelled)
	// Until the log has been truncated, the doctor may also find that it is full.
	r.Eventually("the doctor's only fault is the full storage", func() bool {
		faults := slices.DeleteFunc(doctorInProcess(r, r.URL).Findings, func(f doctor.Finding) bool {
			return f.Status != doctor.Fault
		})
		return len(faults) == 1 && strings.Contains(faults[0].Text, "storage is full")
	})

	first.Stop()
	rig.Equal(t, "whether nothing answers", errors.Is(storeLarge(r, stored), natsjs.ErrNoStreamResponse), true)
	config.MaxBytes *= 4
	r.Sidecar(config)
	r.Eventually("a schedule is taken", func() bool { return storeLarge(r, stored) == nil })
	rig.Equal(t, "the log's subjects", logSubjects(r), open)
	r.AwaitStatus("all is pending", func(s api.StatusReply) bool { return s.Pending == stored && len(s.Problems) == 0 })
}

// No page is free of pending messages, so the room comes only from rewriting pages.
func TestCancellingEveryOtherMessageOpensTheLog(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1, MaxBytes: smallBudget})
	stored := fillUntil(r, "stream DELAYER_PAGES has reached its limit")
	result := rig.Must(r.Client.CancelTag(r.Ctx(), "orders.a", "odd"))(t)
	rig.Equal(t, "cancelled", result.Cancelled, stored/2)
	r.Eventually("a schedule is taken", func() bool { return storeLarge(r, stored) == nil })
}

// Truncation is what gives publishers room, and it can come many times between two checks of the storage.
func TestThePageStoreAlwaysHasRoomForAFullLog(t *testing.T) {
	r := bare(t)
	s := r.Sidecar(sidecar.Config{Partitions: 1, MaxBytes: smallBudget})
	stored := fillUntil(r, "stream DELAYER_PAGES has reached its limit")
	r.AwaitStatus("the log is read", func(s api.StatusReply) bool { return s.Pending == stored && s.Lag == 0 })
	r.Eventually("the log is empty", func() bool { return r.State(rig.Log).Bytes < 32<<10 })
	rig.Equal(t, "whether a checkpoint was refused", strings.Contains(s.String(), "no checkpoint can be written"), false)
}

func TestBallastIsThereOnceASidecarIsReadyAndLeavesRoomOnASmallServer(t *testing.T) {
	t.Parallel()
	for limit, wantPieces := range map[int64][2]int{1 << 30: {96, 96}, 8 << 20: {24, 32}} {
		r := rig.New(t, func(o *server.Options) { o.JetStreamMaxStore = limit })
		r.Sidecar(sidecar.Config{Partitions: 1})
		r.Eventually("a schedule is taken", func() bool { return storeLarge(r, 0) == nil })
		pieces := len(r.Subjects(controlStream, ballastKeys))
		rig.Equal(t, fmt.Sprint("whether ", pieces, " pieces are right"), pieces >= wantPieces[0] && pieces <= wantPieces[1], true)
	}
}

func TestALoginThatMayNotCloseTheLogIsToldWhichPermissionItNeeds(t *testing.T) {
	t.Parallel()
	const update = "$JS.API.STREAM.UPDATE.DELAYER_LOG"
	denied := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{update}}}
	r := rig.New(t, func(o *server.Options) {
		o.JetStreamMaxStore = 28 << 20
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {Username: "old", Password: "p", Permissions: denied}}
	}, asAdmin)
	first := r.Sidecar(sidecar.Config{Partitions: 1}, nats.UserInfo("old", "p"))
	stored := fillUntil(r, update)
	// The publisher takes the half of the ballast that is given up.
	r.Eventually("the publisher has taken all room", func() bool {
		for storeLarge(r, stored) == nil {
			stored++
		}
		return len(r.Subjects(controlStream, ballastKeys)) == 48
	})
	first.StopIgnoringError()

	r.Sidecar(sidecar.Config{}, asAdmin)
	r.AwaitStatus("all is pending", func(s api.StatusReply) bool { return s.Pending == stored })
	rig.Equal(t, "a cancel", r.Cancel("orders.a", "0"), client.Cancelled)
}
