package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	headerFilter = `processors: [{name: f, filter: headers.Env != "test"}]`
	bodyFilter   = `processors: [{name: f, filter: body.env != "test"}]`
	// shadowFilter would drop every message.
	shadowFilter = `processors: [{name: f, mode: shadow, filter: body.env == "test"}]`
	swapInterval = 100 * time.Millisecond
	// serviceTime is how long the service of throughService takes for each request.
	serviceTime = 5 * time.Millisecond
)

// setProcessors applies the text of a config file. An empty text clears the processors.
func (d delayer) setProcessors(ctx context.Context, text string) error {
	if text == "" {
		_, err := d.request(ctx, "processors-clear", "{}")
		return err
	}
	body, _ := json.Marshal(map[string]string{"text": text}) // strings always encode
	_, err := d.request(ctx, "processors-apply", string(body))
	return err
}

// filteredBurst measures a burst that goes through some processors. Its messages have JSON bodies
// and one header of the user's, whichever of the two the filter looks at.
func filteredBurst(processors string, rate metric) measurement {
	return func(ctx context.Context, bed *testbed) (figures, error) {
		d, _ := bed.peer.(delayer)
		if err := d.setProcessors(ctx, processors); err != nil {
			return nil, err
		}
		return burst(batch{count: 100_000, asJSON: true}, rate, none)(ctx, bed)
	}
}

// throughService measures a burst on one subject that goes through a request processor with the given settings.
func throughService(settings string, count int, rate metric) measurement {
	return func(ctx context.Context, bed *testbed) (figures, error) {
		d, _ := bed.peer.(delayer)
		service, err := startSlowService(ctx, bed, serviceTime)
		if err != nil {
			return nil, err
		}
		text := fmt.Sprintf(`processors: [{name: ask, request: {subject: %s, %s}}]`, slowSubject, settings)
		if err := d.setProcessors(ctx, text); err != nil {
			return nil, err
		}
		f, err := burst(batch{count: count, subjects: 1}, rate, none)(ctx, bed)
		if err != nil {
			return nil, err
		}
		if asked := int(service.asked.Load()); asked < count {
			return nil, fmt.Errorf("the processor's service was asked about %d of %d messages", asked, count)
		}
		return f, nil
	}
}

// steadyWhileSwapping measures lateness while a header filter is changed ten times a second.
func steadyWhileSwapping(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	swapping, stopSwapping := context.WithCancel(ctx)
	var swaps errgroup.Group
	swaps.Go(func() error {
		next := time.Now()
		for n := 0; sleepUntil(swapping, next) == nil; n++ {
			text := fmt.Sprintf(`processors: [{name: f, filter: headers.Env != "test-%d"}]`, n)
			if err := d.setProcessors(ctx, text); err != nil {
				return err
			}
			next = next.Add(swapInterval)
		}
		return nil
	})
	f, err := steady(1000, percentiles{swappingP99: 99})(ctx, bed)
	stopSwapping()
	if err != nil {
		return nil, err
	}
	return f, swaps.Wait()
}
