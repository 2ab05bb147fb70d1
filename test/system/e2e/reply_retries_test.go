package e2e

import (
	"strconv"
	"strings"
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

func TestASubjectThatWaitsForRoomIsNotOvertaken(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{CoreRate: -1, CoreByteRate: -1})
	scans := r.Listen("scans.*")
	// One message of each of these subjects fills their group.
	const subjects = 17
	body := strings.Repeat("x", 500_000)
	releaseBacklog(r, "scans.*", 2*subjects, func(i int) *nats.Msg {
		return rig.Msg("delay.scans."+strconv.Itoa(i%subjects), body, "Delayer-In:0s", byReply)
	})
	seen := map[string]bool{}
	nextNew := func() *nats.Msg {
		for {
			if msg := scans.Next(); !seen[msg.Header.Get("Nats-Msg-Id")] {
				seen[msg.Header.Get("Nats-Msg-Id")] = true
				return msg
			}
		}
	}
	first := nextNew()
	for len(seen) < subjects {
		nextNew()
	}

	r.Publish("scans.waiting", "", "Delayer-In:0s", "Delayer-Id:a", byReply)
	r.Await("scans.waiting", "a", "waiting, or sent on a busy machine", func(m client.Message) bool {
		return m.Error != "" || m.State != client.StatePending
	})
	rig.Must(0, first.Respond(nil))(t)
	rig.Equal(t, "the next subject", nextNew().Subject, "scans.waiting")
}

func TestAReplyThatBlamesTheMessageMakesItADeadLetterAtOnce(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	jobs := r.Listen("jobs")
	badRequest := func() *nats.Msg { return rig.Msg("", "", "Nats-Service-Error:secret", "Nats-Service-Error-Code:400") }
	// If each of these lengthened the subject's backoff, they would take many minutes.
	const count = 70
	releaseBacklog(r, "jobs", count+1, jobByReply)
	slow := jobs.Next()
	skipAhead(r, 0)
	rig.Must(0, slow.RespondMsg(badRequest()))(t)
	msg := jobs.Next()
	for ; string(msg.Data) != strconv.Itoa(count); msg = jobs.Next() {
		rig.Must(0, msg.RespondMsg(badRequest()))(t)
	}
	rig.Must(0, msg.Respond(nil))(t)

	ended := awaitNothingPending(r).Ended
	rig.Equal(t, "delivered and dead", [2]int{int(ended["delivered"]), int(ended["dead"])}, [2]int{1, count})
	for _, id := range []string{"0", "1"} {
		rig.Contains(t, r.Get("jobs", id).Error, "error code 400, which is final")
		rig.Equal(t, "the result of a cancel", r.Cancel("jobs", id), client.TooLate)
	}
}

func TestAReplyThatBlamesOneRunLeavesItsSeries(t *testing.T) {
	r := newReplyRig(t, sidecar.Config{})
	jobs := r.Listen("jobs")
	r.Publish("jobs", "a", "Delayer-Cron:@every 1h", "Delayer-Id:a", byReply)
	skipAhead(r, 0)
	skipAhead(r, time.Hour)
	rig.Must(0, jobs.Next().RespondMsg(rig.Msg("", "", "Nats-Service-Error-Code:404")))(t)
	r.Watch(deadStream).Expect("a")
	r.AwaitState("jobs", "a", client.StatePending)
}
