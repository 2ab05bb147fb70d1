package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

type workload struct {
	name  string
	long  bool // only in a full run
	peers []string
	run   func(context.Context, *stage) (figures, error)

	// maxRepeats, if set, caps -repeats.
	maxRepeats int
	replicas   int
	// rests says that it measures after a rest, by which the sidecar is to have trimmed its log.
	rests bool
	// lead is how far ahead a burst is due, to leave time for scheduling it.
	lead time.Duration
}

var (
	onNATS = []string{delayerName, builtInName, plainName}
	alone  = []string{delayerName}
)

// The largest come first, so that a machine too small for them shows at once.
var workloads = []workload{
	{name: "pending-10M", long: true, peers: alone, maxRepeats: 1, rests: true, run: tenMillion.run},
	{name: "pending-1M", long: true, peers: onNATS, rests: true, run: oneMillion.run},
	{name: "handover", long: true, peers: []string{delayerName, builtInName}, rests: true, run: handover},
	{name: "series", long: true, peers: alone, maxRepeats: 1, rests: true, lead: 5 * time.Second, run: inTurn(burst(batch{count: seriesCount}, oneOffRate, none), emptied, ticking)},
	{name: "paused", long: true, peers: alone, maxRepeats: 1, rests: true, run: pausedBacklog},
	{name: "restart-2M", long: true, peers: alone, maxRepeats: 1, rests: true, run: restartAfter(2_000_000, emptiedRestart)},
	{name: "restart-20", long: true, peers: alone, maxRepeats: 1, rests: true, run: restartAfter(20, fewRestart)},
	{name: "burst-1M", long: true, peers: onNATS, lead: 30 * time.Second, run: burstWithBystander},
	{name: "steady-1k", peers: allPeers, run: steady(1000, figure{steadyMedian: 50, steadyP99: 99})},
	{name: "burst-100k", peers: allPeers, lead: 5 * time.Second, run: burst(batch{count: 100_000}, burstRate, burstFirst)},
	{name: "steady-10k", long: true, peers: onNATS, run: steady(10_000, figure{fastP99: 99})},
	{name: "burst-4KiB", long: true, peers: onNATS, lead: 8 * time.Second, run: burst(batch{count: 100_000, bodyBytes: 4096}, largeRate, none)},
	{name: "burst-hot", long: true, peers: onNATS, lead: 5 * time.Second, run: burst(batch{count: 100_000, subjects: 1}, hotRate, none)},
	{name: "burst-replicated", long: true, peers: onNATS, replicas: 3, lead: 14 * time.Second, run: burst(batch{count: 100_000}, replicatedRate, none)},
	{name: "cancel", long: true, peers: allPeers, run: cancels},
	{name: "processors", long: true, peers: alone, lead: 5 * time.Second, run: inTurn(
		filteredBurst("", unfilteredRate), filteredBurst(headerFilter, headerFilterRate), filteredBurst(bodyFilter, bodyFilterRate),
		steady(1000, figure{unswappedP99: 99}), steadyWhileSwapping,
	)},
}

// figure says which percentile of lateness each metric is.
type figure map[metric]float64

func steady(perSecond int, percentiles figure) func(context.Context, *stage) (figures, error) {
	return func(ctx context.Context, s *stage) (figures, error) {
		s.profile(ctx, "", 12)
		late, err := s.runSteady(ctx, "steady", perSecond)
		if err != nil {
			return nil, err
		}
		f := figures{}
		for m, percentile := range percentiles {
			f[m] = late.millis(percentile)
		}
		return f, nil
	}
}

const steadyLead = 2 * time.Second

func steadyBatch(name string, perSecond int, ahead time.Duration) *batch {
	return &batch{name: name, count: 10 * perSecond, start: time.Now().Add(ahead), interval: time.Second / time.Duration(perSecond)}
}

// runSteady schedules messages at a rate for 10 s, each 2 s ahead of its due time.
func (s *stage) runSteady(ctx context.Context, name string, perSecond int) (lateness, error) {
	var ahead time.Duration
	if _, schedules := s.peer.(scheduler); schedules {
		ahead = steadyLead
	}
	b := steadyBatch(name, perSecond, ahead)
	if err := s.peer.submit(ctx, b.paced(ctx, ahead)); err != nil {
		return lateness{}, err
	}
	return s.audit(ctx, b)
}

var errLeadTooShort = errors.New("scheduling ran into the due time; the machine is too busy to measure on")

// awaitDue requires a quiet second before the due time, and returns at it.
func awaitDue(ctx context.Context, due time.Time) error {
	if time.Until(due) < time.Second {
		return errLeadTooShort
	}
	return sleepUntil(ctx, due)
}

// burstStart is on a whole second, which is all that asynq can do. It schedules more slowly too.
func (s *stage) burstStart() time.Time {
	scale := map[string]float64{delayerName: 1, builtInName: 1, asynqName: 1.4, plainName: 0.3}[s.peerName]
	return wholeSecond(time.Now().Add(time.Duration(scale * float64(s.lead))))
}

// burst has a batch come due at one instant.
func burst(b batch, rate, first metric) func(context.Context, *stage) (figures, error) {
	return func(ctx context.Context, s *stage) (figures, error) {
		b.name, b.start = "burst", s.burstStart()
		return s.runBurst(ctx, &b, rate, first)
	}
}

func (s *stage) runBurst(ctx context.Context, b *batch, rate, first metric) (figures, error) {
	var err error
	switch p := s.peer.(type) {
	case plain:
		err = p.submitAt(ctx, b)
	case scheduler:
		err = scheduleBurst(ctx, p, b)
	}
	if err != nil {
		return nil, err
	}
	s.profile(ctx, "", b.count/80_000)
	late, err := s.audit(ctx, b)
	return figures{rate: float64(b.count) / late.last().Seconds(), first: late.first().Seconds() * 1000}, err
}

// scheduleBurst returns at the due time. It has the scheduler take everything in before the quiet
// second, so that a short lead cannot pass for a slow burst.
func scheduleBurst(ctx context.Context, p scheduler, b *batch) error {
	if err := p.submit(ctx, b.jobs); err != nil {
		return err
	}
	if _, err := p.pending(ctx); err != nil {
		return err
	}
	return awaitDue(ctx, b.start)
}

// burstWithBystander adds an unrelated subject with 100 messages a second, for the burst's first 10 s.
func burstWithBystander(ctx context.Context, s *stage) (figures, error) {
	b := &batch{name: "burst", count: 1_000_000, start: s.burstStart()}
	if _, schedules := s.peer.(scheduler); !schedules {
		return s.runBurst(ctx, b, millionRate, millionFirst)
	}
	bystander := &batch{name: "bystander", count: 1000, start: b.start, interval: 10 * time.Millisecond, subjects: 1}
	if err := s.peer.submit(ctx, bystander.jobs); err != nil {
		return nil, err
	}
	f, err := s.runBurst(ctx, b, millionRate, millionFirst)
	if err != nil {
		return nil, err
	}
	late, err := s.audit(ctx, bystander)
	f[bystanderP99] = late.millis(99)
	return f, err
}

func farAhead(count int) *batch {
	return &batch{name: "far", count: count, start: time.Now().Add(24 * time.Hour), interval: time.Millisecond}
}

// rate times work on count messages, up to when the scheduler holds what it then should.
func rate(ctx context.Context, p scheduler, count, thenPending int, work func() error) (float64, error) {
	started := time.Now()
	if err := work(); err != nil {
		return 0, err
	}
	pending, err := p.pending(ctx)
	if err == nil && pending != thenPending {
		err = fmt.Errorf("%d messages are pending, not %d", pending, thenPending)
	}
	return float64(count) / time.Since(started).Seconds(), err
}
