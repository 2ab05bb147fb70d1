package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/delayertest"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestCronNextPrintsOneTimeALineAndNeedsNoServer(t *testing.T) {
	t.Parallel()
	next := func(args ...string) rig.Result {
		return rig.Run(t, rig.Command(t, nil, append([]string{"cron", "next"}, args...)...))
	}
	rig.Equal(t, "runs", next(" 30 2 * * * ", "--zone", "america/new york", "--from", "2027-03-14", "-n", "2").Out,
		"2027-03-14T03:00:00-04:00\n2027-03-15T02:30:00-04:00\n")
	rig.Equal(t, "runs", next("@Every 90 min", "--from", "2027-01-01T00:00:00Z", "-n", "1").Out, "2027-01-01T01:30:00Z\n")
	rig.Contains(t, next("0 0 30 feb *").Err, "can never run")
	rig.Contains(t, next("@daily", "--zone", "CEST").Err, "IANA")
}

// receivedIDs returns the IDs of the deliveries that have arrived, joined by spaces.
func receivedIDs(sub *nats.Subscription) string {
	var all []string
	for msg, err := sub.NextMsg(0); err == nil; msg, err = sub.NextMsg(0) {
		all = append(all, msg.Header.Get("Delayer-Id"))
	}
	return strings.Join(all, " ")
}

func TestAdvanceDeliversEachRunThroughTheClockChanges(t *testing.T) {
	t.Parallel()
	env := delayertest.Start(t)
	ctx := t.Context()
	inbox := rig.Must(env.Conn.SubscribeSync("a"))(t)
	for _, c := range []struct{ cron, start, want string }{
		{"30 2 * * *", "2077-03-13T00:00:00Z", "x@2077-03-13T07:30:00Z x@2077-03-14T07:00:00Z x@2077-03-15T06:30:00Z"},
		{"30 1 * * *", "2077-11-06T00:00:00Z", "x@2077-11-06T05:30:00Z x@2077-11-07T05:30:00Z x@2077-11-08T06:30:00Z"},
	} {
		start := rig.Must(time.Parse(time.RFC3339, c.start))(t)
		rig.Must(env.Client.Schedule(ctx, "a", nil, client.ID("x"), client.Cron(c.cron),
			client.InZone("America/New_York"), client.At(start), client.Count(3)))(t)
		env.Advance(start.Sub(env.Now()) + 5*24*time.Hour)
		rig.Equal(t, "runs", receivedIDs(inbox), c.want)
	}
}

func TestASeriesIsShownSkippedMovedReplacedAndEnded(t *testing.T) {
	t.Parallel()
	env := delayertest.Start(t, func(c *sidecar.Config) { c.History = 24 * time.Hour })
	ctx := t.Context()
	inbox := rig.Must(env.Conn.SubscribeSync("a"))(t)
	start := env.Now().Truncate(time.Hour).Add(2 * time.Hour)
	run := func(n int) string { return client.RunID("me@x", start.Add(time.Duration(n)*time.Hour)) }
	publish := func(body string) {
		rig.Must(env.Client.Schedule(ctx, "a", []byte(body),
			client.ID("me@x"), client.Every(time.Hour), client.At(start), client.Tags("t")))(t)
	}
	cancel := func(id string, want client.Result) {
		t.Helper()
		rig.Equal(t, "the cancel of "+id, rig.Must(env.Client.Cancel(ctx, "a", id))(t), want)
	}
	advanceTo := func(n int) { env.Advance(start.Add(time.Duration(n)*time.Hour + time.Minute).Sub(env.Now())) }
	publish("old")
	cancel(run(0), client.Cancelled)
	cancel("me@x@"+start.Add(2*time.Hour).In(time.FixedZone("", 3600)).Format(time.RFC3339), client.Cancelled)
	cancel(client.RunID("me@x", start.Add(90*time.Minute)), client.NotFound)
	publish("new")
	next := rig.Must(env.Client.Get(ctx, "a", "me@x"))(t)
	rig.Equal(t, "the next run", next.Series.NextID+next.Series.Cron+client.RunID("me@x", next.Due), run(1)+"@every 1h0m0s"+run(1))
	advanceTo(3)
	rig.Equal(t, "runs", receivedIDs(inbox), run(1)+" "+run(3))
	cancel(run(1), client.TooLate)
	cancel(run(2), client.Cancelled)
	rig.Equal(t, "a run's state", rig.Must(env.Client.Get(ctx, "a", run(3)))(t).State, client.StateDelivered)

	rig.Equal(t, "a move", rig.Must(env.Client.Move(ctx, "a", "me@x", client.In(0)))(t), client.Moved)
	env.Advance(0)
	early := rig.Must(inbox.NextMsg(0))(t)
	rig.Equal(t, "the run that was moved",
		early.Header.Get("Delayer-Id")+string(early.Data)+early.Header.Get("Delayer-Cron"), run(4)+"new")
	blocks := rig.Must(env.JetStream.KeyValue(ctx, "DELAYER_CANCEL"))(t)
	rig.Must(blocks.Put(ctx, "block.id."+strings.NewReplacer("@", "=40", ":", "=3A").Replace(run(5))+".a", nil))(t)
	advanceTo(6)
	rig.Equal(t, "runs", receivedIDs(inbox), run(6))
	cancel("me@x", client.Cancelled)
	advanceTo(9)
	cancel("me@x", client.Cancelled)
	rig.Equal(t, "runs after the end", receivedIDs(inbox), "")
}

func TestASeriesThatCannotWorkIsRefused(t *testing.T) {
	r, _ := running(t)
	dead := r.Watch("DELAYER_DEAD")
	for says, headers := range map[string][]string{
		"add Delayer-Id":       {"Delayer-Cron:@daily"},
		"can never run":        {"Delayer-Cron:0 0 31 2 *", "Delayer-Id:x"},
		"10ms or more":         {"Delayer-Cron:@every 0s", "Delayer-Id:x"},
		"only to a series":     {now, "Delayer-Count:3"},
		"whole number of 1":    {"Delayer-Cron:@daily", "Delayer-Id:x", "Delayer-Count:0"},
		"before the first run": {"Delayer-Cron:@daily", "Delayer-Id:x", "Delayer-Until:2001-01-01T00:00:00Z"},
		"once, skip or all":    {"Delayer-Cron:@daily", "Delayer-Id:x", "Delayer-Missed:some"},
		"changes only the due": {"Delayer-Cron:@daily", "Delayer-Move:x"},
		"at most 224 bytes":    {"Delayer-Cron:@daily", "Delayer-Id:" + strings.Repeat("x", 225)},
	} {
		r.Publish("a", "", headers...)
		rig.Contains(t, dead.Next().Header.Get("Delayer-Error"), says)
	}
	rig.Contains(t, r.CLI(0, "pub", "a", "--id", "x", "--cron", "0 9 * * Mon-FRI", "--zone", "europe/berlin",
		"--missed", "Skip", "--count", "2"), "its first run is")
	rig.Contains(t, r.CLI(0, "get", "a", "x"), "0 9 * * Mon-FRI Europe/Berlin", "Next ID", "skip", "Runs left")
	rig.Contains(t, r.CLI(0, "ls"), "RECURS", "Europe/Berlin")
	body := []byte(`{"id":"y","cron":"@hourly","count":4,"jitter":"1m"}`)
	reply := rig.Must(r.Conn.Request("delayer.api.schedule.a", body, rig.Timeout))(t)
	rig.Contains(t, string(reply.Data), `"left":4`, `"next_id":"y@`)
	runs := rig.Must(api.Call[api.CronReply](r.Ctx(), r.Conn, "delayer.api.cron-next", api.CronRequest{Cron: "@daily", Count: 3}))(t)
	rig.Equal(t, "runs", len(runs.Runs), 3)
}

func TestJitterSpreadsDueTimesAndARestartKeepsThem(t *testing.T) {
	r, first := running(t)
	due := time.Now().Add(time.Hour)
	r.PublishAll(50, func(int) *nats.Msg { return rig.Msg("delay.a", "", rig.At(due), "Delayer-Jitter:10m") })
	dues := func() map[uint64]int64 {
		all := map[uint64]int64{}
		for m, err := range r.Client.List(r.Ctx(), client.DueFrom(due), client.DueBefore(due.Add(10*time.Minute+1))) {
			all[m.Seq] = rig.Must(m, err)(t).Due.UnixNano()
		}
		return all
	}
	before := dues()
	early := rig.Must(r.Client.CountMatching(r.Ctx(), client.DueBefore(due.Add(5*time.Minute))))(t)
	if len(before) != 50 || early < 10 || early > 40 {
		t.Fatalf("%d are in range, and %d in its first half", len(before), early)
	}
	first.Stop()
	r.Sidecar(sidecar.Config{})
	rig.Equal(t, "due times", fmt.Sprint(dues()), fmt.Sprint(before))
}

// The target is a core subscriber, so no duplicate window can hide a second release.
func TestThreeInstancesSendEachRunOnceWhileOwnershipMoves(t *testing.T) {
	r := bare(t)
	for range 3 {
		r.Sidecar(sidecar.Config{Partitions: 3, TrimAfter: time.Second})
	}
	const runs = 60
	const interval = 20 * time.Millisecond
	subject := subjectIn(2, 3)
	start := time.Now().Add(time.Second)
	inbox := r.Listen(subject)
	r.Publish(subject, "", "Delayer-Id:x", "Delayer-Cron:@every 20ms", "Delayer-Missed:all",
		fmt.Sprint("Delayer-Count:", runs), rig.At(start))
	first := inbox.Next().Header.Get("Delayer-Due")
	start = rig.Must(time.Parse(time.RFC3339Nano, first))(t)
	for i := 1; i < runs; i++ {
		if i%6 == 0 {
			r.Fleet("").Change(assignment.Scale{Count: 3 - i/6%2*2, Mapping: "modulo"})
		}
		rig.Equal(t, "the next run", inbox.Next().Header.Get("Delayer-Id"), client.RunID("x", start.Add(time.Duration(i)*interval)))
	}
	r.Publish(subject, "last", now)
	inbox.Expect("last")
	if claims := r.Status().Partitions[2].Epoch; claims < 9 {
		t.Fatalf("the partition was claimed only %d times", claims)
	}
}

func TestAClockThatJumpsCausesNoBurstNoRepeatAndNoLastingSilence(t *testing.T) {
	r := bare(t)
	r.Warp = &timewarp.Warp{}
	r.Sidecar(sidecar.Config{Partitions: 1})
	inbox := rig.Must(r.Conn.SubscribeSync("a"))(t)
	jump := func(d time.Duration) (runs map[string]int) {
		r.Warp.Jump(d)
		rig.Must(r.Warp.Quiesce(r.Ctx()))(t)
		rig.Must(0, r.Conn.Flush())(t)
		runs = map[string]int{}
		for id := range strings.FieldsSeq(receivedIDs(inbox)) {
			runs[id[:strings.IndexByte(id, '@')]]++
		}
		return runs
	}
	for _, missed := range []string{"once", "skip", "all"} {
		r.Publish("a", "", "Delayer-Id:"+missed, "Delayer-Cron:@every 1h", "Delayer-Missed:"+missed)
	}
	rig.Equal(t, "a day forward", fmt.Sprint(jump(24*time.Hour)), "map[all:24 once:1]")
	rig.Equal(t, "an hour back", fmt.Sprint(jump(-time.Hour)), "map[]")
	rig.Equal(t, "that hour again", fmt.Sprint(jump(time.Hour)), "map[]")
	next := jump(r.Get("a", "skip").Due.Sub(time.Unix(0, r.Warp.Shift(time.Now().UnixNano()))) + time.Second)
	rig.Equal(t, "the next run", [2]int{next["once"], next["skip"]}, [2]int{1, 1})
}

func TestLaterRunsAreDeliveredAfterOneIsDeadLettered(t *testing.T) {
	r := bare(t)
	failed := false
	failOnce := func(context.Context, *swap.Message) (bool, error) {
		if !failed {
			failed = true
			return false, errors.New("once")
		}
		return true, nil
	}
	r.Sidecar(sidecar.Config{
		Partitions: 1,
		RetryFor:   300 * time.Millisecond,
		TrimAfter:  time.Millisecond,
		Processors: chainOf(t, failOnce),
	})
	dead := r.Watch("DELAYER_DEAD")
	r.Publish("a", "body", "Delayer-Id:x", "Delayer-Cron:@every 50ms", "Mine:kept")
	letter := dead.Next()
	rig.Equal(t, "the letter", letter.Header.Get("Delayer-Error-Code")+letter.Header.Get("Delayer-Cron")+letter.Header.Get("Mine"),
		"processor_failedkept")
	// Nobody listens, so the next run is dead-lettered too.
	second := dead.Next()
	rig.Equal(t, "the next letter", second.Header.Get("Delayer-Error-Code")+string(second.Data), "undeliverablebody")
	inbox := r.Listen("a")
	inbox.Expect("body", "body")

	id := letter.Header.Get("Delayer-Id")
	rig.Equal(t, "the run's state", r.Get("a", id).State, client.StateDead)
	r.CLI(0, "dead", "retry", "1")
	r.AwaitState("a", id, client.StateDelivered)
	rig.Equal(t, "the series, after the retry", r.Cancel("a", "x"), client.Cancelled)
}
