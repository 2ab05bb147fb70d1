package e2e

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestABulkChangeChangesEachMatchOnceAndNothingElse(t *testing.T) {
	r := bare(t)
	for range 2 {
		r.Sidecar(sidecar.Config{Partitions: 2})
	}
	const count = 12_000
	start := time.Now().Add(time.Hour)
	target := loadTarget(r)
	r.PublishAll(count, func(i int) *nats.Msg { return numbered(i, start.Add(time.Duration(i)*time.Second)) })
	r.Publish("other", "", inHour, "Delayer-Tags:t5")
	at := func(i int) time.Time { return start.Add(time.Duration(i) * time.Second) }
	changed := func(result client.BulkResult, err error) [2]int {
		return [2]int{rig.Must(result, err)(t).Matched, result.Done}
	}

	_, err := r.Client.CancelMatching(r.Ctx())
	rig.Equal(t, "selecting nothing is refused", errors.Is(err, client.ErrInvalid), true)
	rig.Equal(t, "all", rig.Must(r.Client.CountMatching(r.Ctx()))(t), count+1)
	rig.Equal(t, "by tag",
		changed(r.Client.CancelMatching(r.Ctx(), client.OnSubject("orders.*"), client.WithTag("t5"))),
		[2]int{2, 2})
	rig.Equal(t, "by range",
		changed(r.Client.CancelMatching(r.Ctx(), client.DueFrom(at(100)), client.DueBefore(at(200)))),
		[2]int{100, 100})
	rig.Equal(t, "a repeated cancel", r.Cancel(loadSubject(100), "100"), client.Cancelled)
	// A message still matches after it has been moved, and must not be moved a second time.
	rig.Equal(t, "later",
		changed(r.Client.MoveMatching(r.Ctx(), client.In(48*time.Hour), client.OnSubject("orders.>"))),
		[2]int{count - 102, count - 102})
	rig.Equal(t, "now",
		changed(r.Client.MoveMatching(r.Ctx(), client.In(0), client.DueFrom(at(count)))),
		[2]int{count - 102, count - 102})
	r.Eventually("the moved messages are delivered", func() bool { return r.Status().Pending == 1 })
	audit(r, target, count, func(i int) bool { return i%10_000 != 5 && (i < 100 || i >= 200) })
}

func TestABulkCommandChangesNothingUntilItsCountIsConfirmed(t *testing.T) {
	r, _ := running(t)
	for i := range 6 {
		r.Publish("mail."+strconv.Itoa(i%2), "", "Delayer-In:"+strconv.Itoa(1+i)+"h", "Delayer-Id:m"+strconv.Itoa(i), "Delayer-Tags:t")
	}
	rig.Contains(t, r.CLI(0, "ls", "mail.>", "--due-from", "90m", "--due-before", "150 min"), "m1")
	rig.Contains(t, r.CLI(0, "cancel", "mail.>", "--due-before", "150m", "--dry-run"), "m0", "m1", "has 2 messages", "--confirm 2")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>"), "has 6 messages, and nothing was changed")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>", "--confirm", "5"), "has 6 messages, not 5")
	rig.Contains(t, r.CLI(1, "move", "--tag", "t", "--in", "0s"), "nothing was changed")
	rig.Contains(t, r.CLI(1, "cancel", "--yes"), "nothing is selected")
	rig.Contains(t, r.CLI(1, "cancel", "mail.0", "m0", "--dry-run"), "an ID names one message")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>", "--due-from", "2h", "--due-before", "1h", "-y"), "swap them")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>", "--due-from", "03/04/2027", "-y"), "year first")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>", "--tag", "", "-y"), "it is empty")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>", "--tag", "a", "--tag", "t", "-y"), "give it once")
	rig.Contains(t, r.CLI(1, "cancel", "", "--tag", "t", "-y"), "nothing is selected")
	rig.Contains(t, r.CLI(1, "cancel", "mail.>", "--confirm", "0", "-y"), "not 0")
	rig.Contains(t, r.CLI(1, "cancel", "delay.mail.>", "-y"), "leave out the prefix")
	_, err := r.Client.CancelMatching(r.Ctx(), client.OnSubject("mail.>"), client.WithTag(""))
	rig.Equal(t, "an empty tag is refused", errors.Is(err, client.ErrInvalid), true)
	rig.Equal(t, "pending", r.Status().Pending, 6)

	// A message that is published after the count is left alone.
	cancelMatching := func(batch api.Batch) api.BulkReply {
		request := api.CancelMatchingRequest{Selection: api.Selection{Subject: "mail.0"}, Batch: batch}
		return rig.Must(api.Call[api.BulkReply](r.Ctx(), r.Conn, "delayer.api.cancel-matching", request))(t)
	}
	counted := cancelMatching(api.Batch{DryRun: true})
	r.Publish("mail.0", "", inHour)
	done := cancelMatching(api.Batch{UpTo: counted.UpTo})
	rig.Equal(t, "counted and cancelled", [2]int{counted.Matched, done.Done}, [2]int{3, 3})

	rig.Contains(t, r.CLI(0, "move", "mail.1", "--in", "2d", "--jitter", "1h", "--confirm", "3"), "moved 3 of 3 messages")
	rig.Contains(t, r.CLI(0, "cancel", "--due-from", "1d", "--yes", "--json"), `"done": 3`)
	rig.Contains(t, r.CLI(3, "cancel", "--due-from", "1d", "--yes"), "has 0 messages")
}

func TestDeadLettersAreRetriedByPatternAndCode(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a.*")
	r.Publish("a.x", "no time")
	r.Publish("a.x", "bad time", "Delayer-In:soon")
	r.Publish("b", "elsewhere")
	r.Publish("a.x", "same ID", "Delayer-Id:n")
	r.Publish("a.x", "newer", "Delayer-Id:n", inHour)
	r.Eventually("the messages are dead-lettered", func() bool { return r.State("DELAYER_DEAD").Msgs == 4 })

	unrepaired := rig.Must(r.Client.RetryDead(r.Ctx(), "", "bad_duration"))(t)
	rig.Equal(t, "matched and done", [2]int{unrepaired.Matched, unrepaired.Done}, [2]int{1, 0})
	rig.Contains(t, unrepaired.Problems[0], `"soon"`)
	rig.Contains(t, r.CLI(1, "dead", "retry", "--code", "no_shedule"), "the nearest is no_schedule")
	rig.Contains(t, r.CLI(1, "dead", "retry", "a.>", "--in", "0s"), "has 3 dead letters, and nothing was changed")
	rig.Contains(t, r.CLI(0, "dead", "retry", "a.>", "--in", "0s", "--dry-run"), "would replace the pending message")
	rig.Contains(t, r.CLI(3, "dead", "retry", "a.>", "--code", "No_Schedule", "--in", "0s", "--confirm", "2"), "retried 1 of 2")
	inbox.Expect("no time")
	rig.Equal(t, "dead letters", r.State("DELAYER_DEAD").Msgs, 3)
}
