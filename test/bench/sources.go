package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	// sourcedCount is how many messages each measurement of the workload "sources" schedules.
	sourcedCount = 200_000

	originStream = "ORIGIN"
	logStream    = "DELAYER_LOG"
	// sourceFlag takes the messages on "in.taken.>", and leaves those on "in.other.>".
	sourceFlag = originStream + ":in.taken." + targetRoot + ">=" + targetRoot + "> delay=24h start=first"
)

func sourcedBatch() *batch { return &batch{name: "sourced", count: sourcedCount, asJSON: true} }

// scheduleDirectly measures what a source is compared with: a publisher that sends the same messages
// straight to delayer, until they are all pending.
func scheduleDirectly(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	bed.profile(ctx, "-direct", 2)
	started := time.Now()
	err := bed.publishAll(ctx, sourcedBatch().jobs, func(j job) *nats.Msg {
		h := nats.Header{"Delayer-In": {"24h"}, "Delayer-Id": {j.id()}}
		return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: h}
	})
	if err != nil {
		return nil, err
	}
	err = expectPending(ctx, d, sourcedCount)
	return figures{directRate: rateSince(started, sourcedCount)}, err
}

// sourcing measures how fast a source takes the messages that its origin holds already.
type sourcing struct {
	name string
	rate metric
	// idFromBody takes the ID from the body's last field, instead of from a header.
	idFromBody bool
	// interleaved puts a message that the filter leaves out after each that it takes.
	interleaved bool
}

// measure times the source from the log's timestamp of its first message, until all are pending.
func (s sourcing) measure(ctx context.Context, bed *testbed) (figures, error) {
	if s.idFromBody && bed.peerName == releasedName {
		return figures{}, nil // It has no id-field.
	}
	d, _ := bed.peer.(delayer)
	if err := s.fillOrigin(ctx, bed); err != nil {
		return nil, err
	}
	log, err := bed.js.Stream(ctx, logStream)
	if err != nil {
		return nil, err
	}
	if err := s.addSource(ctx, d); err != nil {
		return nil, err
	}
	bed.profile(ctx, "-"+s.name, 2)
	if err := d.awaitTaken(ctx, log); err != nil {
		return nil, err
	}
	ended := time.Now()

	first, err := log.GetMsg(ctx, 1, natsjs.WithGetMsgSubject("_DELAYER.*.in.>"))
	if err != nil {
		return nil, fmt.Errorf("reading the source's first message from the log: %w", err)
	}
	return figures{s.rate: sourcedCount / ended.Sub(first.Time).Seconds()}, nil
}

func (s sourcing) fillOrigin(ctx context.Context, bed *testbed) error {
	config := natsjs.StreamConfig{Name: originStream, Subjects: []string{"in.>"}, Replicas: bed.workload.replicas}
	if _, err := bed.js.CreateStream(ctx, config); err != nil {
		return err
	}
	b := sourcedBatch()
	if s.interleaved {
		b.count *= 2
	}
	return bed.publishAll(ctx, b.jobs, func(j job) *nats.Msg {
		prefix := "in.taken."
		if s.interleaved {
			if j.number%2 == 1 {
				prefix = "in.other."
			}
			// The messages that are taken are then those of the other measurements.
			j.number /= 2
		}
		msg := &nats.Msg{Subject: prefix + j.subject(), Data: j.body()}
		if !s.idFromBody {
			msg.Header = nats.Header{"Order-Id": {j.id()}}
		}
		return msg
	})
}

// addSource gives the source to a running sidecar, so that no part of that sidecar's start is timed. Only
// an instance that starts can add a source, so it starts a second one, which stands by with nothing loaded.
func (s sourcing) addSource(ctx context.Context, d delayer) error {
	if _, err := d.scale(ctx, "1"); err != nil {
		return err
	}
	id := " id-header=Order-Id"
	if s.idFromBody {
		id = " id-field=token"
	}
	// The profile is to be of the instance that does the work.
	profilers := maps.Clone(d.bed.profilers)
	_, err := startSidecar(ctx, d.bed, "--source", sourceFlag+id)
	d.bed.profilers = profilers
	return err
}

// awaitTaken returns once all the source's messages are pending. A status is costly, so it first waits
// until the log is long enough to hold them.
func (d delayer) awaitTaken(ctx context.Context, log natsjs.Stream) error {
	for log.CachedInfo().State.LastSeq < sourcedCount {
		if sleepUntil(ctx, time.Now().Add(10*time.Millisecond)) != nil {
			return fmt.Errorf("waiting for the source: the log ends at %d", log.CachedInfo().State.LastSeq)
		}
		if _, err := log.Info(ctx); err != nil {
			return err
		}
	}
	for {
		pending, err := d.pending(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("waiting until the source's messages are pending: %w", err)
		case pending > sourcedCount:
			return fmt.Errorf("%d messages are pending, not %d", pending, sourcedCount)
		case pending == sourcedCount:
			return nil
		}
	}
}
