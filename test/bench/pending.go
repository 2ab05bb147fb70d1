package main

import (
	"context"
	"time"
)

const (
	// restTime outlasts the server's caches of what it has just written, and the sidecar's next
	// checkpoint with the trimming that follows it.
	restTime = 30 * time.Second
	// idleTime is the end of the rest, over which CPU time is measured.
	idleTime = 10 * time.Second
	// trimAfter replaces the sidecar's 5 minutes, so that a rest shows the settled state.
	trimAfter = 5 * time.Second
)

// backlog is a count of messages due tomorrow, and the rows that its figures go to.
type backlog struct {
	count                                              int
	holder, all, disk, idle, p99, restart, restartEach metric
	// Each adds a steady run: one during which the sidecar is asked about its messages, and one with the dashboard open.
	asked, watched bool
}

var (
	oneMillion = backlog{
		count: 1_000_000, holder: holderMemory, all: totalMemory, disk: diskUse, idle: idleCPU,
		p99: backlogP99, restart: restartTime, restartEach: restartEach, asked: true,
	}
	tenMillion = backlog{
		count: 10_000_000, holder: hugeHolderMemory, all: hugeTotalMemory, disk: hugeDiskUse, idle: hugeIdleCPU,
		p99: hugeP99, restartEach: hugeRestartEach, watched: true,
	}
)

// run measures what holding the backlog costs, lateness beside it, and a restart.
func (l backlog) run(ctx context.Context, s *stage) (figures, error) {
	b, measureP99 := farAhead(l.count), steady(1000, figure{l.p99: 99})
	if p, isPlain := s.peer.(plain); isPlain {
		if err := p.store(ctx, b.jobs); err != nil {
			return nil, err
		}
		return measureP99(ctx, s)
	}
	p, _ := s.peer.(resident)
	d, isDelayer := p.(delayer)
	f, err := l.hold(ctx, s, p, b)
	if err != nil {
		return nil, err
	}
	late, err := measureP99(ctx, s)
	if err != nil {
		return nil, err
	}
	f[l.p99] = late[l.p99]
	if isDelayer && l.asked {
		if f[askedP99], f[askedGrowth], err = d.steadyWhileAsked(ctx); err != nil {
			return nil, err
		}
	}
	if isDelayer && l.watched {
		if err := d.steadyWhileWatched(ctx, f); err != nil {
			return nil, err
		}
	}
	took, err := s.restart(ctx, p)
	f[l.restart] = took.Seconds()
	if isDelayer && err == nil {
		f[l.restartEach] = float64(took.Nanoseconds()) / float64(l.count)
		err = d.checkReach(ctx, b)
	}
	return f, err
}

// hold schedules the backlog, and measures its cost after a rest.
func (l backlog) hold(ctx context.Context, s *stage, p resident, b *batch) (figures, error) {
	before, err := s.usage(p)
	if err != nil {
		return nil, err
	}
	if _, err := rate(ctx, p, b.count, b.count, func() error { return p.submit(ctx, b.jobs) }); err != nil {
		return nil, err
	}
	idle, err := rest(ctx, p.holder())
	if err != nil {
		return nil, err
	}
	after, err := s.usage(p)
	count := float64(b.count)
	f := figures{l.holder: (after.holder - before.holder) / count, l.all: (after.all - before.all) / count, l.disk: after.disk / count}
	if s.peerName == delayerName {
		f[l.idle] = idle
	}
	return f, err
}

// rest returns the percentage of a core that a process still uses at the end of it.
func rest(ctx context.Context, p *process) (float64, error) {
	if err := sleepUntil(ctx, time.Now().Add(restTime-idleTime)); err != nil {
		return 0, err
	}
	before, err := p.cpuTime()
	if err != nil {
		return 0, err
	}
	if err := sleepUntil(ctx, time.Now().Add(idleTime)); err != nil {
		return 0, err
	}
	after, err := p.cpuTime()
	return 100 * float64(after-before) / float64(idleTime), err
}
