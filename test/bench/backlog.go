package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"
)

const (
	// restTime is how long to wait before measuring memory and disk. By then the server has dropped
	// its cache of recent writes, and the sidecar has written a checkpoint and truncated its log.
	restTime = 30 * time.Second
	// idleTime is the last part of the rest, during which CPU time is measured.
	idleTime = 10 * time.Second
	// trimAfter replaces the sidecar's default of 5 minutes, so that the log is truncated in the rest.
	trimAfter = 5 * time.Second
)

// backlog measures a scheduler that has many messages pending. Its metrics name the rows that the
// figures go to.
type backlog struct {
	count int

	schedulerMemory metric
	totalMemory     metric
	disk            metric
	idleCPU         metric
	p99             metric
	restart         metric
	restartEach     metric

	// withQueries is one more measurement for delayer alone, in which it is asked about the backlog.
	withQueries func(delayer, context.Context) (figures, error)
}

var oneMillion = backlog{
	count:           1_000_000,
	schedulerMemory: schedulerMemory,
	totalMemory:     totalMemory,
	disk:            diskUse,
	idleCPU:         idleCPU,
	p99:             backlogP99,
	restart:         restartTime,
	restartEach:     restartEach,
	withQueries:     delayer.steadyWithOperator,
}

var tenMillion = backlog{
	count:           10_000_000,
	schedulerMemory: hugeSchedulerMemory,
	totalMemory:     hugeTotalMemory,
	disk:            hugeDiskUse,
	idleCPU:         hugeIdleCPU,
	p99:             hugeP99,
	restartEach:     hugeRestartEach,
	withQueries:     delayer.steadyWithDashboard,
}

// measure measures the cost of keeping the backlog, the lateness of other messages, and a restart.
func (l backlog) measure(ctx context.Context, bed *testbed) (figures, error) {
	b := dueTomorrow(l.count)
	measureP99 := steady(1000, percentiles{l.p99: 99})
	if p, isPlain := bed.peer.(plain); isPlain {
		if err := p.store(ctx, b.jobs); err != nil {
			return nil, err
		}
		return measureP99(ctx, bed)
	}
	p, _ := bed.peer.(natsScheduler)
	f, err := l.measureCost(ctx, bed, p, b)
	if err != nil {
		return nil, err
	}
	late, err := measureP99(ctx, bed)
	if err != nil {
		return nil, err
	}
	maps.Copy(f, late)

	d, isDelayer := p.(delayer)
	if isDelayer {
		queried, err := l.withQueries(d, ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(f, queried)
	}
	took, err := timeRestart(ctx, bed, p)
	if err != nil {
		return nil, err
	}
	f[l.restart] = took.Seconds()
	if !isDelayer {
		return f, nil
	}
	f[l.restartEach] = float64(took.Nanoseconds()) / float64(l.count)
	return f, d.checkAccess(ctx, b)
}

// measureCost schedules a batch, and measures memory, disk and CPU after a rest.
func (l backlog) measureCost(ctx context.Context, bed *testbed, p natsScheduler, b *batch) (figures, error) {
	before, err := measureUsage(bed, p)
	if err != nil {
		return nil, err
	}
	if err := scheduleAll(ctx, p, b); err != nil {
		return nil, err
	}
	idle, err := rest(ctx, p.process())
	if err != nil {
		return nil, err
	}
	after, err := measureUsage(bed, p)
	count := float64(b.count)
	f := figures{
		l.schedulerMemory: (after.schedulerMemory - before.schedulerMemory) / count,
		l.totalMemory:     (after.totalMemory - before.totalMemory) / count,
		l.disk:            after.disk / count,
	}
	if _, isDelayer := p.(delayer); isDelayer {
		f[l.idleCPU] = idle
	}
	return f, err
}

// rest waits for restTime, and returns the percentage of a core that a process used at the end.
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

// checkAccess requires that a message can be used wherever it is in a backlog. It has the first, a
// middle and the last message delivered, and cancels a neighbour of each.
func (d delayer) checkAccess(ctx context.Context, b *batch) error {
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	if err := d.awaitReady(ctx); err != nil {
		return err
	}
	moved := []int{0, b.count / 2, b.count - 1}
	for _, number := range moved {
		if err := d.checkMove(ctx, job{batch: b, number: number}); err != nil {
			return err
		}
	}
	cancelled := []int{1, b.count/2 + 1, b.count - 2}
	for _, number := range cancelled {
		if err := d.cancel(ctx, job{batch: b, number: number}); err != nil {
			return err
		}
	}
	return expectPending(ctx, d, b.count-len(moved)-len(cancelled))
}

// checkMove gets a pending message, moves it to now, and requires that it is delivered unchanged.
func (d delayer) checkMove(ctx context.Context, j job) error {
	if err := d.expect(ctx, "get."+j.subject(), `{"id":"`+j.id()+`"}`, `"state":"pending"`); err != nil {
		return err
	}
	if err := d.expect(ctx, "move."+j.subject(), `{"id":"`+j.id()+`","in":"0s"}`, `"result":"moved"`); err != nil {
		return err
	}
	return poll(ctx, "the delivery of "+j.id(), func() error {
		msg, err := d.bed.target.GetLastMsgForSubject(ctx, j.subject())
		if err != nil {
			return err
		}
		if id := msg.Header.Get("Delayer-Id"); id != j.id() || !bytes.Equal(msg.Data, j.body()) {
			return fmt.Errorf("the last message on its subject is %s, with the body %x", id, msg.Data)
		}
		return nil
	})
}

// pausedBacklog has 1M messages come due on paused subjects. It measures their memory, the lateness
// of other subjects, and the rate of delivery after the resume.
func pausedBacklog(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	b := &batch{name: "held", count: 1_000_000, start: time.Now()}
	pattern := `{"subject":"` + b.filter() + `"}`
	if err := d.expect(ctx, "pause", pattern, `"result":"paused"`); err != nil {
		return nil, err
	}
	f, err := backlog{schedulerMemory: pausedMemory}.measureCost(ctx, bed, d, b)
	if err != nil {
		return nil, err
	}
	late, err := runSteady(ctx, bed, "steady", 1000)
	if err != nil {
		return nil, err
	}
	f[pausedP99] = late.millis(99)

	// Lateness now counts from the resume, so the audit fails if a message left during the pause.
	b.start = time.Now()
	if err := d.expect(ctx, "resume", pattern, `"result":"resumed"`); err != nil {
		return nil, err
	}
	late, err = audit(ctx, bed.target, b)
	f[resumedRate] = float64(b.count) / late.most().Seconds()
	return f, err
}
