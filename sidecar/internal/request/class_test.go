package request

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// flood is many requests of one class, whose work lasts until release is closed.
type flood struct {
	started, answered, busy atomic.Int64
	release                 chan struct{}
}

func startFlood(t *testing.T, r *Runner, class Class, count int) *flood {
	f := &flood{release: make(chan struct{})}
	for range count {
		go func() {
			_, err := r.Call(t.Context(), class, "", nil, func(context.Context, string, []byte) ([]byte, error) {
				f.started.Add(1)
				<-f.release
				return nil, nil
			})
			switch {
			case err == nil:
				f.answered.Add(1)
			case AsError(err).Code == api.Busy:
				f.busy.Add(1)
			}
		}()
	}
	return f
}

func (f *flood) expect(t *testing.T, started, answered, busy int64) {
	t.Helper()
	synctest.Wait()
	got := [3]int64{f.started.Load(), f.answered.Load(), f.busy.Load()}
	if want := [3]int64{started, answered, busy}; got != want {
		t.Errorf("started, answered and busy are %v, want %v", got, want)
	}
}

func TestCostlyRequestsTakeTurnsAndThoseOverTheLimitAreRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRunner(nil, nil)
		for range 2 {
			lists := startFlood(t, r, Listing, 200)
			lists.expect(t, maxCostlyRunning, 0, 200-maxCostly)
			close(lists.release)
			lists.expect(t, maxCostly, maxCostly, 200-maxCostly)
		}
	})
}

func TestACostlyRequestThatGetsNoTurnIsRefusedAndNeverStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changes := startFlood(t, NewRunner(nil, nil), Bulk, maxCostlyRunning+1)
		time.Sleep(turnTimeout)
		changes.expect(t, maxCostlyRunning, 0, 1)
		close(changes.release)
		changes.expect(t, maxCostlyRunning, maxCostlyRunning, 1)
	})
}

func TestAFullClassTakesNothingFromAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRunner(nil, nil)
		for class := Listing; class < classCount; class++ {
			f := startFlood(t, r, class, maxCostly+1)
			defer close(f.release)
			f.expect(t, maxCostlyRunning, 0, 1)
		}
		admitted := 0
		for r.Admit() {
			admitted++
		}
		if admitted != maxRequests {
			t.Errorf("%d cheap requests were admitted, want %d", admitted, maxRequests)
		}
	})
}
