package main

import (
	"context"
	"os"
)

var takeoverWorkloads = []workload{{
	name: "takeover", peers: onlyDelayer, long: true, needsYardstick: true,
	measurements: []measurement{takeoverByPeer, takeoverByReplacement},
}}

// takeoverByPeer kills one of two instances, and measures until the other has its partitions.
func takeoverByPeer(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	second, err := startSidecar(ctx, bed)
	if err != nil {
		return nil, err
	}
	if err := second.awaitReady(ctx); err != nil {
		return nil, err
	}
	worst, err := d.worstLatenessAround(ctx, func() error {
		second.sidecar.stop(os.Kill)
		return nil
	})
	return figures{peerTakeover: worst}, err
}

// takeoverByReplacement kills the only instance, and starts it again at once, as a supervisor would.
func takeoverByReplacement(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	worst, err := d.worstLatenessAround(ctx, func() error {
		d.sidecar.stop(os.Kill)
		return d.sidecar.start(ctx)
	})
	return figures{replacementTakeover: worst}, err
}

// worstLatenessAround returns the worst lateness of a steady load during which an event happens, in milliseconds.
// 100,000 more messages are pending. They were scheduled just before, so the next owner reads them from the log.
func (d delayer) worstLatenessAround(ctx context.Context, event func() error) (float64, error) {
	if err := scheduleAll(ctx, d, dueTomorrow(100_000)); err != nil {
		return 0, err
	}
	b, err := d.steadyWithEvent(ctx, "kill", event)
	if err != nil {
		return 0, err
	}
	late, err := audit(ctx, d.bed.target, b)
	return late.millis(100), err
}
