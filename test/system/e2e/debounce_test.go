package e2e

import (
	"context"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAPublisherWhoNeverRestsCannotStarveADebounce(t *testing.T) {
	r := bare(t)
	var stored atomic.Int64
	published := wait.NewSignal()
	// The processor holds each message until newer ones are in the log, so every release loses its race.
	r.Sidecar(sidecar.Config{Processors: chainOf(t, func(ctx context.Context, _ *swap.Message) (bool, error) {
		for wanted := stored.Load() + 2; stored.Load() < wanted && ctx.Err() == nil; {
			select {
			case <-published:
			case <-ctx.Done():
			}
		}
		return true, nil
	})})
	inbox := r.Listen("docs.index")

	ctx, stop := context.WithCancel(t.Context())
	var publisher sync.WaitGroup
	defer publisher.Wait()
	defer stop()
	publisher.Go(func() {
		for ctx.Err() == nil {
			body := []byte(strconv.FormatInt(stored.Load(), 10))
			_, err := r.Client.Schedule(ctx, "docs.index", body,
				client.ID("doc"), client.In(time.Hour), client.MaxWait(20*time.Millisecond))
			if err == nil {
				stored.Add(1)
				published.Raise()
			}
		}
	})

	last := -1
	for range 5 {
		version := rig.Must(strconv.Atoi(string(inbox.Next().Data)))(t)
		if version <= last {
			t.Fatalf("version %d arrived after version %d", version, last)
		}
		last = version
	}
}

func TestAWaitSurvivesACheckpointAndAnExport(t *testing.T) {
	r, first := running(t)
	pub := []string{"pub", "docs.index", "--id", "doc", "--in", "5h", "--max-wait", "1h"}
	said := r.CLI(0, pub...)
	began := r.Get("docs.index", "doc")
	rig.Contains(t, said, "scheduled doc on docs.index for "+printedTime(began.Due))
	rig.Equal(t, "the first due time", began.Due, began.WaitingSince.Add(time.Hour))
	first.Stop()

	rig.Contains(t, r.CLI(0, pub...), "stored doc on docs.index", " at the latest; no sidecar has confirmed it")
	r.Sidecar(sidecar.Config{})
	rig.Contains(t, request(r, "delayer.api.schedule.docs.index", `{"id":"doc","in":"5h","max_wait":"1h"}`),
		`"due":"`+began.Due.Format(time.RFC3339Nano), `"max_wait":"1h0m0s"`)
	rig.Contains(t, r.CLI(0, "get", "docs.index", "doc"), "Max wait", "Waiting since")

	file := filepath.Join(t.TempDir(), "all.jsonl")
	r.CLI(0, "export", file)
	other := rig.New(t, nil)
	other.Sidecar(sidecar.Config{})
	other.CLI(0, "import", file)
	receipt := rig.Must(other.Client.Schedule(other.Ctx(), "docs.index", nil,
		client.ID("doc"), client.In(5*time.Hour), client.MaxWait(time.Hour)))(t)
	outcome := rig.Must(other.Client.Outcome(other.Ctx(), receipt))(t)
	rig.Equal(t, "the due time after the import", outcome.Due, began.Due)
}

func TestASourceBoundsTheDebounceOfItsMessages(t *testing.T) {
	s := newSourceRig(t)
	s.start("EVENTS:later.placed.*=due.* delay=5h max-wait=1h id-header=Order")
	s.place("a", client.StatePending)
	first := s.Get("due.eu", "a")
	rig.Equal(t, "the first due time", first.Due, first.WaitingSince.Add(time.Hour))
	s.emitOrder("later.placed.eu", "a")
	second := s.Await("due.eu", "a", "replaced", func(m client.Message) bool { return m.Seq > first.Seq })
	rig.Equal(t, "the second due time", second.Due, first.Due)

	// A message's own header wins, and a series is not refused for the default.
	s.place("b", client.StatePending, "Delayer-Max-Wait:2h")
	rig.Equal(t, "its own", s.Get("due.eu", "b").MaxWait, "2h0m0s")
	s.place("c", client.StatePending, "Delayer-Cron:@yearly")
}

func TestAfterAnOutageADebounceDeliversOnlyItsNewestBody(t *testing.T) {
	r, first := running(t)
	first.Stop()
	inbox := r.Listen("docs.index")
	// Each message is stored after the bound of the one before it.
	for _, body := range []string{"oldest", "older", "newest"} {
		r.Publish("docs.index", body, inHour, "Delayer-Id:doc", "Delayer-Max-Wait:1ns")
	}
	r.Sidecar(sidecar.Config{})
	inbox.Expect("newest")
}
