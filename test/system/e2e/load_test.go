package e2e

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// Each of these tests takes all of the machine's CPU, so they do not run in parallel.

const loadSubjects = 32

// loadSubject returns the target of the message numbered i.
func loadSubject(i int) string { return "orders." + strconv.Itoa(i%loadSubjects) }

// loadTarget creates the stream ORDERS, with a duplicate window that is longer than a test takes on
// a slow machine.
func loadTarget(r *rig.Rig) natsjs.Stream {
	config := orders
	config.Duplicates = time.Hour
	return r.Stream(config)
}

// audit checks the target against the messages numbered 0 to count-1. It requires that the target
// has exactly the wanted ones, each stored once, none early, and in order on each subject.
func audit(r *rig.Rig, target natsjs.Stream, count int, wanted func(i int) bool) {
	r.T.Helper()
	stored := make([]bool, count)
	latest := map[string]int{}
	r.Each(target, func(msg natsjs.Msg) {
		i := rig.Must(strconv.Atoi(msg.Headers().Get("Delayer-Id")))(r.T)
		due := rig.Must(time.Parse(time.RFC3339Nano, msg.Headers().Get("Delayer-Due")))(r.T)
		switch {
		case stored[i]:
			r.T.Fatalf("message %d is stored twice", i)
		case i < latest[msg.Subject()]:
			r.T.Fatalf("message %d is stored after %d", i, latest[msg.Subject()])
		case rig.Must(msg.Metadata())(r.T).Timestamp.Before(due):
			r.T.Fatalf("message %d is early", i)
		}
		stored[i] = true
		latest[msg.Subject()] = i
	})
	for i := range stored {
		if stored[i] != wanted(i) {
			r.T.Fatalf("message %d: stored is %v", i, stored[i])
		}
	}
}

// numbered returns the message numbered i. Its ID is the number, and its tag is "t" and the number
// modulo 10,000.
func numbered(i int, due time.Time) *nats.Msg {
	return rig.Msg("delay."+loadSubject(i), "body", rig.At(due),
		"Delayer-Id:"+strconv.Itoa(i), "Delayer-Tags:t"+strconv.Itoa(i%10_000))
}

func TestCancelsThatRaceTheirDueTimesAreAnsweredTruly(t *testing.T) {
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})
	target := loadTarget(r)
	const count = 6000
	const racers = 8
	results := make([]client.Result, count)
	var group errgroup.Group
	for racer := range racers {
		group.Go(func() error {
			for i := racer; i < count; i += racers {
				due := time.Now().Add(8 * time.Millisecond)
				if _, err := r.JS.PublishMsg(t.Context(), numbered(i, due)); err != nil {
					return err
				}
				// Cancel within 5 ms of the due time, before or after it.
				rig.SleepUntil(due.Add(time.Duration(i%101-50) * 100 * time.Microsecond))
				result, err := r.Client.Cancel(t.Context(), loadSubject(i), strconv.Itoa(i))
				if err != nil {
					return err
				}
				results[i] = result
			}
			return nil
		})
	}
	rig.Must(0, group.Wait())(t)
	r.AwaitEmpty()

	answers := map[client.Result]int{}
	for _, result := range results {
		answers[result]++
	}
	t.Log(answers)
	if answers[client.Cancelled] == 0 || answers[client.TooLate] == 0 || answers[client.NotFound] > 0 {
		t.Fatal("want some cancels answered cancelled, some too_late, and none not_found")
	}
	audit(r, target, count, func(i int) bool { return results[i] == client.TooLate })
}

func TestASidecarThatIsFarBehindHonoursEveryCancelAndBlock(t *testing.T) {
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{}).Stop()
	target := loadTarget(r)
	const cancelEvery = 50
	count := scaled(150_000)
	due := time.Now().Add(time.Second)
	r.PublishAll(count, func(i int) *nats.Msg { return numbered(i, due) })
	r.PublishAll(count/cancelEvery, func(i int) *nats.Msg {
		return rig.Msg("delay."+loadSubject(i*cancelEvery), "", "Delayer-Cancel:"+strconv.Itoa(i*cancelEvery))
	})
	for i := 1; i < count; i += 5000 {
		rig.Must(r.Bucket().Put(r.Ctx(), fmt.Sprintf("block.id.%d.%s", i, loadSubject(i)), nil))(t)
	}
	rig.Must(r.Bucket().Put(r.Ctx(), "block.tag.t7", nil))(t)
	rig.SleepUntil(due)

	r.Serve()
	// This polls from the sidecar's first answer on, so a false lag of 0 would end the wait early
	// and fail the audit.
	r.AwaitEmpty()
	audit(r, target, count, func(i int) bool { return i%cancelEvery != 0 && i%5000 != 1 && i%10_000 != 7 })
}

func TestABurstSurvivesThreeKills(t *testing.T) {
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{}).Stop()
	target := loadTarget(r)
	count := scaled(150_000)
	due := time.Now()
	r.PublishAll(count, func(i int) *nats.Msg { return numbered(i, due) })

	stored := func() int { return int(rig.Must(target.Info(r.Ctx()))(t).State.Msgs) }
	for range 3 {
		process := r.Serve()
		before := stored()
		r.Eventually("the burst is under way", func() bool { return stored() > before+count/10 })
		process.Signal(os.Kill)
		process.Exit()
		t.Logf("killed at %d", stored())
		if stored() == count {
			t.Fatal("the burst was over before the kill")
		}
	}
	r.Serve().AwaitLog("msg=dispatching")
	r.AwaitEmpty()
	audit(r, target, count, func(int) bool { return true })
}
