package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	headerFilter = `processors: [{name: f, filter: headers.Env != "test"}]`
	bodyFilter   = `processors: [{name: f, filter: body.env != "test"}]`
	swapInterval = 100 * time.Millisecond
)

// apply takes "" for no processors.
func (d delayer) apply(ctx context.Context, text string) error {
	verb, request := "clear", []byte("{}")
	if text != "" {
		verb = "apply"
		request, _ = json.Marshal(map[string]string{"text": text}) // strings always encode
	}
	reply, err := d.conn.RequestWithContext(ctx, "delayer.api.processors-"+verb, request)
	if err == nil && reply.Header.Get("Nats-Service-Error") != "" {
		err = fmt.Errorf("applying the processors: %s", reply.Data)
	}
	return err
}

// filteredBurst has JSON bodies and one header of the user's, whatever the filter looks at.
func filteredBurst(text string, rate metric) func(context.Context, *stage) (figures, error) {
	return func(ctx context.Context, s *stage) (figures, error) {
		d, _ := s.peer.(delayer)
		if err := d.apply(ctx, text); err != nil {
			return nil, err
		}
		return burst(batch{count: 100_000, asJSON: true}, rate, none)(ctx, s)
	}
}

// steadyWhileSwapping changes a header filter ten times a second.
func steadyWhileSwapping(ctx context.Context, s *stage) (figures, error) {
	d, _ := s.peer.(delayer)
	swapping, stop := context.WithCancel(ctx)
	var swaps errgroup.Group
	swaps.Go(func() (err error) {
		for n, next := 0, time.Now(); err == nil && sleepUntil(swapping, next) == nil; n, next = n+1, next.Add(swapInterval) {
			err = d.apply(ctx, fmt.Sprintf(`processors: [{name: f, filter: headers.Env != "test-%d"}]`, n))
		}
		return err
	})
	f, err := steady(1000, figure{swappingP99: 99})(ctx, s)
	if stop(); err != nil {
		return nil, err
	}
	return f, swaps.Wait()
}

// inTurn measures several cases of one peer, each on a stage of its own, so that they share the noise.
func inTurn(cases ...func(context.Context, *stage) (figures, error)) func(context.Context, *stage) (figures, error) {
	return func(ctx context.Context, s *stage) (figures, error) {
		all, w := figures{}, s.workload
		s.close()
		for _, w.run = range cases {
			f, err := measureOnce(ctx, s.options, w, s.peerName)
			if err != nil {
				return nil, err
			}
			maps.Copy(all, f)
		}
		return all, nil
	}
}
