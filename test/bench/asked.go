package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

type question func(context.Context) ([]byte, error)

// steadyBeside has each question asked again after a pause that may depend on how long it took. It returns each one's slowest answer.
func (d delayer) steadyBeside(ctx context.Context, name string, pause func(took time.Duration) time.Duration, questions ...question) (late lateness, slowest []time.Duration, _ error) {
	group, ctx := errgroup.WithContext(ctx)
	done, slowest := make(chan struct{}), make([]time.Duration, len(questions))
	// Each has its own goroutine, so that a slow answer does not make the others rarer.
	for i, ask := range questions {
		group.Go(func() error {
			for {
				started := time.Now()
				if _, err := ask(ctx); err != nil {
					return err
				}
				took := time.Since(started)
				slowest[i] = max(slowest[i], took)
				select {
				case <-time.After(pause(took)):
				case <-done:
					return nil
				}
			}
		})
	}
	group.Go(func() (err error) {
		defer close(done)
		late, err = d.runSteady(ctx, name, 1000)
		return err
	})
	err := group.Wait()
	return late, slowest, err
}

// steadyWhileAsked shows whether looking at a backlog holds deliveries up, or pulls it into memory.
// The search by tag has no page to fill, so nothing cuts it short.
func (d delayer) steadyWhileAsked(ctx context.Context) (p99, grownMB float64, err error) {
	before, err := d.sidecar.residentBytes()
	if err != nil {
		return 0, 0, err
	}
	request := func(endpoint, body string) question {
		return func(ctx context.Context) ([]byte, error) { return d.ask(ctx, endpoint, body) }
	}
	late, _, err := d.steadyBeside(ctx, "asked", func(took time.Duration) time.Duration { return 500*time.Millisecond - took },
		request("status", ""), request("list", "{}"), request("list", `{"tag":"nothing-has-this"}`),
		func(ctx context.Context) ([]byte, error) { return fetch(ctx, "http://"+d.health+"/metrics") })
	if err != nil {
		return 0, 0, err
	}
	after, err := d.sidecar.residentBytes()
	return late.millis(99), (after - before) / 1e6, err
}

// steadyWhileWatched asks what the dashboard's overview does, at its pace, with every message in the chart. Then it searches them all.
func (d delayer) steadyWhileWatched(ctx context.Context, f figures) error {
	late, slowest, err := d.steadyBeside(ctx, "watched", func(took time.Duration) time.Duration { return max(2*time.Second, 10*took) },
		d.ofPage("overview", "{}"), d.ofPage("search", `{"limit":6}`), d.ofPage("forecast", `{"step":7200,"steps":84}`), d.ofPage("activity", `{"step":2,"steps":60}`))
	if err != nil {
		return err
	}
	f[watchedP99], f[overviewTime] = late.millis(99), slices.Max(slowest).Seconds()*1000
	started := time.Now()
	_, err = d.ofPage("search", `{"id":"nothing-has-this"}`)(ctx)
	f[searchTime] = time.Since(started).Seconds() * 1000
	return err
}

func (d delayer) ofPage(verb, body string) question {
	return func(ctx context.Context) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+d.health+"/ui/ask/"+verb, strings.NewReader(body))
		if err != nil {
			return nil, err
		}
		request.Header.Set("Content-Type", "application/json")
		reply, err := send(request)
		if bytes.Contains(reply, []byte(`"refused":`)) {
			err = fmt.Errorf("%s %s: %s", verb, body, reply)
		}
		return reply, err
	}
}
