package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// manyLists asks for 200 full pages at once, again and again. Each wave starts when the one before has
// all its answers.
func manyLists(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	b := dueTomorrow(bed.scaled(50_000))
	b.uuids = true
	if err := scheduleAll(ctx, d, b); err != nil {
		return nil, err
	}
	before, err := d.sidecar.residentBytes()
	if err != nil {
		return nil, err
	}
	most := before
	var load period
	var tally listTally
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) error {
		bed.profile(ctx, "", 5)
		started := time.Now()
		for time.Since(started) < bed.scaledTime(8*time.Second) {
			if err := d.listAtOnce(ctx, 200, &tally); err != nil {
				return err
			}
			size, err := d.sidecar.residentBytes()
			if err != nil {
				return err
			}
			most = max(most, size)
		}
		load = periodSince(started)
		return nil
	})
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "  %d lists were answered, and %d refused\n", tally.answered.Load(), tally.refused.Load())
	if tally.answered.Load() == 0 {
		return nil, errors.New("every list was refused")
	}
	return figures{listsP99: o.p99(load), listsGrowth: (most - before) / 1e6}, nil
}

// listTally counts the replies to list requests.
type listTally struct{ answered, refused atomic.Int64 }

// listAtOnce makes list requests at the same time. Each must get messages, or be told to try again.
func (d delayer) listAtOnce(ctx context.Context, count int, tally *listTally) error {
	group, ctx := errgroup.WithContext(ctx)
	for range count {
		group.Go(func() error {
			reply, err := d.bed.conn.RequestWithContext(ctx, "delayer.api.list", []byte(`{"limit":1000}`))
			switch {
			case err != nil:
				return err
			case reply.Header.Get("Nats-Service-Error-Code") == "503":
				tally.refused.Add(1)
			case bytes.Contains(reply.Data, []byte(`"state":"pending"`)):
				tally.answered.Add(1)
			default:
				return fmt.Errorf("list: %s", reply.Data)
			}
			return nil
		})
	}
	return group.Wait()
}
