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

// These tests each fill the machine, so they do not run in parallel.

const loadSubjects = 32

func loadSubject(i int) string { return "orders." + strconv.Itoa(i%loadSubjects) }

// loadTarget remembers what it stored for longer than a slow machine takes over a test.
func loadTarget(r *rig.Rig) natsjs.Stream {
	config := orders
	config.Duplicates = time.Hour
	return r.Stream(config)
}

// audit requires that the target has exactly the wanted messages of those numbered up to count,
// once each, none early, and each subject's in order.
func audit(r *rig.Rig, target natsjs.Stream, count int, wanted func(i int) bool) {
	r.T.Helper()
	stored, latest := make([]bool, count), map[string]int{}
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
		stored[i], latest[msg.Subject()] = true, i
	})
	for i := range stored {
		if stored[i] != wanted(i) {
			r.T.Fatalf("message %d: stored is %v", i, stored[i])
		}
	}
}

func numbered(i int, due time.Time) *nats.Msg {
	return rig.Msg("delay."+loadSubject(i), "body", rig.At(due), "Delayer-Id:"+strconv.Itoa(i), "Delayer-Tags:t"+strconv.Itoa(i%10_000))
}

func TestCancelsThatRaceTheirDueTimesAreAnsweredTruly(t *testing.T) {
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})
	target := loadTarget(r)
	const count, racers = 6000, 8
	results := make([]client.Result, count)
	var group errgroup.Group
	for racer := range racers {
		group.Go(func() (err error) {
			for i := racer; i < count && err == nil; i += racers {
				due := time.Now().Add(8 * time.Millisecond)
				if _, err = r.JS.PublishMsg(t.Context(), numbered(i, due)); err == nil {
					rig.Until(due.Add(time.Duration(i%101-50) * 100 * time.Microsecond))
					results[i], err = r.Client.Cancel(t.Context(), loadSubject(i), strconv.Itoa(i))
				}
			}
			return err
		})
	}
	rig.Must(0, group.Wait())(t)
	r.AwaitEmpty()

	answers := map[client.Result]int{}
	for _, result := range results {
		answers[result]++
	}
	if t.Log(answers); answers[client.Cancelled] == 0 || answers[client.TooLate] == 0 || answers[client.NotFound] > 0 {
		t.Fatal("want both answers, and no other")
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
	rig.Until(due)

	r.Serve()
	r.AwaitEmpty() // from the first answer on, so a lag of 0 that is not true would end it early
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
		process, before := r.Serve(), stored()
		r.Eventually("the burst is under way", func() bool { return stored() > before+count/10 })
		process.Signal(os.Kill)
		process.Exit()
		if t.Logf("killed at %d", stored()); stored() == count {
			t.Fatal("the burst was over before the kill")
		}
	}
	r.Serve().AwaitLog("msg=dispatching")
	r.AwaitEmpty()
	audit(r, target, count, func(int) bool { return true })
}
