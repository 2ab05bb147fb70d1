package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// measurement runs on a new testbed whose peer has started, and returns its figures.
type measurement func(context.Context, *testbed) (figures, error)

// workload is what the -only flag selects: some measurements, and the peers to make them for.
type workload struct {
	name  string
	peers []string
	// measurements are made one after the other, so that they share the machine's noise.
	measurements []measurement

	// long workloads run only with -full.
	long bool
	// maxRepeats, if set, caps -repeats.
	maxRepeats int
	replicas   int
	// rests is set if the workload measures after a rest, by which the sidecar should have truncated
	// its log.
	rests bool
	// lead is how far ahead a burst is due, which leaves time to schedule it.
	lead time.Duration
	// roundTrip, if set, is the distance between the sidecar and the server.
	roundTrip time.Duration
	// notReleased is set if the released version cannot finish the workload.
	notReleased bool
	// needsYardstick is set if the workload's rows compare with the yardstick.
	needsYardstick bool
}

var (
	allPeers    = []string{delayerName, builtInName, asynqName, plainName}
	natsPeers   = []string{delayerName, builtInName, plainName}
	onlyDelayer = []string{delayerName}
)

// workloads has the largest first, so that a machine too small for them fails at once.
var workloads = slices.Concat(basicWorkloads, shapeWorkloads, electionWorkloads, takeoverWorkloads)

var basicWorkloads = []workload{
	{
		name: "pending-10M", peers: onlyDelayer, long: true, maxRepeats: 1, rests: true,
		measurements: []measurement{tenMillion.measure},
	},
	{
		name: "pending-1M", peers: natsPeers, long: true, rests: true,
		measurements: []measurement{oneMillion.measure},
	},
	{
		name: "handover", peers: []string{delayerName, builtInName}, long: true, rests: true,
		measurements: []measurement{handover},
	},
	{
		name: "series", peers: onlyDelayer, long: true, maxRepeats: 1, rests: true, lead: 5 * time.Second,
		measurements: []measurement{burst(batch{count: seriesCount}, oneOffRate, none), tickingSeries},
	},
	{
		name: "paused", peers: onlyDelayer, long: true, maxRepeats: 1, rests: true,
		measurements: []measurement{pausedBacklog},
	},
	{
		name: "restart-2M", peers: onlyDelayer, long: true, maxRepeats: 1, rests: true,
		measurements: []measurement{restartAfterCancels(2_000_000, emptiedRestart)},
	},
	{
		name: "restart-20", peers: onlyDelayer, long: true, maxRepeats: 1, rests: true,
		measurements: []measurement{restartAfterCancels(20, fewRestart)},
	},
	{
		name: "burst-1M", peers: natsPeers, long: true, lead: 30 * time.Second,
		measurements: []measurement{burstWithBystander},
	},
	{
		name: "steady-1k", peers: allPeers,
		measurements: []measurement{steady(1000, percentiles{steadyMedian: 50, steadyP99: 99})},
	},
	{
		name: "burst-100k", peers: allPeers, lead: 5 * time.Second,
		measurements: []measurement{burst(batch{count: 100_000}, burstRate, burstFirst)},
	},
	{
		name: "steady-10k", peers: natsPeers, long: true,
		measurements: []measurement{steady(10_000, percentiles{fastP99: 99})},
	},
	{
		name: "burst-4KiB", peers: natsPeers, long: true, lead: 8 * time.Second,
		measurements: []measurement{burst(batch{count: 100_000, bodyBytes: 4096}, largeRate, none)},
	},
	{
		name: "burst-hot", peers: natsPeers, long: true, lead: 5 * time.Second,
		measurements: []measurement{burst(batch{count: 100_000, subjects: 1}, hotRate, none)},
	},
	{
		name: "burst-replicated", peers: natsPeers, long: true, replicas: 3, lead: 14 * time.Second,
		measurements: []measurement{burst(batch{count: 100_000}, replicatedRate, none)},
	},
	{
		name: "cancel", peers: allPeers, long: true,
		measurements: []measurement{cancels},
	},
	{
		name: "processors", peers: onlyDelayer, long: true, lead: 5 * time.Second,
		measurements: []measurement{
			filteredBurst("", unfilteredRate),
			filteredBurst(headerFilter, headerFilterRate),
			filteredBurst(bodyFilter, bodyFilterRate),
			filteredBurst(shadowFilter, shadowFilterRate),
			steady(1000, percentiles{unswappedP99: 99}),
			steadyWhileSwapping,
		},
	},
	{
		name: "request", peers: onlyDelayer, long: true, lead: 3 * time.Second,
		measurements: []measurement{
			throughService("concurrency: 1", 500, singleRequestRate),
			throughService("", 20_000, overlappedRequestRate),
		},
	},
	{
		name: "sources", peers: onlyDelayer, long: true,
		measurements: []measurement{
			scheduleDirectly,
			sourcing{name: "header", rate: headerSourceRate}.measure,
			sourcing{name: "field", rate: fieldSourceRate, idFromBody: true}.measure,
			sourcing{name: "half", rate: halfSourceRate, interleaved: true}.measure,
		},
	},
	{
		name: "distance-start", peers: onlyDelayer, long: true, roundTrip: farRoundTrip, notReleased: true,
		measurements: []measurement{startsFromAfar},
	},
	{
		name: "distance-burst", peers: onlyDelayer, long: true, roundTrip: farRoundTrip, lead: 15 * time.Second,
		measurements: []measurement{
			burst(batch{count: 100_000}, farRate, none),
			burst(batch{count: 100_000, subjects: 1}, farHotRate, none),
		},
	},
}

// percentiles says which percentile of lateness each metric reports.
type percentiles map[metric]float64

// steady measures lateness at a constant number of messages per second.
func steady(rate int, wanted percentiles) measurement {
	return func(ctx context.Context, bed *testbed) (figures, error) {
		bed.profile(ctx, "", 12)
		late, err := runSteady(ctx, bed, "steady", rate)
		if err != nil {
			return nil, err
		}
		f := figures{}
		for m, percentile := range wanted {
			f[m] = late.millis(percentile)
		}
		return f, nil
	}
}

// steadyLead is how long before its due time each message of a steady load is scheduled.
const steadyLead = 2 * time.Second

// steadyBatch returns 10 s of messages at a rate per second.
func steadyBatch(name string, rate int, lead time.Duration) *batch {
	return &batch{name: name, count: 10 * rate, start: time.Now().Add(lead), interval: time.Second / time.Duration(rate)}
}

// runSteady submits a steadyBatch at its own pace, and audits the deliveries.
func runSteady(ctx context.Context, bed *testbed, name string, rate int) (lateness, error) {
	var lead time.Duration
	if _, isScheduler := bed.peer.(scheduler); isScheduler {
		lead = steadyLead
	}
	b := steadyBatch(name, rate, lead)
	if err := bed.peer.submit(ctx, b.paced(ctx, lead)); err != nil {
		return lateness{}, err
	}
	return audit(ctx, bed.target, b)
}

var errLeadTooShort = errors.New("scheduling ran into the due time; the machine is too busy to measure on")

// awaitDue returns at the due time. It fails unless there is a quiet second before that.
func awaitDue(ctx context.Context, due time.Time) error {
	if time.Until(due) < time.Second {
		return errLeadTooShort
	}
	return sleepUntil(ctx, due)
}

// burstStart chooses a burst's due time. It is a whole second, because asynq cannot be more exact.
func burstStart(bed *testbed) time.Time {
	lead := bed.workload.lead
	switch bed.peerName {
	case asynqName:
		lead = lead * 14 / 10 // it schedules more slowly
	case plainName:
		lead = lead * 3 / 10 // it only has to build the messages
	}
	return roundUpToSecond(time.Now().Add(lead))
}

// burst measures a batch that comes due at one instant: the rate of delivery, and the lateness of
// the first message.
func burst(b batch, rate, first metric) measurement {
	return func(ctx context.Context, bed *testbed) (figures, error) {
		b.name = "burst"
		b.start = burstStart(bed)
		return runBurst(ctx, bed, &b, rate, first)
	}
}

func runBurst(ctx context.Context, bed *testbed, b *batch, rate, first metric) (figures, error) {
	var err error
	switch p := bed.peer.(type) {
	case plain:
		err = p.submitWhenDue(ctx, b)
	case scheduler:
		err = scheduleBurst(ctx, p, b)
	}
	if err != nil {
		return nil, err
	}
	bed.profile(ctx, "", b.count/80_000)
	late, err := audit(ctx, bed.target, b)
	return figures{rate: float64(b.count) / late.most().Seconds(), first: millis(late.least())}, err
}

// scheduleBurst schedules a batch, and returns at its due time. It waits until the scheduler has
// taken in every message before the quiet second, so that a short lead cannot look like a slow burst.
func scheduleBurst(ctx context.Context, p scheduler, b *batch) error {
	if err := p.submit(ctx, b.jobs); err != nil {
		return err
	}
	if _, err := p.pending(ctx); err != nil {
		return err
	}
	return awaitDue(ctx, b.start)
}

// burstWithBystander measures a burst of 1M messages. It also measures the lateness of an unrelated
// subject, which has 100 messages a second for the burst's first 10 s.
func burstWithBystander(ctx context.Context, bed *testbed) (figures, error) {
	b := &batch{name: "burst", count: 1_000_000, start: burstStart(bed)}
	if _, isScheduler := bed.peer.(scheduler); !isScheduler {
		return runBurst(ctx, bed, b, millionRate, millionFirst)
	}
	bystander := &batch{name: "bystander", count: 1000, start: b.start, interval: 10 * time.Millisecond, subjects: 1}
	if err := bed.peer.submit(ctx, bystander.jobs); err != nil {
		return nil, err
	}
	f, err := runBurst(ctx, bed, b, millionRate, millionFirst)
	if err != nil {
		return nil, err
	}
	late, err := audit(ctx, bed.target, bystander)
	f[bystanderP99] = late.millis(99)
	return f, err
}

// dueTomorrow returns a batch that stays pending for the whole measurement.
func dueTomorrow(count int) *batch {
	return &batch{name: "far", count: count, start: time.Now().Add(24 * time.Hour), interval: time.Millisecond}
}

// scheduleAll schedules a batch on an empty scheduler, and returns once all of it is pending.
func scheduleAll(ctx context.Context, p scheduler, b *batch) error {
	if err := p.submit(ctx, b.jobs); err != nil {
		return err
	}
	return expectPending(ctx, p, b.count)
}

// expectPending waits until the scheduler has applied all earlier work, and checks its count.
func expectPending(ctx context.Context, p scheduler, want int) error {
	pending, err := p.pending(ctx)
	if err == nil && pending != want {
		return fmt.Errorf("%d messages are pending, not %d", pending, want)
	}
	return err
}

// rateSince returns the rate per second of work that has just ended.
func rateSince(started time.Time, count int) float64 {
	return float64(count) / time.Since(started).Seconds()
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }
