package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func jobByReply(i int) *nats.Msg {
	return rig.Msg("delay.jobs", strconv.Itoa(i), "Delayer-In:0s", "Delayer-Id:"+strconv.Itoa(i), byReply)
}

func TestAMessageThatASubscriberAlwaysFailsOnIsTheOnlyDeadLetter(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{RetryFor: 300 * time.Millisecond})
	rig.Must(r.Conn.Subscribe("jobs", func(msg *nats.Msg) {
		if string(msg.Data) == "0" {
			_ = msg.Respond([]byte("-NAK"))
		} else {
			_ = msg.Respond(nil)
		}
	}))(t)
	releaseBacklog(r, "jobs", 20, jobByReply)
	ended := awaitNothingPending(r).Ended
	rig.Equal(t, "delivered and dead", [2]int{int(ended["delivered"]), int(ended["dead"])}, [2]int{19, 1})
}

func TestABacklogWithNoSubscriberRunsOutOfRetriesTogether(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{RetryFor: time.Hour})
	releaseBacklog(r, "jobs", 20, jobByReply)
	skipAhead(r, 0)
	skipAhead(r, time.Hour)
	rig.Equal(t, "pending messages", r.Status().Pending, 0)
}

func TestALateReplyToTheLastAttemptCounts(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{RetryFor: time.Hour})
	jobs := r.Listen("jobs")
	releaseBacklog(r, "jobs", 1, jobByReply)
	jobs.Next()
	skipAhead(r, 0)
	skipAhead(r, time.Hour)
	replyTo(t, jobs.Next(), "0")
	r.AwaitEmpty()
	rig.Equal(t, "the state", r.Get("jobs", "0").State, client.StateDelivered)
}
