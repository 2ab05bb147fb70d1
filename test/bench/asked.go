package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// questions are an operator's. The last has no page to fill, so nothing cuts its search short.
var questions = []struct{ endpoint, body string }{{"status", ""}, {"list", "{}"}, {"list", `{"tag":"nothing-has-this"}`}}

// steadyWhileAsked shows whether looking at a backlog holds deliveries up, or pulls it into memory.
func (d delayer) steadyWhileAsked(ctx context.Context) (p99, grownMB float64, err error) {
	before, err := d.sidecar.residentBytes()
	if err != nil {
		return 0, 0, err
	}
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	// Each has its own goroutine, so that a slow answer does not make the others rarer.
	for _, q := range questions {
		group.Go(func() error {
			for tick := time.Tick(500 * time.Millisecond); ; {
				if _, err := d.ask(ctx, q.endpoint, q.body); err != nil {
					return err
				}
				select {
				case <-tick:
				case <-done:
					return nil
				}
			}
		})
	}
	var late lateness
	group.Go(func() (err error) {
		defer close(done)
		late, err = d.runSteady(ctx, "asked", 1000)
		return err
	})
	if err := group.Wait(); err != nil {
		return 0, 0, err
	}
	after, err := d.sidecar.residentBytes()
	return late.millis(99), (after - before) / 1e6, err
}
