package main

import (
	"context"
	"os"
	"time"
)

// restTime outlasts the server's caches of what it has just written.
const restTime = 20 * time.Second

// millionPending measures memory, lateness and a restart with a million messages due tomorrow.
func millionPending(ctx context.Context, s *stage) (figures, error) {
	const count = 1_000_000
	p, _ := s.peer.(resident)
	holderBefore, allBefore, err := s.memory(p)
	if err != nil {
		return nil, err
	}
	if _, err := rate(ctx, p, count, count, func() error { return p.submit(ctx, farAhead(count).jobs) }); err != nil {
		return nil, err
	}
	if err := sleepUntil(ctx, time.Now().Add(restTime)); err != nil {
		return nil, err
	}
	holder, all, err := s.memory(p)
	if err != nil {
		return nil, err
	}
	f, err := steady(1000, figure{backlogP99: 99})(ctx, s)
	if err != nil {
		return nil, err
	}
	f[holderMemory], f[totalMemory] = (holder-holderBefore)/count, (all-allBefore)/count
	restart, err := s.restart(ctx, p)
	f[restartTime] = restart.Seconds()
	return f, err
}

// memory is the resident size of the scheduler's own process, and of all of them together.
func (s *stage) memory(p resident) (holder, all float64, err error) {
	for _, process := range s.processes {
		size, err := process.residentBytes()
		if err != nil {
			return 0, 0, err
		}
		if all += size; process == p.holder() {
			holder = size
		}
	}
	return holder, all, nil
}

// restart is the time from starting the scheduler's process to its first overdue delivery.
func (s *stage) restart(ctx context.Context, p resident) (time.Duration, error) {
	probe := &batch{name: "probe", count: 1, start: time.Now().Add(3 * time.Second)}
	if err := p.submit(ctx, probe.jobs); err != nil {
		return 0, err
	}
	p.holder().stop(os.Interrupt)
	if err := sleepUntil(ctx, probe.start); err != nil {
		return 0, err
	}
	// From here on, lateness counts from the start. The audit refuses a delivery from before it.
	probe.start = time.Now()
	if err := p.holder().start(ctx); err != nil {
		return 0, err
	}
	late, err := s.audit(ctx, probe)
	return late.last(), err
}
