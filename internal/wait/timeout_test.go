package wait

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func noError() error { return nil }

// try does work that needs some time, with a usual timeout of a second. It returns the timeout that it got.
func try(ctx context.Context, work string, needs time.Duration) time.Duration {
	ctx, stop := Timeout(ctx, work, time.Second)
	defer stop()
	deadline, _ := ctx.Deadline()
	timeout := time.Until(deadline)
	Sleep(ctx, needs)
	return timeout
}

func expectTimeout(ctx context.Context, t *testing.T, work string, needs, want time.Duration) {
	t.Helper()
	if got := try(ctx, work, needs); got != want {
		t.Fatalf("%s got a timeout of %v, want %v", work, got, want)
	}
}

func TestATimeoutGrowsUntilItsWorkIsDoneAndShrinksWhenTheWorkDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := RememberTimeouts(t.Context(), noError)
		for _, want := range []time.Duration{1, 2, 4, 8, 8} {
			expectTimeout(ctx, t, "large", 5*time.Second, want*time.Second)
			expectTimeout(ctx, t, "small", time.Millisecond, time.Second)
		}
		expectTimeout(ctx, t, "large", time.Millisecond, 8*time.Second)
		expectTimeout(ctx, t, "large", time.Millisecond, time.Second)
	})
}

func TestATimeoutStopsGrowingAtItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := RememberTimeouts(t.Context(), noError)
		for range 20 {
			try(ctx, "lost", time.Hour)
		}
		expectTimeout(ctx, t, "lost", time.Hour, MaxTimeout)
	})
}

func TestATimeoutDoesNotGrowForARequestThatWasDenied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := RememberTimeouts(t.Context(), func() error { return errors.New("a new permissions violation") })
		for range 3 {
			expectTimeout(ctx, t, "denied", time.Hour, time.Second)
		}
	})
}

func TestStepsRunTogetherAndTheFirstInTheListNamesTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := []error{nil, errors.New("slow"), errors.New("quick")}
		started := time.Now()
		err := Each(len(errs), func(i int) error {
			Sleep(t.Context(), time.Duration(len(errs)-i)*time.Second)
			return errs[i]
		})
		if took := time.Since(started); slices.Index(errs, err) != 1 || took != 3*time.Second {
			t.Errorf("got %v after %v", err, took)
		}
	})
}
