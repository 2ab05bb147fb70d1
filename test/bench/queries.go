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

// query is a request that an operator or the dashboard makes while messages are being delivered.
type query func(context.Context) error

// pauseFunc says how long to wait before repeating a query, given how long the query took.
type pauseFunc func(took time.Duration) time.Duration

// steadyWithQueries runs a steady load while it repeats some queries. It returns the lateness, and
// the time of the slowest answer.
func (d delayer) steadyWithQueries(
	ctx context.Context, name string, pause pauseFunc, queries ...query,
) (lateness, time.Duration, error) {
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	slowest := make([]time.Duration, len(queries))
	// Each query has its own goroutine, so that a slow one does not make the others less frequent.
	for i, q := range queries {
		group.Go(func() (err error) {
			slowest[i], err = repeatQuery(ctx, q, pause, done)
			return err
		})
	}
	var late lateness
	group.Go(func() (err error) {
		defer close(done)
		late, err = runSteady(ctx, d.bed, name, 1000)
		return err
	})
	err := group.Wait()
	return late, slices.Max(slowest), err
}

// repeatQuery repeats a query until done is closed, and returns the time of the slowest answer.
func repeatQuery(ctx context.Context, q query, pause pauseFunc, done <-chan struct{}) (time.Duration, error) {
	var slowest time.Duration
	for {
		started := time.Now()
		if err := q(ctx); err != nil {
			return 0, err
		}
		took := time.Since(started)
		slowest = max(slowest, took)
		select {
		case <-time.After(pause(took)):
		case <-done:
			return slowest, nil
		}
	}
}

// steadyWithOperator measures whether looking at a backlog delays deliveries, or pulls the backlog
// into memory.
func (d delayer) steadyWithOperator(ctx context.Context) (figures, error) {
	before, err := d.sidecar.residentBytes()
	if err != nil {
		return nil, err
	}
	twiceASecond := func(took time.Duration) time.Duration { return 500*time.Millisecond - took }
	late, _, err := d.steadyWithQueries(ctx, "asked", twiceASecond,
		d.apiQuery("status", ""),
		d.apiQuery("list", "{}"),
		// This search never fills a page of results, so it has to look at every message.
		d.apiQuery("list", `{"tag":"nothing-has-this"}`),
		d.scrapeMetrics,
	)
	if err != nil {
		return nil, err
	}
	after, err := d.sidecar.residentBytes()
	return figures{askedP99: late.millis(99), askedGrowth: (after - before) / 1e6}, err
}

// steadyWithDashboard makes the requests of the dashboard's overview at the page's own pace, with a
// chart that covers every message. It then searches all messages for an ID.
func (d delayer) steadyWithDashboard(ctx context.Context) (figures, error) {
	likeThePage := func(took time.Duration) time.Duration { return max(2*time.Second, 10*took) }
	late, slowest, err := d.steadyWithQueries(ctx, "watched", likeThePage,
		d.dashboardQuery("overview", "{}"),
		d.dashboardQuery("search", `{"limit":6}`),
		d.dashboardQuery("forecast", `{"step":7200,"steps":84}`),
		d.dashboardQuery("activity", `{"step":2,"steps":60}`),
	)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	err = d.dashboardQuery("search", `{"id":"nothing-has-this"}`)(ctx)
	searched := time.Since(started)
	return figures{watchedP99: late.millis(99), overviewTime: millis(slowest), searchTime: millis(searched)}, err
}

func (d delayer) scrapeMetrics(ctx context.Context) error {
	_, err := httpGet(ctx, "http://"+d.httpAddress+"/metrics")
	return err
}

func (d delayer) apiQuery(endpoint, body string) query {
	return func(ctx context.Context) error {
		_, err := d.request(ctx, endpoint, body)
		return err
	}
}

func (d delayer) dashboardQuery(verb, body string) query {
	url := "http://" + d.httpAddress + "/ui/ask/" + verb
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		reply, err := httpDo(request)
		if bytes.Contains(reply, []byte(`"refused":`)) {
			return fmt.Errorf("%s %s: %s", verb, body, reply)
		}
		return err
	}
}
