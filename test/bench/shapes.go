package main

import (
	"context"
	"fmt"
	"time"
)

// yardstickName is the workload that measures the others with no load. The built-in scheduler's p99
// in it is the yardstick.
const yardstickName = "shape-none"

var bothSchedulers = []string{delayerName, builtInName}

// shapeWorkloads each put one shape of real traffic beside the others. Each measurement prepares its
// load, runs it with runBesideOthers, checks that the load happened, and reports the others' p99.
var shapeWorkloads = []workload{
	{name: yardstickName, peers: bothSchedulers, long: true, measurements: []measurement{noLoad}},
	shape("subjects", bothSchedulers, 22*time.Second, subjectForEachMessage),
	shape("core", onlyDelayer, 8*time.Second, coreSubjects),
	shape("unheard", onlyDelayer, 8*time.Second, unheardSubjects),
	shape("hot", bothSchedulers, 18*time.Second, hotSubject),
	shape("timeouts", bothSchedulers, 0, orderTimeouts),
	shape("bodies", bothSchedulers, 12*time.Second, largeBodies),
	shape("slow", onlyDelayer, 15*time.Second, slowProcessor),
	shape("blocks", onlyDelayer, 0, manyBlocks),
	shape("tag", onlyDelayer, 0, largeTag),
	shape("fill", bothSchedulers, 0, unpacedFill),
	shape("source", onlyDelayer, 0, busySource),
	shape("lists", onlyDelayer, 0, manyLists),
}

// shape returns the workload of one shape. lead is only for a load that comes due at once.
func shape(name string, peers []string, lead time.Duration, m measurement) workload {
	return workload{
		name: "shape-" + name, peers: peers, lead: lead, measurements: []measurement{m},
		long: true, notReleased: true, needsYardstick: true,
	}
}

// scaled returns the size of a load, with -scale applied.
func (bed *testbed) scaled(count int) int { return max(1, int(float64(count)*bed.options.scale)) }

// scaledTime is like scaled, for the length of a load.
func (bed *testbed) scaledTime(length time.Duration) time.Duration {
	return max(2*time.Second, time.Duration(float64(length)*bed.options.scale))
}

func noLoad(ctx context.Context, bed *testbed) (figures, error) {
	var idle period
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) error {
		idle = periodOf(time.Now(), bed.scaledTime(5*time.Second))
		return sleepUntil(ctx, idle.to)
	})
	if err != nil {
		return nil, err
	}
	return figures{yardstick: o.p99(idle)}, nil
}

// runDueAtOnce schedules a batch for one moment, and starts the others only then, so that the
// scheduling is no part of the load. It calls untilOver at that moment.
func runDueAtOnce(
	ctx context.Context, bed *testbed, b *batch, untilOver func(context.Context, *others) error,
) (*others, error) {
	p, _ := bed.peer.(scheduler)
	b.start = time.Now().Add(othersWarmUp + time.Second + bed.scaledTime(bed.workload.lead))
	// The server refuses publishes once too many bytes wait for a stream.
	step := b.count
	if b.window() < publishesInFlight {
		step = b.window()
	}
	for from := 0; from < b.count; from += step {
		if err := p.submit(ctx, b.between(from, min(from+step, b.count))); err != nil {
			return nil, err
		}
	}
	if _, err := p.pending(ctx); err != nil {
		return nil, err
	}
	if err := awaitDue(ctx, b.start.Add(-othersWarmUp)); err != nil {
		return nil, err
	}
	return runBesideOthers(ctx, bed, func(ctx context.Context, o *others) error {
		if err := sleepUntil(ctx, b.start); err != nil {
			return err
		}
		bed.profile(ctx, "", 3)
		return untilOver(ctx, o)
	})
}

// burstBesideOthers measures a batch that comes due at once into the target stream.
func burstBesideOthers(ctx context.Context, bed *testbed, b *batch, p99, rate metric) (figures, error) {
	o, err := runDueAtOnce(ctx, bed, b, func(ctx context.Context, o *others) error {
		return awaitLoadStored(ctx, bed, b, o)
	})
	if err != nil {
		return nil, err
	}
	load, err := auditLoad(ctx, bed, b)
	if err != nil {
		return nil, err
	}
	return figures{p99: o.p99(load), rate: float64(b.count) / load.length().Seconds()}, nil
}

// awaitLoadStored is like awaitStored, for a target that has only a batch and the others. It counts
// what is not the others, because counting a batch with many subjects would be a load itself.
func awaitLoadStored(ctx context.Context, bed *testbed, b *batch, o *others) error {
	return poll(ctx, "the load's deliveries", func() error {
		asked := time.Now()
		ofOthers, stored, err := countStored(ctx, bed.target, o.batch.filter())
		if err != nil {
			return err
		}
		stored -= ofOthers
		if bed.peerName == builtInName {
			// Its schedules are in the target too. The last few may be on their way.
			stored -= b.count + o.scheduledBy(asked.Add(-50*time.Millisecond))
		}
		if stored < b.count {
			return fmt.Errorf("%d of %d are stored", stored, b.count)
		}
		return nil
	})
}

// auditLoad checks a batch's deliveries, and returns the period from its start to the last of them.
func auditLoad(ctx context.Context, bed *testbed, b *batch) (period, error) {
	load := period{from: b.start}
	err := readStored(ctx, bed.target, b, func(_ job, stored time.Time) error {
		load.to = stored
		return nil
	})
	return load, err
}

func subjectForEachMessage(ctx context.Context, bed *testbed) (figures, error) {
	count := bed.scaled(500_000)
	b := &batch{name: "load", uuids: true, count: count, subjects: count}
	return burstBesideOthers(ctx, bed, b, subjectsP99, subjectsRate)
}

func hotSubject(ctx context.Context, bed *testbed) (figures, error) {
	b := &batch{name: "load", uuids: true, count: bed.scaled(500_000), subjects: 1}
	return burstBesideOthers(ctx, bed, b, hotP99, none)
}

func largeBodies(ctx context.Context, bed *testbed) (figures, error) {
	// The limit is 8 KiB under the server's max_payload, and covers the headers too.
	const largest = 1<<20 - 8<<10 - 256
	b := &batch{name: "load", uuids: true, count: bed.scaled(1000), bodyBytes: largest, mixedSizes: true}
	return burstBesideOthers(ctx, bed, b, bodiesP99, bodiesRate)
}

// unpacedFill schedules messages for tomorrow as fast as the server takes them.
func unpacedFill(ctx context.Context, bed *testbed) (figures, error) {
	p, _ := bed.peer.(scheduler)
	b := dueTomorrow(bed.scaled(220_000))
	b.uuids = true
	b.bodyBytes = 4096
	var publishing, takingIn period
	o, err := runBesideOthers(ctx, bed, func(ctx context.Context, _ *others) error {
		bed.profile(ctx, "", 3)
		started := time.Now()
		if err := p.submit(ctx, b.jobs); err != nil {
			return err
		}
		publishing = periodSince(started)
		err := awaitPending(ctx, p, b.count)
		takingIn = periodSince(started)
		return err
	})
	if err != nil {
		return nil, err
	}
	return figures{fillP99: o.p99(publishing, takingIn), fillRate: float64(b.count) / takingIn.length().Seconds()}, nil
}

// awaitPending waits until a scheduler has applied all earlier work, and has at least some messages.
func awaitPending(ctx context.Context, p scheduler, least int) error {
	return poll(ctx, "the pending messages", func() error {
		pending, err := p.pending(ctx)
		if err == nil && pending < least {
			return fmt.Errorf("%d of %d are pending", pending, least)
		}
		return err
	})
}
